"""`differentiable`."""

import inspect
import linecache
from collections.abc import Callable
from types import FunctionType
from typing import Any

from devicerules.core.context import context
from devicerules.frontend import program
from devicerules.frontend.calls.libraries import is_rewritten
from devicerules.frontend.calls.resolving import obstacle, resolve, within
from devicerules.transforms.transformed import Transformed, transformed
from devicerules_gpu.errors import ArgumentError

__relays_calls__ = True  # see `core/hooks.py`


def differentiable(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, with its plain NumPy, SciPy and `math` calls, and its Python loops and branches, made traceable.

    That covers the Python functions and methods that it calls. Their source is rewritten when a transform
    first runs them, and no module is changed. Outside a transform, `f` itself runs.
    """
    if type(f) is Transformed:
        return within(f, differentiable)
    function = f.__func__ if inspect.ismethod(f) else f
    is_users = type(function) is FunctionType and is_rewritten(function.__globals__.get("__name__", ""))
    if is_users:  # as it is now, should the file be edited before the first call
        linecache.getlines(function.__code__.co_filename, function.__globals__)

    def covered(*args: Any, **kwargs: Any) -> Any:
        if context.device is None:
            return f(*args, **kwargs)
        if is_users and (reason := obstacle(function)):  # type: ignore[arg-type]
            raise ArgumentError(
                f"differentiable: {function.__qualname__} cannot be rewritten, because {reason}.",
                "Define it in a file or in a notebook's cell, and import that again after a change.",
            )
        with program.running():
            return resolve(f)(*args, **kwargs)

    return transformed(covered, differentiable, f)
