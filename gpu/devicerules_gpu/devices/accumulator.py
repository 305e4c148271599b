"""Sums the cotangents of one array, on its device, keeping the cheap ones symbolic for as long as it can."""

from math import prod
from typing import Any

import numpy as np

from devicerules_gpu.devices.base import Spec
from devicerules_gpu.devices.cpu import CPU
from devicerules_gpu.dtypes import is_half
from devicerules_gpu.indexing import WHOLE, Index

__estimates_sizes__ = True  # it compares them only to choose a faster way; see `sizes/size.py`

Value = Any


Total = tuple[Value, Value | None, bool]
"""A value that broadcasts to the array's shape; a mask, outside which it stands for exactly zero; and whether
it is a whole buffer that nothing else refers to."""

_PLAIN = frozenset({np.ndarray, np.float32, np.float64, np.bool_, type(None)})


class Accumulator:
    """`ops` holds the primitives. They may be traced, which is what makes higher orders work."""

    def __init__(self, ops: Any, like: Spec, so_far: Value = None) -> None:
        self.ops, self.like, self._half = ops, like, is_half(like.dtype)
        self.so_far = so_far
        self._owned = False
        self._plain = not self._half and like.device is CPU and type(so_far) in _PLAIN
        """Whether all are NumPy's arrays so far, which need no dispatch."""
        self._mask: Value = None  # still to be applied to the value
        self._waiting: list[tuple[Value, Index]] = []  # for a dense cotangent to be added into
        self._waiting_size = 0
        # Which elements anything has reached, in case the total is masked.
        self._everywhere, self._inherited = so_far is not None, False
        self._reach: Value = None
        self._regions: list[tuple[Value, Index]] = []
        self._has_masked_region = False
        self.holes: list[Index] = []
        """What later writes overwrote, as long as the sum is only what they passed back."""

    def add(self, value: Value, mask: Value = None, owned: bool = False) -> None:
        """Add a dense cotangent or a fill, which counts only where `mask` is true."""
        self.holes = []
        self._plain = self._plain and type(value) in _PLAIN and type(mask) in _PLAIN
        if mask is None:
            self._everywhere = True
        elif not self._everywhere and self._reach is not mask:
            self._reach = mask if self._reach is None else self._reach | mask
        if self.so_far is None:
            self.so_far, self._mask, self._owned = value, mask, owned
            return
        if mask is not self._mask:
            if self._mask is not None:
                self._apply_mask()
            if mask is not None:
                value, owned = (
                    (np if self._plain and self.like.light else self.ops).where(mask, value, 0),
                    False,
                )
        if self._half:
            self._widen()
        elif owned and not self._owned:
            self.so_far, value, self._owned = value, self.so_far, True
        if not self._owned:
            self.so_far = self.so_far + value
            self._owned = self.so_far.shape == self.like.shape
        elif self._plain:
            self.so_far += value
        else:
            self.so_far = self.ops.add_in_place(self.so_far, value, WHOLE)

    def latest(self, count: int) -> list[Value]:
        """The sum so far, and the last `count` parts that wait to join it."""
        return [self.so_far, *(value for value, _ in self._waiting[-count:])]

    def withdraw(self) -> Value:
        """Take out the dense sum so far, if there is a plain one, for a kernel to add to and give back."""
        if self._mask is not None or self._half:
            return None
        value, self.so_far, self._owned = self.so_far, None, False
        return value

    def resume(self, value: Value, reach: Value) -> None:
        """Add a whole sum that a loop has kept. It is zero outside `reach` already."""
        is_first = self.so_far is None
        self.add(value, reach, owned=True)
        if is_first:
            self._mask = None

    def pause(self) -> tuple[Value, Value]:
        """The sum and its reach, for the loop's next turn to resume. This costs only what the turn added."""
        if self._waiting:
            self._flush()
        self._own()
        is_selective = self._has_masked_region or (self._reach is not None and self._reach.shape)
        if self._everywhere or (self._regions and (self._inherited or not is_selective)):
            return self.so_far, None
        return self.so_far, self._reached() if self._regions else self._reach

    def inherit(self, value: Value, mask: Value, owned: bool, holes: list[Index]) -> None:
        """Add the cotangent of this array's next version, as a write to it passes it back."""
        if self.so_far is None and not self._waiting and mask is None:  # as in a loop of writes
            self.so_far, self._owned, self._everywhere, self.holes = value, owned, True, holes
            self._plain = self._plain and type(value) in _PLAIN
        else:
            alone = self.so_far is None and not self._waiting
            self.add(value, mask, owned)
            self.holes = holes if alone else []
        self._inherited = True

    def place(self, value: Value, mask: Value, index: Index) -> None:
        """Add a cotangent of the slice, diagonal or rows that `index` selects."""
        if mask is not None:
            value = self.ops.where(mask, value, 0)
        self.holes, self._plain = [], self._plain and type(value) in _PLAIN
        if index.arrays and self._plain:  # a kernel scatters a large value faster
            self._plain = value.size < CPU.fuses_from and _PLAIN.issuperset(map(type, index.arrays))
        if not self._everywhere:
            mask = None if mask is None or (index.arrays and index.points) else mask  # points may repeat
            self._regions.append((mask, index))
            self._has_masked_region |= mask is not None
        if self._plain and self._owned and self._mask is None:
            self.so_far = CPU.add_in_place(self.so_far, value, index)
            self._everywhere |= self._inherited  # see `total`
            return
        self._waiting.append((value, index))
        self._waiting_size += prod(value.shape)
        if self._waiting_size > self.like.size:
            self._flush()

    def total(self, stays_wide: bool = False) -> Total:
        """A chain of writes leaves half precision in float32, or each would convert the whole array."""
        if self._waiting:
            self._flush()
            # Joining masks at each step of a loop that reads the buffer it fills would cost n^2.
            self._everywhere |= self._inherited
        if self._half and not stays_wide:
            self.so_far = self.ops.cast(self.so_far, self.like.dtype)
        if self._everywhere and self._mask is None:
            return self.so_far, None, self._owned
        return self.so_far, self._reached() if self._regions else self._reach, self._owned

    def dense(self) -> Value:
        """The total as an array of its own, for the user."""
        if self._waiting:
            self._flush()
        self._own()
        return self.ops.cast(self.so_far, self.like.dtype)

    def _apply_mask(self) -> None:
        where = (np if self._plain and self.like.light else self.ops).where
        self.so_far, self._mask = where(self._mask, self.so_far, 0), None
        self._owned = self.so_far.shape == self.like.shape

    def _widen(self) -> None:
        self.so_far = self.ops.cast(self.so_far, np.dtype(np.float32))

    def _own(self) -> None:
        """Make the value a whole buffer of our own, with no mask left to apply."""
        if self._mask is not None:
            self._apply_mask()
        if self.so_far is None:
            self.so_far = self.ops.full(0, self.like)
            self._plain = self._plain and type(self.so_far) in _PLAIN
        elif not self._owned:
            self.so_far = self.ops.copy(self.ops.broadcast(self.so_far, self.like.shape))
        self._owned = True

    def _flush(self) -> None:
        self._own()
        if self._half and (len(self._waiting) > 1 or self._waiting[0][1].arrays):
            self._widen()
        ops = CPU if self._plain and type(self.so_far) is np.ndarray else self.ops
        for value, index in self._waiting:
            self.so_far = ops.add_in_place(self.so_far, value, index)
        self._waiting, self._waiting_size = [], 0

    def _reached(self) -> Value:
        if self._reach is None and not self._has_masked_region:
            return None
        ops = self.ops
        if self._reach is None:
            reached = ops.full(False, self.like.with_dtype(bool))
        else:
            reached = ops.copy(ops.broadcast(self._reach, self.like.shape))
        for mask, index in self._regions:
            reached = ops.set_in_place(
                reached, True if mask is None else ops.getindex(reached, index) | mask, index
            )
        return reached
