"""Reverse mode, going forward: a flat record of the operations that depend on the inputs."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Protocol

from devicerules.autodiff import debugging
from devicerules.autodiff.backward import STAGE, Backward, Cotangent, Pull, Record, settle
from devicerules.autodiff.pulls import pull_for
from devicerules.core import origins
from devicerules.core.context import context, enclosed
from devicerules.core.primitive import (
    Arguments,
    Differentiated,
    Kind,
    Operation,
    Saved,
    Value,
    ended,
    next_depth,
    op,
    spec_of,
)
from devicerules.rules.lengths import followed
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.dtypes import is_inexact


class Variable(Differentiated):
    __slots__ = ("slot",)
    level: "Tape"

    def __init__(self, value: Value, level: "Tape", slot: int, like: Spec) -> None:
        self.value, self.level, self.slot, self.like = value, level, slot, like


class Forgetting(Protocol):
    def forgotten(self, tape: "Tape", operation: Operation, arguments: Arguments, result: Value) -> Value:
        """The results as variables, or None if the operation needs records of the usual kind."""


class Tape:
    """Records refer to each other by slot number, so a tape has no cycles and frees without recursion."""

    def __init__(self) -> None:
        self.depth: float = next_depth()
        self.next_slot: Callable[[], int] = itertools.count().__next__  # atomic, should f use threads
        self.records: dict[int, Record] = {}
        self.open, self.has_lengths = True, False
        self.is_debugged, self.recorder = context.debugging, context.recorder
        self.attributes = context.attributing
        self.stretch: Forgetting | None = None
        """Inside a checkpoint: what notes each operation, in place of its record."""
        self.needs_arrays = False
        """Whether any pullback is foreign code, which may be unable to take a traced cotangent."""
        self.quick = False
        """Whether a recipe may stand in for `apply`."""

    def close(self) -> dict[int, Record]:
        """End the recording and give up the records, which an escaped tracer must not keep alive."""
        records, self.records, self.open, self.quick = self.records, {}, False, False
        return records

    def follow_lengths(self) -> None:
        self.has_lengths, self.quick = True, False

    def mark_checkpoint(self, is_start: bool) -> None:
        """Only the tape of a user's function forgets."""

    def variable(self, value: Value, like: Spec, pull: Pull | None = None, *rest: Saved) -> Variable:
        """A new slot. `rest` is that of its record: its operands' slots, and what is saved."""
        slot = self.next_slot()
        if self.attributes and pull:
            pull = origins.remembering(pull)
        self.records[slot] = (like, pull, *rest)
        if slot % STAGE == STAGE - 1 and isinstance(like.device, LazyDevice):
            recent = itertools.islice(reversed(self.records.values()), STAGE)
            settle(like.device, [value, *(x for record in recent for kept in record[3:] for x in kept)])
        return Variable(value, self, slot, like)

    def apply(self, operation: Operation, arguments: Arguments) -> Value:
        if not self.open:
            raise ended("a gradient")
        if context.enclosing > self.depth:
            return enclosed(operation, arguments)
        if operation.kind is Kind.LOOP:
            return op.recorded_loop(self, arguments[:-1], arguments[-1])
        if operation.kind is Kind.CONTROL:
            return arguments[-1].differentiated(arguments[-1], self, arguments[:-1])
        values, active = list(arguments), {}
        for k, x in enumerate(arguments):
            if type(x) is Variable and x.level is self:
                values[k], active[k] = x.value, x
        if self.recorder and operation.parts:
            return tuple([self.apply(op.rules[part.name], arguments) for part in operation.parts])
        if self.recorder and operation.pullbacks:
            return self.recorder(self, operation, values, active)
        if operation.whole:
            return self.apply(operation.whole[0], arguments)[operation.whole[1]]
        result = operation.apply(*values)
        variable = self.stretch and self.stretch.forgotten(self, operation, arguments, result)
        if operation.parts:
            parts = zip(operation.parts, result)
            return variable or tuple([self._record(part, values, active, x, result) for part, x in parts])
        if variable is None:
            variable = self._record(operation, values, active, result, result)
        return followed(operation, arguments, variable) if self.has_lengths else variable

    def _record(
        self,
        operation: Operation,
        values: Arguments,
        active: dict[int, Variable],
        value: Value,
        results: Value,
    ) -> Value:
        if not operation.pullbacks or not is_inexact((like := spec_of(value)).dtype):
            return value
        values = operation.with_whole_index(values) if operation.has_index else values
        positions, pullbacks, parents, saved = [], [], [], []
        for k, x in active.items():
            if pullback := operation.pullback(k):
                positions.append(k)
                pullbacks.append(pullback)
                parents.append(x.slot)
                saved.append(operation.saver(pullback)(values, results, k))
        if not parents:
            return value
        choose = debugging.watched_pull if self.is_debugged else pull_for
        return self.variable(
            value, like, choose(operation, tuple(pullbacks), positions[0]), tuple(parents), *saved
        )

    def several(
        self,
        results: Sequence[Value],
        walk: Callable[[Backward, dict[int, Value]], None],
        written: Sequence[int] = (),
    ) -> list[Variable]:
        """Results that are pulled back together. `walk` gets the cotangents that there are, by position.

        Those at the `written` positions are later versions of operands.
        """
        if not results:
            return []

        def pull(backward: Backward, found: Value, record: Record) -> None:
            walk(backward, found)

        shared = self.variable(None, spec_of(results[0]), pull)
        return [
            self.variable(
                x, spec_of(x), _hand_over_written if k in written else _hand_over, (shared.slot,), (k,)
            )
            for k, x in enumerate(results)
        ]


def _hand_over(backward: Backward, cotangent: Cotangent, record: Record, stays_wide: bool = False) -> None:
    _, _, (shared,), (position,) = record
    found: Value = backward.cotangents.setdefault(shared, {})
    found[position] = backward.resolved(cotangent, stays_wide)


_hand_over_written = functools.partial(_hand_over, stays_wide=True)
_hand_over_written.is_write = True  # type: ignore[attr-defined]
