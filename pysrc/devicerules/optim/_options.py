"""An optimiser's options. Each is a number, or a scalar array that may be traced."""

from math import inf
from typing import Any

from devicerules.core import scope
from devicerules.core.tracer import is_array, like_of
from devicerules_gpu.dtypes import kind_of_number
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError


def checked(name: str, option: str, x: Any, below: float | None = inf) -> Any:
    """A float in `[0, below)`, or an array, whose value is not read."""
    is_number = scope.is_scalar(x)
    if is_array(x):
        is_real = not like_of(x).shape and kind_of_number(like_of(x).dtype) in "iuf"
    else:
        is_real = isinstance(x, (int, float))
    if not is_real:
        found = f"an array ({like_of(x)})" if is_array(x) else repr(x)
        raise ArgumentTypeError(f"{name}: {option} must be one real number, not {found}.")
    if is_number and not (x >= 0 and (below is None or x < below)):
        limit = "" if below is None else " and finite" if below == inf else f" and below {below}"
        raise ArgumentError(f"{name}: {option} must be at least 0{limit}, but it is {x}.")
    return float(x) if is_number else x


def is_used(option: Any) -> bool:
    return type(option) is not float or option != 0
