"""What is known of an array without its data."""

from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from devicerules_gpu.shapes import Shape

if TYPE_CHECKING:
    from devicerules_gpu.devices.base import Device

DType = np.dtype[Any]

_SMALL = 1 << 14


class Spec:
    """A shape, a dtype and a device: all that `similar` needs. Make one with `spec`."""

    __slots__ = ("device", "dtype", "light", "scalar", "shape", "size")

    def __init__(self, shape: Shape, dtype: DType, device: "Device") -> None:
        self.shape, self.dtype, self.device = shape, dtype, device
        self.size = prod(shape)
        self.scalar: Spec = spec((), dtype, device) if shape else self
        self.light = dtype.char in "fd" and self.size <= _SMALL and device.name == "cpu"
        """Real, on the CPU and so small that allocating costs less than tracking who owns a buffer."""

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}] on {self.device.name}"

    def with_shape(self, shape: Shape) -> "Spec":
        return spec(shape, self.dtype, self.device)

    def with_dtype(self, dtype: Any) -> "Spec":
        return spec(self.shape, np.dtype(dtype), self.device)


# Equal specs are nearly always one object, so hot paths compare them with `is`.
spec = lru_cache(maxsize=1 << 14)(Spec)
