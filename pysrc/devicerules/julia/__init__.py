"""Rules written in Julia, used from Python. Julia starts when it is first needed."""

from devicerules.julia.files import include
from devicerules.julia.functions import function
from devicerules.julia.twins import live
from devicerules.julia.wire import JuliaError

__all__ = ["JuliaError", "function", "include", "live"]
