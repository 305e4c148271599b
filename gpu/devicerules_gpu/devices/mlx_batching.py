"""Mends the operations that `mx.vmap` gets wrong unless both operands are batched. No value changes."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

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


def _in_place(function: Function) -> Function:
    def call(x: Array, y: Any) -> Array:
        x[...] = function(x, y)
        return x

    return call


def replacements() -> dict[tuple[Any, str], Function]:
    """The mended functions, by their owners and their names there."""
    found = {(mx, name): mended(getattr(mx, name)) for name in NAMES}
    for name in (*_OPERATORS, "ne"):
        found[mx.array, f"__{name}__"] = mended(getattr(mx.array, f"__{name}__"))
    return found | {
        (mx.array, f"__i{name}__"): _in_place(found[mx.array, f"__{name}__"]) for name in _OPERATORS
    }
