"""The strict device with Metal's limits too, which MLX on a CPU does not show."""

import numpy as np

from devicerules_gpu.devices.strict import Strict, StrictArray, library
from devicerules_gpu.errors import DeviceError
from devicerules_gpu.shapes import Array, DType

_STAND_INS = {np.dtype(np.float64): np.dtype(np.float32), np.dtype(np.complex128): np.dtype(np.complex64)}


class MetalArray(StrictArray):
    __slots__ = ()

    def __init__(self, data: np.ndarray) -> None:
        if data.dtype in _STAND_INS:
            raise DeviceError(f"Metal has no {data.dtype}.", f"Use {_STAND_INS[data.dtype]}.")
        super().__init__(data)


class StrictMetal(Strict):
    name = "strict-metal"
    array_type = MetalArray
    lib = library(MetalArray)

    def nearest(self, dtype: DType) -> DType:
        return _STAND_INS.get(dtype, dtype)

    def scatter(self, kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> Array:
        if x.dtype.itemsize == 8 and (kind, x.dtype.kind) != ("add", "c"):
            raise DeviceError(
                f"Metal scatters no {x.dtype}; MLX would run this on its CPU stream.", "Use a 4-byte dtype."
            )
        return super().scatter(kind, x, value, arrays)


DEVICE = StrictMetal()
