"""NumPy's elementwise functions and reductions that MLX lacks or defines otherwise."""

from collections.abc import Callable
from functools import partialmethod
from math import prod
from typing import Any

import mlx.core as mx
import numpy as np

from devicerules_gpu.devices.mended import Mended
from devicerules_gpu.devices.mlx_recording import is_exported
from devicerules_gpu.dtypes import is_half
from devicerules_gpu.shapes import Array, Axes, reduced

_BLOCK = 1 << 10
_LONG = 1 << 14  # terms; adding more than these one by one would lose half the digits of a float32
_OF_INTEGERS = """add subtract multiply power floor_divide remainder fmod maximum minimum where less
less_equal greater greater_equal equal not_equal bitwise_and bitwise_or bitwise_xor left_shift
right_shift""".split()


class MlxFunctions(Mended):
    def native(self, name: str) -> Callable[..., Array] | None:
        function = super().native(name)
        return _with_any_uint64(function) if function and name in _OF_INTEGERS else function

    def sign(self, x: Array) -> Array:
        return mx.where(mx.isnan(x), x, mx.sign(x))

    def isfinite(self, x: Array) -> Array:
        return mx.abs(x) < mx.inf if mx.issubdtype(x.dtype, mx.floating) else mx.isfinite(x)

    def rint(self, x: Array) -> Array:
        return mx.round(x)

    def invert(self, x: Array) -> Array:
        return ~x

    def power(self, x: Any, y: Any) -> Array:
        if (result := mx.power(x, y)).dtype != mx.complex64:
            return result
        return mx.power(mx.where(mx.logical_and(x == 0, y == 0), 1, x), y)  # 0 ** 0 is 1

    def exp2(self, x: Array) -> Array:
        return mx.power(2, x)

    def expm1(self, x: Array) -> Array:
        if x.dtype != mx.complex64:
            return mx.expm1(x)
        return mx.where(mx.abs(x) < 1, 2 * mx.exp(x / 2) * mx.sinh(x / 2), mx.exp(x) - 1)

    def cbrt(self, x: Array) -> Array:
        if is_half(self.spec(x).dtype):
            return self.accumulating(self.cbrt, x)
        root = mx.sign(x) * mx.power(mx.abs(x), 1 / 3)
        refined = root - (root - x / mx.square(root)) / 3  # the exponent was rounded
        return mx.where(self.isfinite(refined), refined, x)

    def hypot(self, x: Any, y: Any) -> Array:
        large, small = mx.maximum(abs(x), abs(y)), mx.minimum(abs(x), abs(y))
        length = large * mx.sqrt(1 + mx.square(small / mx.where(large == 0, 1, large)))
        return mx.where(mx.logical_or(abs(x) == mx.inf, abs(y) == mx.inf), mx.inf, length)

    def _even_if_complex(self, name: str, x: Array) -> Array:
        return getattr(mx, name)(x, stream=_stream_for(x))

    arcsinh = partialmethod(_even_if_complex, "arcsinh")
    arccosh = partialmethod(_even_if_complex, "arccosh")
    arctanh = partialmethod(_even_if_complex, "arctanh")

    # Division. By 0, Metal's integers are undefined; by -1, the lowest integer ends a process on x86.

    def whole_quotient(self, x: Any, y: Any) -> Array:
        if isinstance(y, int) and y > 0:
            return mx.floor_divide(x, y)
        awkward = _is_awkward(y)
        return mx.where(awkward, x * y, mx.floor_divide(x, _one_where(awkward, y)))

    def whole_remainder(self, x: Any, y: Any) -> Array:
        return mx.remainder(x, _one_where(_is_awkward(y), y))

    def floating_fmod(self, x: Any, y: Any) -> Array:
        rest = mx.remainder(abs(x), abs(y))
        return mx.where(x == 0, rest * x, mx.where(x < 0, -rest, rest))

    # Reductions

    def reduce(self, name: str, x: Array, axes: Axes) -> Array:
        if x.size == 0 and name in ("max", "min"):
            return mx.zeros(reduced(x.shape, axes), x.dtype)
        if name == "sum" and x.size > _LONG and mx.issubdtype(x.dtype, mx.inexact) and not is_exported():
            return _long_sum(x, axes)
        return super().reduce(name, x, axes)

    def mean(self, x: Array, axes: Axes) -> Array:
        if is_half(self.spec(x).dtype):
            return self.accumulating(lambda x: self.mean(x, axes), x)
        terms = _terms(x, axes)
        return self.sum(x, axes) / float(terms) if terms > _LONG or is_exported() else super().mean(x, axes)

    def position_of(self, extreme: str, x: Array, axis: int) -> Array:
        return getattr(mx, extreme)(x, axis, keepdims=True, stream=_stream_for(x)).astype(mx.int64)

    def argsort(self, x: Array, axis: int) -> Array:
        return mx.argsort(x, axis=axis).astype(mx.int64)

    def matmul(self, a: Array, b: Array) -> Array:
        if mx.issubdtype(a.dtype, mx.inexact):
            return a @ b
        return mx.sum(a[..., None] * b[..., None, :, :], axis=-2).astype(a.dtype)


def _with_any_uint64(function: Callable[..., Array]) -> Callable[..., Array]:
    """MLX takes no Python integer beyond int64."""

    def call(*operands: Any) -> Array:
        try:
            return function(*operands)
        except RuntimeError:
            return function(
                *[mx.array(np.uint64(x)) if type(x) is int and x >> 63 == 1 else x for x in operands]
            )

    return call


def _stream_for(x: Array) -> Any:
    """For a function that Metal has for real numbers only."""
    return mx.cpu if x.dtype == mx.complex64 else None


def _is_awkward(divisor: Any) -> Any:
    if isinstance(divisor, int):
        return divisor in (0, -1)
    return (
        (divisor == 0) | (divisor == -1) if mx.issubdtype(divisor.dtype, mx.signedinteger) else divisor == 0
    )


def _one_where(condition: Any, x: Any) -> Any:
    return (1 if condition else x) if isinstance(x, int) else mx.where(condition, 1, x)


def _terms(x: Array, axes: Axes) -> int:
    return x.size if axes is None else prod([x.shape[axis] for axis in axes])


def _long_sum(x: Array, axes: Axes) -> Array:
    """NumPy adds pairwise along the last axes, and so does Metal. MLX's CPU keeps one running total."""
    terms, shape = _terms(x, axes), reduced(x.shape, axes)
    is_last = axes is None or min(axes) == x.ndim - len(axes)
    if terms <= _LONG or not is_last or mx.default_device() != mx.cpu:
        return mx.sum(x, axes, keepdims=axes is not None)
    rows, whole = x.reshape(-1, terms), terms - terms % _BLOCK
    blocks = rows[:, :whole].reshape(len(rows), -1, _BLOCK).sum(-1)
    return (_long_sum(blocks, (1,))[:, 0] + rows[:, whole:].sum(-1)).reshape(shape)
