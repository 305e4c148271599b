"""Plain arrays become tracers when they are made, so that they can hold traced values. Libraries get them back."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules.core import orders
from devicerules.core.context import context
from devicerules.core.folding import folded
from devicerules.core.graph import Node
from devicerules.core.hooks import Hook
from devicerules.core.primitive import Traced, Value, spec_of
from devicerules.core.rivals import Rivals
from devicerules.core.tracer import Number, Shapeless, Store, Tracer, is_immutable, read, root_of
from devicerules.frontend.control.variables import refuse_in_a_body
from devicerules.numpy._operands import upload
from devicerules_gpu.devices import CPU
from devicerules_gpu.dtypes import is_numeric
from devicerules_gpu.errors import users_line

_TRACED = (Tracer, Shapeless)


def tracers_in(x: Any) -> list[Any]:
    """Among these arguments, and in their lists, tuples and dicts."""
    if type(x) in (list, tuple, dict):
        items = x.values() if type(x) is dict else x
        return [found for item in items if type(item) not in (int, float) for found in tracers_in(item)]
    return [x] if issubclass(type(x), _TRACED) else []


def _references(x: Any) -> int:
    return sys.getrefcount(x)


# How many references an argument has that nothing else holds. It differs between versions of Python.
_ALONE, _ALONE_IN_A_HOOK = _references(np.empty(0)), Hook.of(_references) @ np.empty(0)


def kept(x: Any) -> Any:
    """A tracer for a plain array that nothing else refers to. The caller must hold it only on its stack."""
    if type(x) is not np.ndarray or context.device is None or sys.getrefcount(x) > _ALONE:
        return x
    return _lifted(x) if _has_own_memory(x) else x


def kept_by_a_hook(x: Any) -> Any:
    if type(x) is not np.ndarray or context.device is None or sys.getrefcount(x) > _ALONE_IN_A_HOOK:
        return x
    return _lifted(x) if _has_own_memory(x) else x


def _has_own_memory(x: np.ndarray) -> bool:
    if x.base is None:
        return x.flags.owndata
    return type(x.base) is np.ndarray and x.base.flags.owndata and sys.getrefcount(x.base) <= 2


def _lifted(x: np.ndarray) -> Any:
    if not (x.flags.writeable and x.dtype.isbuiltin and is_numeric(x.dtype)) or context.device is None:
        return x
    value = upload(x, context.device)
    return orders.laid_like(Tracer(value, Store(value)), x)


def kept_in(result: Any) -> Any:
    """The same for a library's result, which may be several arrays."""
    if type(result) not in (list, tuple) or sys.getrefcount(result) > _ALONE:
        box = [result]
        del result
        return kept(box.pop())
    if not any(type(x) is np.ndarray for x in result):
        return result
    kind, parts = type(result), list(reversed(result))
    del result
    return kind([kept(parts.pop()) for _ in range(len(parts))])


def constant_of(x: Any, reads_users: bool = True) -> Value | None:
    """The device's array behind a tracer that has no derivative, and whose data is at hand."""
    if not isinstance(x, Tracer):
        return None
    value = read(x)
    if type(value) is Node:
        return folded(value, reads_users)
    return None if isinstance(value, Traced) else value


def call_plainly(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """With NumPy's arrays for tracers that are all constants. What it writes to them reaches the tracers."""
    given = {id(x): (x, _plain(x)) for x in tracers_in([arguments, options])}

    def replaced(x: Any) -> Any:
        if type(x) is dict:
            return {key: replaced(item) for key, item in x.items()} if tracers_in(x) else x
        if type(x) in (list, tuple):
            return type(x)(map(replaced, x)) if tracers_in(x) else x
        return given[id(x)][1] if id(x) in given else x

    box = [function(*replaced(arguments), **replaced(options))]
    for key in [key for key in given if type(given[key][1]) is np.ndarray]:
        x, array = given.pop(key)
        if not np.array_equal(array, _plain(x), equal_nan=array.dtype.kind in "fc"):
            x[...] = _lifted(array.copy())
        if box[0] is array:
            box[0] = x
        elif _references(array) > _ALONE + 1:
            _freeze(x, array, box[0])
    return kept_in(box.pop())


def _plain(x: Tracer) -> Any:
    value = constant_of(x)
    host = np.asarray(value if (device := spec_of(value).device) is CPU else device.download(value))
    if is_immutable(x):
        return host.item() if type(x) is Number else host[()]
    return host.copy()


def _freeze(x: Tracer, copy: np.ndarray, result: Any) -> None:
    """The library keeps the copy, where it would have kept the array. So neither may change from now on."""
    refuse_in_a_body("gives an array to a library that keeps it")
    store = root_of(x)._shared()
    store.rivals = store.rivals or Rivals(users_line())
    store.rivals.arrays[None] = None
    for each in (copy, *(result if type(result) in (list, tuple) else [result])):
        if isinstance(each, np.ndarray) and np.may_share_memory(each, copy):
            each.setflags(write=False)
