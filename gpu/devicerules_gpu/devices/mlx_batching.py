"""Mends the operations that `mx.vmap` gets wrong unless both operands are batched. No value changes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

from devicerules_gpu.devices.replacing import Wrappers
from devicerules_gpu.shapes import Array

Function = Callable[..., Array]

NAMES = ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "not_equal")
_OPERATORS = "and or xor lshift rshift".split()


def mended(function: Function) -> Function:
    def call(x: Any, y: Any, **options: Any) -> Array:
        if not all(isinstance(each, (mx.array, int, float)) for each in (x, y)):
            return function(x, y, **options)
        either = mx.equal(x, y)
        dtype = mx.where(either, x, y).dtype
        x, y = (mx.where(either, each, each) for each in (mx.array(x, dtype), mx.array(y, dtype)))
        return function(x, y, **options)

    return call


def _in_place(name: str, original: Function) -> Function:
    def call(x: Array, y: Any) -> Array:
        x[...] = getattr(operator, f"__{name}__")(x, y)
        return x

    return call


def wrappers() -> Wrappers:
    return {
        **{(mx, name): mended for name in NAMES},
        **{(mx.array, f"__{name}__"): mended for name in (*_OPERATORS, "ne")},
        **{(mx.array, f"__i{name}__"): partial(_in_place, name) for name in _OPERATORS},
    }
