"""Reverse mode, going back: walks a tape's records, and sums the cotangents that they pass on."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from devicerules.core.primitive import Value, innermost
from devicerules.core.tracer import TRACED_TYPES
from devicerules.rules.masks import Masked, unpacked
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import device_of_type
from devicerules_gpu.devices.accumulator import Accumulator
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.indexing import Index

Cotangent = Accumulator | Value
"""A slot's sum so far. A light slot has just the dense sum, and one that results share has a dictionary."""

Record = tuple[Any, ...]
"""A result's spec, its `Pull`, the slots of its operands, and then tuples of what was saved for them."""

Pull = Callable[["Backward", Cotangent, Record], None]
"""Passes a result's cotangent on to its operands' slots. That of a write has a true attribute `is_write`."""

STAGE = 256
"""On a lazy device, both passes evaluate what they have after this many records."""


def settle(device: LazyDevice, values: Iterable[Value]) -> None:
    device.settle([x for x in map(innermost, values) if device_of_type(type(x)) is device])


class Backward:
    """One backward pass. It consumes `records`, freeing each one's saved values as it goes."""

    def __init__(self, records: dict[int, Record]) -> None:
        self.records, self._pulled = records, itertools.count(1)
        self.cotangents: dict[int, Cotangent] = {}

    def gradients(self, seeds: Sequence[tuple[int, Value]], inputs: int) -> list[Value]:
        """Pull the seeded slots back to the first `inputs` slots."""
        device = self.records[0][0].device
        # What a mask will discard may well be NaN, and a formula may have a mask to the right of an array.
        with np.errstate(all="ignore"), device.tracing(TRACED_TYPES):
            for slot, seed in seeds:
                self.add(slot, *unpacked(seed))
            self.run(until=inputs)
            return [self.accumulator(slot).dense() for slot in range(inputs)]

    def run(self, until: int) -> None:
        """Walk back until only `until` records are left."""
        records, cotangents = self.records, self.cotangents
        while len(records) > until:
            slot, record = records.popitem()
            if (delta := cotangents.pop(slot, None)) is not None:
                record[1](self, delta, record)

    def settle(self, device: LazyDevice) -> None:
        if next(self._pulled) % STAGE == 0:
            sums = [x for x in self.cotangents.values() if type(x) is Accumulator]
            settle(device, [value for x in sums for value in x.latest(STAGE)])

    def accumulator(self, slot: int) -> Accumulator:
        so_far = self.cotangents.get(slot)
        if type(so_far) is not Accumulator:
            so_far = self.cotangents[slot] = Accumulator(op, self.records[slot][0], so_far)
        return so_far

    @staticmethod
    def resolved(cotangent: Cotangent, stays_wide: bool = False) -> Value:
        """A slot's entry as a single value, which may be masked."""
        if type(cotangent) is not Accumulator:
            return cotangent
        value, mask, _ = cotangent.total(stays_wide)
        return value if mask is None else Masked(value, mask)

    # The three ways in which a pull passes a cotangent on

    def add(self, slot: int, value: Value, mask: Value = None, owned: bool = False) -> None:
        """Add a dense cotangent or a fill, which counts only where the mask is true."""
        like, so_far = self.records[slot][0], self.cotangents.get(slot)
        if type(so_far) is not Accumulator:
            if mask is None and like.light:
                self.cotangents[slot] = op.broadcast(value, like.shape) if so_far is None else so_far + value
                return
            so_far = self.cotangents[slot] = Accumulator(op, like, so_far)
        so_far.add(value, mask, owned)

    def place(self, slot: int, value: Value, mask: Value, index: Index) -> None:
        """Add the cotangent of a part."""
        if type(so_far := self.cotangents.get(slot)) is not Accumulator:
            so_far = self.cotangents[slot] = Accumulator(op, self.records[slot][0], so_far)
        so_far.place(value, mask, index)

    def hand_back(self, slot: int, value: Value, mask: Value, owned: bool, holes: list[Index]) -> None:
        """Pass a write's cotangent to the array's previous version.

        What was overwritten contributes exactly zero, as if `where` had left it out. A mask for each write
        would cost the whole array, so one is made for all of them, where the chain of writes begins.
        """
        like, pull = self.records[slot][:2]
        if not holes or getattr(pull, "is_write", False):
            if type(so_far := self.cotangents.get(slot)) is not Accumulator:
                so_far = self.cotangents[slot] = Accumulator(op, like, so_far)
            so_far.inherit(value, mask, owned, holes)
            return
        left = op.full(True, like.with_dtype(bool))
        for hole in holes:
            left = op.set_in_place(left, False, hole)
        self.add(slot, value, left if mask is None else left & mask, owned)
