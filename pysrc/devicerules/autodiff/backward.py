"""Reverse mode, going back: walks a tape's records and routes each cotangent to an accumulator."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from devicerules.autodiff import debugging
from devicerules.autodiff.tape import STAGE, Edge, Record, settle
from devicerules.compiler.eager import fused
from devicerules.core.context import context
from devicerules.core.primitive import NUMBERS, Formula, Rule, Traced, Value
from devicerules.core.tracer import TRACED_TYPES
from devicerules.rules.masks import Masked, unpacked
from devicerules.rules.vocabulary import WRITES, Cleared, Fill, Placed, needs_single, op, widened
from devicerules_gpu.devices.accumulator import Accumulator, Total
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.errors import Line
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Shape

_NOT_DENSE = frozenset({int, Masked})


class Backward:
    """One backward pass. It consumes `records`, freeing each one's saved values as it goes."""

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
        while len(records) > until:
            slot, (like, rule, edges) = records.popitem()
            delta = cotangents.pop(slot, None)
            if delta is None:
                continue
            if rule is None and type(delta) is not Accumulator:
                for parent, pullback, saved in edges:
                    if type(result := pullback(delta, *saved)) in _NOT_DENSE:
                        if type(result) is Masked:
                            self.add(parent, _fitted(result, like.shape, records[parent][0]))
                        continue
                    if records[parent][0] is not like:
                        result = op.sum(result, None)
                    if (so_far := cotangents.get(parent)) is None:
                        cotangents[parent] = result
                    elif type(so_far) is Accumulator:
                        so_far.add(result)
                    else:
                        cotangents[parent] = so_far + result
            elif rule is not None and type(rule) is not Rule:
                rule(self, delta)  # a record that walks itself, such as a checkpoint's
            elif self.lines is None or rule is None:
                self._pull(like, rule, edges, delta)
                if not like.light and isinstance(like.device, LazyDevice):
                    self._settle(like.device)
            else:
                with debugging.pulling(rule.name, self.lines[slot]) as watch:
                    self._pull(like, rule, [(to, watch(f), saved) for to, f, saved in edges], delta)

    def _settle(self, device: LazyDevice) -> None:
        if next(self._pulled) % STAGE == 0:
            sums = [x for x in self.cotangents.values() if type(x) is Accumulator]
            settle(device, [value for x in sums for value in x.latest(STAGE)])

    def accumulator(self, slot: int) -> Accumulator:
        so_far = self.cotangents.get(slot)
        if type(so_far) is Accumulator:
            return so_far
        accumulator = self.cotangents[slot] = Accumulator(op, self.records[slot][0])
        if so_far is not None:
            accumulator.add(so_far)
        return accumulator

    def add(self, slot: int, cotangent: Value, owned: bool = False) -> None:
        """Add a dense cotangent or a fill, either of which may be masked."""
        like, so_far = self.records[slot][0], self.cotangents.get(slot)
        if type(cotangent) is Masked:
            self.accumulator(slot).add(cotangent.value, cotangent.mask, owned)
        elif not like.light or type(so_far) is Accumulator:
            self.accumulator(slot).add(cotangent, None, owned)
        elif so_far is None:
            self.cotangents[slot] = op.broadcast(cotangent, like.shape)
        else:
            self.cotangents[slot] = so_far + cotangent

    @staticmethod
    def resolved(cotangent: Any) -> Value:
        """A slot's entry as a single value, which `add` can take."""
        if type(cotangent) is not Accumulator:
            return cotangent
        value, mask, _ = cotangent.total()
        return value if mask is None else Masked(value, mask)

    def _pull(self, like: Spec, rule: Rule | None, edges: Sequence[Edge], delta: Any) -> None:
        linear, elementwise = rule and rule.form == "linear", not rule or rule.elementwise
        value, mask, owned, holes = delta, None, False, []
        if type(delta) is Accumulator:
            (value, mask, owned), holes = delta.total(), delta.holes
            if like.dtype.char == "e" and rule and needs_single(rule):
                value, edges = widened(value), [(to, f, tuple(map(widened, kept))) for to, f, kept in edges]
            if linear:
                value = op.broadcast(value, like.shape)
        if rule and rule.name in WRITES:
            self._pull_write(like, rule, edges, Total(value, mask, owned), holes)
            return
        for slot, pullback, saved in edges:
            if linear or (value is delta and not elementwise and self.records[slot][0].light):
                self._route(slot, pullback(value if mask is None else Masked(value, mask), *saved), value)
            else:
                self._pull_dense((slot, pullback, saved), like, elementwise, value, mask)

    def _route(self, slot: int, result: Any, source: Value, copy: bool = False) -> None:
        """Add what a pullback made of `source`. With `copy`, the sum may keep no view of that."""
        kind, target = type(result), self.records[slot][0]
        if (
            kind is np.ndarray
            and target.light
            and (result.shape, result.dtype) == (target.shape, target.dtype)
        ):
            self.add(slot, result.copy() if copy else result)
        elif kind is Fill:
            self.add(slot, result.value)
        elif kind is Placed:
            part, mask = unpacked(result.value)
            self.accumulator(slot).place(part, result.at, mask)
        elif kind not in NUMBERS:
            result = _fitted(result, result.shape, target)
            fresh = _is_fresh(unpacked(result)[0], source, target)
            self.add(slot, op.copy(result) if copy and not fresh else result, fresh)

    def _pull_write(
        self, like: Spec, rule: Rule, edges: Sequence[Edge], total: Total, holes: list[Index]
    ) -> None:
        """The array comes last, so that it can take over the buffer when the value has had its part."""
        value, mask, owned = total
        delta = value if mask is None else Masked(value, mask)
        for slot, pullback, saved in reversed(edges):
            result = pullback(delta, *saved)
            if type(result) is Cleared:
                if not result.at.covers(like.shape):
                    holes.append(result.at)
                    cleared = (op.set_in_place if owned else op.setindex)(value, 0, result.at)
                    self._hand_back(slot, Total(cleared, mask, True), holes)
            elif pullback is rule.pullbacks[0]:
                self._hand_back(slot, total, holes)
            else:
                self._route(slot, result, value, copy=owned)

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
            result, mask = fused(_contribution, like.device, *arguments)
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
