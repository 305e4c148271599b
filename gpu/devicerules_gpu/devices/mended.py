"""NumPy's values, for the functions that CuPy and MLX both define otherwise."""

from typing import Any

import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.dtypes import is_floating, is_inexact
from devicerules_gpu.shapes import Array


class Mended(Device):
    """Both libraries floor the rounded quotient, so that `1.0 // 0.1` is 10. Only `fmod` is exact."""

    def floor_divide(self, x: Any, y: Any) -> Array:
        if not is_floating(dtype := self._dtype_of(x, y)):
            return self.whole_quotient(x, y)
        x, y, where = *self._in_single(x, y), self.lib.where
        rest, rounded = self.fmod(x, y), x / y
        quotient = (x - rest) / y
        quotient = where(_overshoots(rest, y), quotient - 1, quotient)
        floor = self.lib.floor(quotient)
        floor = where(quotient - floor > 0.5, floor + 1, floor)
        return self.cast(where(y == 0, rounded, where(quotient == 0, rounded * 0, floor)), dtype)

    def remainder(self, x: Any, y: Any) -> Array:
        if not is_floating(dtype := self._dtype_of(x, y)):
            return self.whole_remainder(x, y)
        x, y, where = *self._in_single(x, y), self.lib.where
        rest = self.fmod(x, y)
        return self.cast(where(rest == 0, 0 / y, where(_overshoots(rest, y), rest + y, rest)), dtype)

    def fmod(self, x: Any, y: Any) -> Array:
        if is_floating(self._dtype_of(x, y)):
            return self.floating_fmod(x, y)
        rest = self.whole_remainder(x, y)  # CuPy's own goes through a double, which rounds large integers
        return self.lib.where((rest != 0) & ((x < 0) == (y >= 0)), rest - y, rest)

    def whole_quotient(self, x: Any, y: Any) -> Array:
        return self.lib.floor_divide(x, y)

    def whole_remainder(self, x: Any, y: Any) -> Array:
        return self.lib.remainder(x, y)

    def floating_fmod(self, x: Any, y: Any) -> Array:
        return self.lib.fmod(x, y)

    def _dtype_of(self, x: Any, y: Any) -> np.dtype[Any]:
        return self.spec(x if hasattr(x, "shape") else y).dtype

    def _in_single(self, x: Any, y: Any) -> list[Array]:
        """Two arrays, of at least single precision."""
        dtype = self._dtype_of(x, y)
        arrays = [each if hasattr(each, "shape") else self.full((), dtype, each) for each in (x, y)]
        return list(map(self.widened, arrays))

    def argmax(self, x: Array, axis: int) -> Array:
        return self._nan_first("argmax", x, axis)

    def argmin(self, x: Array, axis: int) -> Array:
        return self._nan_first("argmin", x, axis)

    def position_of(self, extreme: str, x: Array, axis: int) -> Array:
        """The library's own `argmax` or `argmin`."""
        return getattr(x, extreme)(axis=axis, keepdims=True)

    def _nan_first(self, extreme: str, x: Array, axis: int) -> Array:
        position = self.position_of(extreme, x, axis)
        if not is_inexact(self.spec(x).dtype):
            return position
        nan = x != x
        return self.lib.where(self.any(nan, (axis,)), self.position_of("argmax", nan, axis), position)


def _overshoots(rest: Array, y: Array) -> Array:
    """Whether the quotient that `fmod` truncated lies above the floor."""
    return (rest != 0) & ((rest < 0) != (y < 0))
