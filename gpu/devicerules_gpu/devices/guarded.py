"""Integer-array reads and writes for libraries that check no bounds and order no writes."""

from functools import reduce
from math import prod

import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.dtypes import is_floating, is_inexact
from devicerules_gpu.indexing import Index, out_of_range
from devicerules_gpu.shapes import Array, DType, Shape
from devicerules_gpu.updates import POSITION, identity


class Guarded(Device):
    """Out of range, a read gives NaN and a write is dropped. Of repeated writes, the last wins."""

    def scatter(self, kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> Array:
        """The library's own update: the indices are in range, and repeated "set"s carry equal values."""
        raise NotImplementedError

    def take(self, x: Array, arrays: tuple[Array, ...]) -> Array:
        dtype, selected = self.spec(x).dtype, Index((), arrays).selected(x.shape)
        if prod(selected) == 0:
            return self.empty(selected, dtype)
        valid, arrays = self.guard(x.shape, arrays)
        return self.where(per_row(valid, len(selected)), x[arrays], self.missing((), dtype))

    def missing(self, shape: Shape, dtype: DType) -> Array:
        """What a read out of range gives."""
        return self.full(shape, dtype, np.nan if is_inexact(dtype) else 0)

    def put(self, kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> Array:
        dtype, selected = self.spec(x).dtype, Index((), arrays).selected(x.shape)
        if prod(selected) == 0:
            return x
        valid, arrays = self.guard(x.shape, arrays)
        if isinstance(value, (int, float, complex)):
            value = self.full((), dtype, value)
        value = self.broadcast(self.cast(value, dtype), selected)
        if kind == "set":
            return self._set(x, value, arrays, valid)
        valid, where = per_row(valid, len(selected)), self.where
        if kind in ("max", "min") and is_floating(dtype):
            # Atomic maxima drop NaN, new or old, so it is added afterwards.
            nan, held = self.lib.isnan(value), x[arrays]
            nans = where(self.lib.isnan(held), held, where(valid, where(nan, value, 0), 0))
            x = self.scatter(
                kind, x, where(self.lib.logical_and(valid, ~nan), value, identity(kind, dtype)), arrays
            )
            return self.scatter("add", x, nans, arrays)
        return self.scatter(kind, x, where(valid, value, self.full((), dtype, identity(kind, dtype))), arrays)

    def _set(self, x: Array, value: Array, arrays: tuple[Array, ...], valid: Array) -> Array:
        """Every write to an element carries the winner's value, so their order does not matter."""
        count, where, winner = prod(valid.shape), self.where, self.winners(x.shape, arrays, valid)
        won = value.reshape((count, *x.shape[len(arrays) :]))[self.lib.maximum(winner, 0)]
        return self.scatter("set", x, where(per_row(winner >= 0, value.ndim), won, x[arrays]), arrays)

    def winners(self, shape: Shape, arrays: tuple[Array, ...], valid: Array) -> Array:
        """For each point, the position of the last valid one that has its indices, or -1."""
        position = self.lib.where(valid, self.positions(valid.shape, POSITION), -1)
        last = self.empty(shape[: len(arrays)], POSITION)
        last = self.scatter("set", last, self.full(valid.shape, POSITION, -1), arrays)
        return self.scatter("max", last, position, arrays)[arrays]

    def guard(self, shape: Shape, arrays: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        """Which points are in range, and non-negative indices that send the others to the first element."""
        if 0 in shape[: len(arrays)]:
            raise out_of_range("of any value", shape.index(0), 0)
        wrapped = [self.lib.where(array < 0, array + length, array) for length, array in zip(shape, arrays)]
        valid = reduce(
            self.lib.logical_and, [(array >= 0) & (array < length) for length, array in zip(shape, wrapped)]
        )
        return valid, tuple(self.lib.where(valid, array, 0) for array in wrapped)


def per_row(flags: Array, rank: int) -> Array:
    return flags.reshape(flags.shape + (1,) * (rank - flags.ndim))
