"""Everything that runs on CuPy. The strict device runs this same code, so CI tests it without a GPU."""

from math import prod

import numpy as np

from devicerules_gpu.devices.guarded import Guarded
from devicerules_gpu.devices.mended import Mended
from devicerules_gpu.devices.runtime import deterministic
from devicerules_gpu.dtypes import BFLOAT16, SINGLE, is_half, is_inexact
from devicerules_gpu.shapes import Array
from devicerules_gpu.updates import COMBINERS

ATOMIC_DTYPES = {
    "add": frozenset(map(np.dtype, ["f2", "f4", "f8", "i4", "i8", "u4", "u8"])),
    "max": frozenset(map(np.dtype, ["f4", "f8", "i4", "i8", "u4", "u8"])),
    "min": frozenset(map(np.dtype, ["f4", "f8", "i4", "i8", "u4", "u8"])),
    "mul": frozenset(),
}
"""The dtypes that CuPy's `ufunc.at` takes."""


class CupyLike(Guarded, Mended):
    def matmul(self, a: Array, b: Array) -> Array:
        """CuPy sums float16 in float32 itself, but takes a batch of bfloat16 for one of integers."""
        return self.accumulating(self.lib.matmul, a, b) if a.dtype == BFLOAT16 else self.lib.matmul(a, b)

    def scatter(self, kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> Array:
        if kind == "set":
            x[arrays] = value
        elif is_half(x.dtype):
            totals = self.empty(x.shape, SINGLE)  # of which only the points are touched
            totals[arrays] = self.widened(x[arrays])
            x[arrays] = self.cast(self.scatter(kind, totals, self.widened(value), arrays)[arrays], x.dtype)
        elif kind == "add" and is_inexact(x.dtype) and deterministic():
            self._scatter_by_sorting(kind, x, value, arrays)
        elif x.dtype in ATOMIC_DTYPES[kind]:
            getattr(self.lib, COMBINERS[kind]).at(x, arrays, value)
        elif kind == "add" and x.dtype.kind == "c":
            self.lib.add.at(x.real, arrays, value.real)
            self.lib.add.at(x.imag, arrays, value.imag)
        else:
            self._scatter_by_sorting(kind, x, value, arrays)
        return x

    def _scatter_by_sorting(self, kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> None:
        """With no atomic to use: sort the points, and combine each run of equal ones by doubling."""
        lib, combine = self.lib, getattr(self.lib, COMBINERS[kind])
        count, row = prod(arrays[0].shape), x.shape[len(arrays) :]
        flat = arrays[0].astype(np.int64)
        for length, array in zip(x.shape[1:], arrays[1:]):
            flat = flat * length + array
        order = self.argsort(flat.reshape(count), 0)
        flat, value = flat.reshape(count)[order], value.reshape((count, *row))[order]
        runs, reach = flat.reshape((count,) + (1,) * len(row)), 1
        while reach < count:
            joined = combine(value[:-reach], value[reach:])
            value[:-reach] = lib.where(runs[:-reach] == runs[reach:], joined, value[:-reach])
            reach *= 2
        arrays = tuple(array.reshape(count)[order] for array in arrays)
        x[arrays] = combine(x[arrays], value[lib.searchsorted(flat, flat)]).astype(x.dtype, copy=False)
