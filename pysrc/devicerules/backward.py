"""Reverse mode, going back: walks a tape's records and routes each cotangent to an accumulator."""

import itertools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from devicerules import debugging
from devicerules.context import context
from devicerules.masks import Masked, unpacked
from devicerules.primitive import NUMBERS, Formula, Rule, Traced, Value
from devicerules.tape import STAGE, Edge, Record, settle
from devicerules.tracer import TRACED_TYPES
from devicerules.vocabulary import WRITES, Cleared, Fill, Placed, op, sums_in_single, widened
from devicerules_gpu.accumulator import Accumulator, Total
from devicerules_gpu.devices.base import LazyDevice
from devicerules_gpu.errors import Line
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Shape
from devicerules_gpu.spec import Spec

_STRUCTURED = frozenset({"sum", "mean", "trace", "diagonal", "getindex"})


class Backward:
    """One backward pass. It consumes `records`, freeing each one's saved values as it goes."""

    fuse: Callable[..., Any]
    """Runs a function of arrays as fused kernels. The compiler, which lies above us, supplies it."""

    def __init__(self, records: dict[int, Record], lines: dict[int, Line] | None = None) -> None:
        self.records, self.lines, self._pulled = records, lines, itertools.count(1)
        self.cotangents: dict[int, Any] = {}
        """An accumulator for each slot; or for a light one, just the dense sum so far."""

    def gradients(self, seeds: Sequence[tuple[int, Value]], inputs: int) -> list[Value]:
        """Pull the seeded slots back to the first `inputs` slots."""
        device = next(iter(self.records.values()))[0].device
        # What a mask will discard may well be NaN, and a formula may have a mask to the right of an array.
        with np.errstate(all="ignore"), device.tracing(TRACED_TYPES):
            for slot, seed in seeds:
                self.add(slot, seed)
            self.run(until=inputs)
            return [self.accumulator(slot).dense() for slot in range(inputs)]

    def run(self, until: int) -> None:
        """Walk back until only `until` records are left."""
        records, cotangents = self.records, self.cotangents
        for _ in range(len(records) - until):
            slot, (like, rule, edges) = records.popitem()
            delta = cotangents.pop(slot, None)
            if delta is None:
                continue
            if rule is None and type(delta) is not Accumulator:
                for parent, pullback, saved in edges:
                    result = pullback(delta, *saved)
                    so_far = cotangents.get(parent)
                    if type(result) is int:
                        pass
                    elif so_far is None:
                        cotangents[parent] = result
                    elif type(so_far) is Accumulator:
                        so_far.add(result)
                    else:
                        cotangents[parent] = so_far + result
            elif rule is not None and type(rule) is not Rule:
                rule(self, delta)  # a record that walks itself, such as a checkpoint's
            elif self.lines is None or rule is None:
                if type(delta) is not Accumulator and self._pulled_lightly(like, rule, edges, delta):
                    continue
                self._pull(like, rule, edges, delta)
                if isinstance(like.device, LazyDevice) and next(self._pulled) % STAGE == 0:
                    sums = [x for x in cotangents.values() if type(x) is Accumulator]
                    settle(like.device, [value for x in sums for value in x.latest(STAGE)])
            else:
                with debugging.pulling(rule.name, self.lines[slot]) as watch:
                    self._pull(like, rule, [(to, watch(f), saved) for to, f, saved in edges], delta)

    def accumulator(self, slot: int) -> Accumulator:
        so_far = self.cotangents.get(slot)
        if type(so_far) is Accumulator:
            return so_far
        accumulator = self.cotangents[slot] = Accumulator(op, self.records[slot][0])
        if so_far is not None:
            accumulator.add(so_far)
        return accumulator

    def add(self, slot: int, cotangent: Value, owned: bool = False) -> None:
        like = self.records[slot][0]
        if type(cotangent) is Masked:
            self.accumulator(slot).add(cotangent.value, cotangent.mask, owned)
        elif like.light and cotangent.shape == like.shape:
            self._add_dense(slot, cotangent)
        else:
            self.accumulator(slot).add(cotangent, None, owned)

    @staticmethod
    def resolved(cotangent: Any) -> Value:
        """A slot's entry as a single value, which `add` can take."""
        if type(cotangent) is not Accumulator:
            return cotangent
        value, mask, _ = cotangent.total()
        return value if mask is None else Masked(value, mask)

    def _pulled_lightly(self, like: Spec, rule: Any, edges: Sequence[Edge], delta: Value) -> bool:
        """A short cut for a small dense cotangent: scalar operands, matrices, totals and parts."""
        records = self.records
        if rule.elementwise:
            for slot, _, _ in edges:
                if records[slot][0] is not like and records[slot][0] is not like.scalar:
                    return False
            for slot, pullback, saved in edges:
                if type(result := pullback(delta, *saved)) is not int:
                    self._add_dense(slot, result if records[slot][0] is like else op.sum(result, None))
            return True
        if rule.name in ("matmul", "concatenate") and len(like.shape) == 2:
            for slot, pullback, saved in edges:  # each result has its operand's shape already
                self.add(slot, pullback(delta, *saved))
            return True
        if rule.name not in _STRUCTURED:
            return False
        ((slot, pullback, saved),) = edges
        result = pullback(delta, *saved)
        if type(result) is Placed:
            self.accumulator(slot).place(result.value, result.at)
        elif slot in self.cotangents and type(self.cotangents[slot]) is not Accumulator:
            self.cotangents[slot] = self.cotangents[slot] + result.value
        elif records[slot][0].light and isinstance(result.value, np.floating):
            self._add_dense(slot, like.device.full(records[slot][0].shape, like.dtype, float(result.value)))
        else:
            self.add(slot, result.value)
        return True

    def _add_dense(self, slot: int, cotangent: Value) -> None:
        so_far = self.cotangents.get(slot)
        if type(so_far) is Accumulator:
            so_far.add(cotangent)
        else:
            self.cotangents[slot] = cotangent if so_far is None else so_far + cotangent

    def _pull(self, like: Spec, rule: Rule | None, edges: Sequence[Edge], delta: Any) -> None:
        value, mask, owned = delta.total() if type(delta) is Accumulator else Total(delta, None, False)
        if like.dtype.char == "e" and rule is not None and sums_in_single(rule):
            value, edges = widened(value), [(to, f, tuple(map(widened, saved))) for to, f, saved in edges]
        if rule is None or rule.form != "linear":
            elementwise = rule is None or rule.elementwise
            for edge in edges:
                self._pull_dense(edge, like, elementwise, value, mask)
            return
        holes = delta.holes if type(delta) is Accumulator else []
        value = op.broadcast(value, like.shape)
        delta = value if mask is None else Masked(value, mask)
        hands_on = rule.pullbacks[0] if rule.name in WRITES else None
        # The first operand comes last, so that a write can hand its buffer on when the others are done.
        for slot, pullback, saved in reversed(edges):
            target, result = self.records[slot][0], pullback(delta, *saved)
            kind = type(result)
            if kind is Fill:
                self.add(slot, result.value)
            elif kind is Placed:
                part, part_mask = unpacked(result.value)
                self.accumulator(slot).place(part, result.at, part_mask)
            elif kind is Cleared:
                if result.at.arrays or prod(result.at.selected(like.shape)) < like.size:
                    holes.append(result.at)
                    cleared = (op.set_in_place if owned else op.setindex)(value, 0, result.at)
                    self._hand_back(slot, Total(cleared, mask, True), holes)
            elif pullback is hands_on:
                self._hand_back(slot, Total(value, mask, owned), holes)
            elif kind not in NUMBERS:
                result = _fitted(result, result.shape, target)
                fresh = _is_fresh(unpacked(result)[0], value, target)
                self.add(slot, op.copy(result) if hands_on and owned and not fresh else result, fresh)

    def _hand_back(self, slot: int, total: Total, holes: list[Index]) -> None:
        """Pass a write's cotangent to the array's previous version.

        What was overwritten contributes exactly zero, as if `where` had left it out. A mask for each write
        would cost the whole array, so one is made for all of them, where the chain of writes begins.
        """
        like, rule, _ = self.records[slot]
        if not holes or (type(rule) is Rule and rule.name in WRITES):
            self.accumulator(slot).inherit(*total, holes)
            return
        mask = op.full(True, like.with_dtype(bool))
        for hole in holes:
            mask = op.set_in_place(mask, False, hole)
        self.accumulator(slot).add(
            total.value, mask if total.mask is None else mask & total.mask, total.owned
        )

    def _pull_dense(self, edge: Edge, like: Spec, elementwise: bool, value: Value, mask: Value) -> None:
        slot, pullback, saved = edge
        target = self.records[slot][0]
        if max(like.size, target.size) >= like.device.fuses_from and self._may_fuse(
            slot, (value, mask, *saved)
        ):
            accumulator = self.accumulator(slot)
            so_far = accumulator.withdraw() if mask is None else None
            arguments = (pullback, like, target, elementwise, so_far, value, mask, *saved)
            result, mask = self.fuse(_contribution, like.device, *arguments)
            if result is not None:
                accumulator.add(result, mask, result is not so_far and _is_fresh(result, value, target))
            return
        result, mask = _contribution(pullback, like, target, elementwise, None, value, mask, *saved)
        if result is not None:
            self.add(slot, result if mask is None else Masked(result, mask), _is_fresh(result, value, target))

    def _may_fuse(self, slot: int, values: tuple[Any, ...]) -> bool:
        so_far = self.cotangents.get(slot)
        values += (so_far.so_far if type(so_far) is Accumulator else so_far,)
        return context.fusing and context.graph is None and not any(isinstance(x, Traced) for x in values)


