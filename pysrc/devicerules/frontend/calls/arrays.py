"""A new plain array becomes a tracer, so that it can hold traced values. A library gets a plain one back."""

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
from devicerules_gpu.sizes.size import Size

_TRACED = (Tracer, Shapeless, Size)


def tracers_in(x: Any) -> list[Any]:
    """Among these arguments, and in their lists, tuples and dicts."""
    if type(x) in (list, tuple, dict):
        items = x.values() if type(x) is dict else x
        return [found for item in items if type(item) not in (int, float) for found in tracers_in(item)]
    return [x] if issubclass(type(x), _TRACED) else []


def _references(x: Any) -> int:
    locals()
    return sys.getrefcount(x)


_COUNTER = Hook.of(_references)


def kept(x: Any) -> Any:
    """A hook. It gives a tracer for a plain array that nothing else refers to."""
    if type(x) is not np.ndarray or context.device is None:
        return x
    locals()  # a profiler may have asked for them, which adds a reference; so both counts have that one
    is_alone = sys.getrefcount(x) <= _COUNTER @ np.empty(0)
    return _lifted(x) if is_alone and _has_own_memory(x) else x


def _is_only_in(holder: Any, key: Any) -> bool:
    return sys.getrefcount(holder[key]) <= sys.getrefcount([np.empty(0)][0]) + 1


def kept_at(holder: Any, key: Any) -> Any:
    """The same for an item, which may be a library's list or tuple of several results."""
    if type(holder[key]) not in (np.ndarray, list, tuple) or not _is_only_in(holder, key):
        return holder[key]
    if type(x := holder[key]) is np.ndarray:
        return _lifted(x) if _has_own_memory(x) else x
    return type(x)([kept_at(x, k) for k in range(len(x))]) if np.ndarray in map(type, x) else x


def _has_own_memory(x: np.ndarray) -> bool:
    if x.base is None:
        return x.flags.owndata
    return type(x.base) is np.ndarray and x.base.flags.owndata and sys.getrefcount(x.base) <= 2


def _lifted(x: np.ndarray) -> Any:
    if not (x.flags.writeable and x.dtype.isbuiltin and is_numeric(x.dtype)) or context.device is None:
        return x
    value = upload(x, context.device)
    return orders.laid_like(Tracer(value, Store(value)), x)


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
    tracers = {id(x): x for x in tracers_in([arguments, options])}
    copies = {key: _plain(x) for key, x in tracers.items()}
    result = [function(*_replaced(arguments, copies), **_replaced(options, copies))]
    for key, x in tracers.items():
        if type(copies[key]) is not np.ndarray:
            continue
        if copies[key].tobytes() != _plain(x).tobytes():
            x[...] = _lifted(copies[key].copy())
        if result[0] is copies[key]:
            result[0] = x
        elif not _is_only_in(copies, key):
            _freeze(x, copies[key], result[0])
    return kept_at(result, 0)


def _replaced(x: Any, copies: dict[int, Any]) -> Any:
    if type(x) not in (list, tuple, dict) or not tracers_in(x):
        return copies.get(id(x), x)
    if type(x) is dict:
        return {key: _replaced(item, copies) for key, item in x.items()}
    return type(x)([_replaced(item, copies) for item in x])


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
