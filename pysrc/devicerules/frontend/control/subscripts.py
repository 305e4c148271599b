"""Plain arrays and lists at traced indices, and writes that a body could not take back."""

from typing import Any

import numpy as np

from devicerules import numpy as xp
from devicerules.core.context import context
from devicerules.core.folding import folded
from devicerules.core.graph import Node
from devicerules.core.primitive import NUMBERS, Traced, detached
from devicerules.core.tracer import Number, Shapeless, Tracer, borrow, is_immutable, read
from devicerules.frontend.control.variables import refuse_in_a_body
from devicerules.numpy._operands import is_integer
from devicerules_gpu.devices import CPU, device_of_type
from devicerules_gpu.sizes.size import Size


def _is_traced(key: Any) -> bool:
    if type(key) is tuple:
        return any(map(_is_traced, key))
    if type(key) is slice:
        return _is_traced((key.start, key.stop))
    return isinstance(key, (Tracer, Shapeless, Size))


def _is_unknown(x: Tracer) -> bool:
    value = detached(read(x))
    return folded(value, reads_users=False) is None if type(value) is Node else isinstance(value, Traced)


def item_of(items: Any, key: Any) -> Any:
    """`items[key]`."""
    if isinstance(items, Tracer) or not _is_traced(key):
        return items[key]
    if type(items) is np.ndarray and items.dtype.kind in "biufc":
        return xp.asarray(borrow(items) if context.device is CPU else items)[key]
    if type(items) not in (list, tuple, np.ndarray):
        return xp.asarray(borrow(items))[key]
    if isinstance(key, Tracer) and is_integer(key) and _is_unknown(key) and len(kinds := _kinds(items)) == 1:
        if kinds <= set(NUMBERS) | {Number}:
            return Number(read(xp.asarray(items)[key]))
        if issubclass(kinds.pop(), np.number):
            return xp.asarray(items)[key]
    return items[key]


def _kinds(items: Any) -> set[type]:
    """The types of its items, where a traced scalar has that of what it stands for."""

    def kind(x: Any) -> type:
        if type(x) is Number:
            return type(np.zeros((), x._like.dtype).item())
        return x._like.dtype.type if isinstance(x, Tracer) and is_immutable(x) else type(x)

    return set(map(kind, items))


class Subscripted:
    def __init__(self, items: Any) -> None:
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        return item_of(self._items, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        updated(self._items)[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._items[key]


def updated(x: Any) -> Any:
    if context.enclosing and not isinstance(x, np.generic) and device_of_type(type(x)):
        refuse_in_a_body("writes to a plain array")
    return x
