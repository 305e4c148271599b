"""Reverse mode, going forward: a flat record of the operations that depend on the inputs."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from devicerules.core.context import context
from devicerules.core.primitive import Differentiated, Formula, Rule, Value, ended, next_depth, spec_of
from devicerules.rules.lengths import followed
from devicerules_gpu.devices import device_of_type
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.errors import Line, users_line

Edge = tuple[int, Formula, tuple[Any, ...]]
"""An operand's slot, its pullback, and what that pullback saved."""

Record = tuple[Spec, Any, Sequence[Edge]]
"""A result's spec, its rule and its edges. The rule is None if every edge is light: elementwise, from
an operand of the result's own light spec or its scalar, so that a pullback's result needs only adding up."""


STAGE = 256
"""On a lazy device, both passes evaluate what they have after this many records."""


def settle(device: LazyDevice, values: Iterable[Any]) -> None:
    arrays = []
    for x in values:
        while isinstance(x, Differentiated):
            x = x.value
        if device_of_type(type(x)) is device:
            arrays.append(x)
    device.settle(arrays)


class Variable(Differentiated):
    __slots__ = ("slot",)

    def __init__(self, value: Value, level: "Tape", slot: int, like: Spec) -> None:
        self.value, self.level, self.slot, self.like = value, level, slot, like


class Tape:
    """Records refer to each other by slot number, so a tape has no cycles and frees without recursion."""

    def __init__(self) -> None:
        self.depth: float = next_depth()
        self.next_slot: Callable[[], int] = itertools.count().__next__  # atomic, should f use threads
        self.records: dict[int, Record] = {}
        self.open = True
        self.has_lengths = False
        self.stretch: Any = None
        """Inside a checkpoint: what notes each operation, in place of its record."""
        self.lines: dict[int, Line] | None = {} if context.debugging else None
        self.recorder = context.recorder
        self.quick = self.lines is None and self.recorder is None
        """Whether operators may record light edges by themselves."""

    def close(self) -> dict[int, Record]:
        """End the recording and give up the records, which an escaped tracer must not keep alive."""
        records, self.records, self.open, self.quick = self.records, {}, False, False
        return records

    def follow_lengths(self) -> None:
        self.has_lengths, self.quick = True, False

    def variable(self, value: Value, like: Spec, rule: Any = None, edges: Sequence[Edge] = ()) -> Variable:
        slot = self.next_slot()
        self.records[slot] = (like, rule, edges)
        if self.lines is not None:
            self.lines[slot] = users_line()
        if slot % STAGE == STAGE - 1 and isinstance(like.device, LazyDevice):
            recent = itertools.islice(reversed(self.records.values()), STAGE)
            settle(like.device, [value, *(x for record in recent for edge in record[2] for x in edge[2])])
        return Variable(value, self, slot, like)

    def apply(self, rule: Rule, arguments: Sequence[Any]) -> Value:
        if not self.open:
            raise ended("a gradient")
        values, active = list(arguments), []
        for position, x in enumerate(arguments):
            if type(x) is Variable and x.level is self:
                values[position] = x.value
                active.append(position)
        if self.recorder and rule.pullbacks:
            return self.recorder(self, rule, values, {k: arguments[k] for k in active})
        result = rule.apply(*values)
        if not rule.differentiable or (like := spec_of(result)).dtype.kind not in "fc":
            return result
        if self.stretch and (forgotten := self.stretch.forgotten(self, rule, arguments, result, like)):
            return followed(rule, arguments, forgotten) if self.has_lengths else forgotten
        edges, light = [], rule.elementwise and like.light and self.quick
        for position in active:
            k = 0 if rule.variadic else position
            if (pullback := rule.pullbacks[k]) and (save := rule.savers[k]):
                x = arguments[position]
                edges.append((x.slot, pullback, save(values, result, position)))
                light = light and (x.like is like or x.like is like.scalar)
        if not edges:
            return result
        result = self.variable(result, like, None if light else rule, edges)
        return followed(rule, arguments, result) if self.has_lengths else result
