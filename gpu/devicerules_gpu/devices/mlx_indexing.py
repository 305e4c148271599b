"""Mends MLX's own indexing while MLX takes a derivative for us. No value changes.

MLX raises on an index or a mask that depends on what it differentiates, and gives a gradient to each of
several writes to one element.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import mlx.core as mx

from devicerules_gpu.devices.replacing import Wrappers
from devicerules_gpu.shapes import Array

Function = Callable[..., Any]

_TAKE_INDICES = "take take_along_axis put_along_axis slice slice_update gather_mm gather_qmm".split()


def wrappers() -> Wrappers:
    return {
        (mx.array, "__getitem__"): _reading,
        (mx.ArrayAt, "__getitem__"): _reading,
        (mx.array, "__setitem__"): partial(_writing, read=mx.array.__getitem__),
        **{(mx, name): _with_constant_indices for name in _TAKE_INDICES},
    }


def _constant(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_constant, key))
    return mx.stop_gradient(key) if isinstance(key, mx.array) and not is_floating(key) else key


def is_floating(x: Any) -> bool:
    return isinstance(x, mx.array) and mx.issubdtype(x.dtype, mx.inexact)


def _with_constant_indices(function: Function) -> Function:
    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        return function(*_constant(args), **{name: _constant(x) for name, x in options.items()})

    return call


def _reading(read: Function) -> Function:
    return lambda x, key: read(x, _constant(key))


def _writing(write: Function, read: Function) -> Function:
    def assign(x: Array, key: Any, value: Any) -> None:
        key = _constant(key)
        if is_floating(value) and _may_repeat(key):
            shape = read(x, key).shape
            value = mx.broadcast_to(value.reshape(value.shape[max(value.ndim - len(shape), 0) :]), shape)
            order = mx.arange(value.size).reshape(shape)
            last = read(mx.zeros(x.shape, mx.int32).at[key].maximum(order), key)
            value = mx.where(last == order, value, mx.stop_gradient(read(value.flatten(), last)))
        write(x, key, value)

    return assign


def _may_repeat(key: Any) -> bool:
    if isinstance(key, mx.array):
        return key.size > 1 and key.dtype != mx.bool_
    if type(key) is list:
        return len(key) > 1 and type(key[0]) is not bool
    return type(key) is tuple and any(map(_may_repeat, key))