def _contribution(
    pullback: Formula, like: Spec, target: Spec, elementwise: bool, so_far: Value, value: Value, mask: Value,
    *saved: Any,
) -> tuple[Value, Value]:  # fmt: skip
    """What one operand gets, added to `so_far`: a value, which is None for zero, and a mask."""
    if not elementwise:  # only elementwise formulas can take a fill as it is
        value = op.broadcast(value, like.shape)
    delta = value if mask is None else Masked(value, mask)
    if elementwise and "c" in (like.dtype.kind, target.dtype.kind):
        result = op.conj(pullback(op.conj(delta), *saved))
    else:
        result = pullback(delta, *saved)
    if type(result) in NUMBERS:  # a formula is linear in the cotangent, so this is zero
        return so_far, None
    result = _fitted(result, like.shape if elementwise else result.shape, target)
    return unpacked(result if so_far is None else so_far + result)


def _fitted(cotangent: Value, shape: Shape, target: Spec) -> Value:
    """A cotangent that stands for `shape`, summed over the axes that `target` lacks, and cast."""
    if shape and shape != target.shape:
        axes = tuple([axis for axis, n in enumerate(target.shape) if n == 1 and shape[axis] != 1])
        if axes or not target.shape:
            cotangent = op.sum(op.broadcast(cotangent, shape), axes or None)
    return op.cast(cotangent, target.dtype)


def _is_fresh(result: Value, delta: Value, target: Spec) -> bool:
    """Whether a pullback's result is a whole new buffer. An outer tape may have saved a traced one."""
    if result is delta or isinstance(result, Traced) or result.shape != target.shape:
        return False
    return target.device.owns(result)
