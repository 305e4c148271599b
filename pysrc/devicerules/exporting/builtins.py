"""Python's `len`, `min` and `max` need one integer, so they are replaced while flexible lengths are traced.

That is for the whole process, but nothing else gets another result.
"""

import builtins
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from devicerules.core.primitive import carries_gradient
from devicerules.core.tracer import Number, Shapeless, Tracer, read
from devicerules.numpy._numbers import operate
from devicerules_gpu.devices.replacing import Replaced
from devicerules_gpu.errors import in_library
from devicerules_gpu.sizes.size import INTEGERS, Size, as_number, greater, lesser

Function = Callable[..., Any]


def _length(original: Function) -> Function:
    @functools.wraps(original)
    def length(x: Any, /) -> Any:
        return x.shape[0] if issubclass(type(x), (Tracer, Shapeless)) and x.shape else original(x)

    return length


def _extreme(of_lengths: Function, of_numbers: str, original: Function) -> Function:
    @functools.wraps(original)
    def extreme(*arguments: Any, **options: Any) -> Any:
        is_users = not in_library(sys._getframe(1))
        is_alone = arguments[1:] == () != arguments
        if is_users and is_alone and isinstance(arguments[0], Iterator) and "key" not in options:
            arguments = (list(arguments[0]),)
        items = arguments[0] if is_alone else arguments
        kinds = set(map(type, items)) if type(items) in (tuple, list) and "key" not in options else set()
        if Size in kinds and kinds <= set(INTEGERS):
            return functools.reduce(of_lengths, items)
        if is_users and kinds & {Size, Number} and kinds <= {*INTEGERS, float, Number}:
            numbers = list(map(as_number, items))
            if not any(type(x) is Number and carries_gradient(read(x)) for x in numbers):
                return functools.reduce(functools.partial(operate, of_numbers), numbers)
        return original(*arguments, **options)

    return extreme


FLEXIBLE_BUILTINS = Replaced(
    {
        (builtins, "len"): _length,
        (builtins, "max"): functools.partial(_extreme, greater, "maximum"),
        (builtins, "min"): functools.partial(_extreme, lesser, "minimum"),
    }
)
