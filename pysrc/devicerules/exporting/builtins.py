"""Python's `len`, `min` and `max` need one integer, so they are replaced while flexible lengths are traced.

That is for the whole process, but nothing else gets another result.
"""

import builtins
import functools
from collections.abc import Callable
from typing import Any

from devicerules.core.tracer import Shapeless, Tracer
from devicerules_gpu.devices.replacing import Replaced
from devicerules_gpu.sizes.size import INTEGERS, Size, greater, lesser

Function = Callable[..., Any]


def _length(original: Function) -> Function:
    @functools.wraps(original)
    def length(x: Any, /) -> Any:
        return x.shape[0] if issubclass(type(x), (Tracer, Shapeless)) and x.shape else original(x)

    return length


def _extreme(of_two: Function, original: Function) -> Function:
    @functools.wraps(original)
    def extreme(*arguments: Any, **options: Any) -> Any:
        items = arguments[0] if arguments[1:] == () != arguments else arguments
        kinds = set(map(type, items)) if type(items) in (tuple, list) and "key" not in options else set()
        if Size in kinds and kinds <= set(INTEGERS):
            return functools.reduce(of_two, items)
        return original(*arguments, **options)

    return extreme


FLEXIBLE_BUILTINS = Replaced(
    {
        (builtins, "len"): _length,
        (builtins, "max"): functools.partial(_extreme, greater),
        (builtins, "min"): functools.partial(_extreme, lesser),
    }
)
