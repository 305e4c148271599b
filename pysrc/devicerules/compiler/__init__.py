"""From a function to a plan: trace (`graph`), choose what to store (`fusion`), make loops (`lowering`)."""

from devicerules.compiler import eager
from devicerules.compiler.functions import compile, explain

__all__ = ["compile", "explain"]

eager.install()
