"""NumPy's arrays."""

from functools import partial
from math import prod
from operator import eq, mul
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.dtypes import HALVES, SINGLE
from devicerules_gpu.indexing import Index, as_slices
from devicerules_gpu.shapes import Array, Axes, DType, Shape
from devicerules_gpu.updates import COMBINERS


class Cpu(Device):
    name = "cpu"
    lib: Any = np
    shapes_may_depend_on_data = True
    shares_host_memory = True
    fuses_from = 1 << 17

    def __init__(self) -> None:
        self._snapshots: WeakValueDictionary[Any, np.ndarray] = WeakValueDictionary()

    def download(self, x: Array) -> np.ndarray:
        return np.asarray(x)

    def full(self, shape: Shape, dtype: DType, number: complex) -> Array:
        if number == 0 and str(number)[0] != "-":
            return np.zeros(shape, dtype)
        x = np.empty(shape, dtype)
        x[...] = number
        return x

    copy = staticmethod(partial(np.array, order="C"))

    def snapshot(self, x: Array) -> Array:
        if x.nbytes < 4096 or x.itemsize > 8:
            return np.array(x)
        # An array that a loop uses again and again is kept once.
        key, bits = (x.ctypes.data, x.shape, x.strides, x.dtype), f"u{x.itemsize}"
        kept = self._snapshots.get(key)
        if kept is None or not np.array_equal(kept.view(bits), x.view(bits)):
            kept = self._snapshots[key] = np.array(x)
        return kept

    def owns(self, x: Array) -> bool:
        return type(x) is np.ndarray and x.base is None

    def overlap(self, x: Array, y: Array) -> bool:
        return isinstance(y, np.ndarray) and np.shares_memory(x, y)

    def broadcast(self, x: Array, shape: Shape) -> Array:
        if isinstance(x, np.floating):  # `broadcast_to` takes ten times as long
            return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
        if type(x) is np.ndarray and x.flags.c_contiguous and x.ndim == len(shape) and x.size:
            view = np.ndarray(shape, x.dtype, x, 0, tuple(map(mul, x.strides, map(eq, x.shape, shape))))
            view.setflags(write=False)
            return view
        return super().broadcast(x, shape)

    def diagonal(self, x: Array, offset: int) -> Array:
        view = x.diagonal(offset, -2, -1)
        if x.flags.writeable:
            view.setflags(write=True)
        return view

    def sum(self, x: Array, axes: Axes) -> Array:
        if x.dtype in HALVES:
            return super().sum(x, axes)
        return self.lib.add.reduce(x, axes, None, None, axes is not None)

    def mean(self, x: Array, axes: Axes) -> Array:
        if x.dtype in HALVES or not x.size:
            return super().mean(x, axes)
        total = self.sum(x, axes)
        return total / (x.size // total.size)

    def cumsum(self, x: Array, axis: int) -> Array:
        return super().cumsum(x, axis) if x.dtype in HALVES else x.cumsum(axis)

    def max(self, x: Array, axes: Axes) -> Array:
        return self.lib.maximum.reduce(x, axes, None, None, axes is not None)

    def min(self, x: Array, axes: Axes) -> Array:
        return self.lib.minimum.reduce(x, axes, None, None, axes is not None)

    def trace(self, x: Array) -> Array:
        return self.sum(x.diagonal(), None)

    def getindex(self, x: Array, index: Index) -> Array:
        if index.row is not None:
            return x[index.row, ...]
        for kind, argument in index.steps:
            x = x[(*as_slices(argument), ...)] if kind == "slice" else getattr(self, kind)(x, argument)
        return self.take(x, index.arrays) if index.arrays else x

    def getcopy(self, x: Array, index: Index) -> Array:
        return np.array(self.getindex(x, index) if index.row is None else x[index.row], order="C")

    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype in HALVES and a.dtype == b.dtype:
            return self.accumulating(self.matmul, a, b)
        return (a if a.flags.forc else _for_blas(a)) @ (b if b.flags.forc else _for_blas(b))

    def take(self, x: Array, arrays: tuple[Array, ...]) -> Array:
        arrays = tuple(map(np.asarray, arrays))  # a NumPy scalar would give a view
        try:
            # `take` is faster, but first copies an array that is not contiguous.
            return x.take(arrays[0], axis=0) if len(arrays) == 1 and x.flags.c_contiguous else x[arrays]
        except IndexError:
            self.check_range(x.shape, arrays)
            raise

    def put(self, kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> Array:
        try:
            if kind == "set":
                # NumPy visits the points in their memory order, and the last in row-major order must win.
                x[tuple(np.asarray(array, order="C") for array in arrays)] = _row_major(value)
            elif x.dtype in HALVES and kind in ("add", "mul"):
                totals = np.empty(x.shape, SINGLE)  # of which only the points are touched
                totals[arrays] = x[arrays]
                x[arrays] = self.put(kind, totals, np.asarray(value, x.dtype), arrays)[arrays]
            else:
                _combine_at(getattr(np, COMBINERS[kind]), x, value, arrays)
        except IndexError:
            self.check_range(x.shape, arrays)
            raise
        return x

    def update(self, kind: str, x: Array, value: Array, index: Index) -> Array:
        x = np.asarray(x, order="C")  # the reshapes of a path are views of row-major memory
        target = self.getindex(x, Index(index.steps) if index.arrays else index)
        if index.arrays:
            self.put(kind, target, value, index.arrays)
        elif kind == "set":
            target[...] = value
        else:
            getattr(np, COMBINERS[kind])(target, value, out=target)
        return x

    def set_in_place(self, x: Array, value: Array, index: Index) -> Array:
        if index.row is None:
            return self.update("set", x, value, index)
        x[index.row] = value
        return x

    def add_in_place(self, x: Array, value: Array, index: Index) -> Array:
        if index.row is None:
            return self.update("add", x, value, index)
        row = x[index.row, ...]
        row += value
        return x


def _row_major(value: Array) -> Array:
    return np.asarray(value, order="C") if isinstance(value, np.ndarray) else value


def _for_blas(x: Array) -> Array:
    return x if x.itemsize in x.strides[-2:] and min(x.strides[-2:]) > 0 else np.ascontiguousarray(x)


def _combine_at(ufunc: Any, x: Array, value: Array, arrays: tuple[Array, ...]) -> None:
    """`ufunc.at`, whose fast loop needs one flat index and flat values of the target's dtype."""
    points = np.broadcast_shapes(*[array.shape for array in arrays]) if arrays[1:] else arrays[0].shape
    row = x.shape[len(arrays) :]
    if (value := np.asarray(value, x.dtype)).shape != points + row:
        value = np.broadcast_to(value, points + row)
    if value.size < 64 or len(arrays) > 1 or not x.flags.c_contiguous:
        ufunc.at(x, arrays, value)
        return
    (rows,), width = arrays, prod(row)
    if rows.min() < -len(x) or rows.max() >= len(x):
        raise IndexError
    flat = rows if width == 1 else rows.astype(np.intp).reshape(-1, 1) * width + np.arange(width)
    ufunc.at(x.reshape(-1), flat.reshape(-1), value.reshape(-1))


CPU = Cpu()
