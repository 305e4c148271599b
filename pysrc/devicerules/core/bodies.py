"""The body of a loop: the graph of one turn, from a counter, carries and constants to the next carries.

The first carry is the limit, and the loop runs while the counter is below it. So one operation serves a
count that is known, one that is computed, one that each turn extends, and a branch, whose count is 0 or 1.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from devicerules.core.advice import suggestion
from devicerules.core.context import context
from devicerules.core.graph import Graph, Node, key_of
from devicerules.core.primitive import (
    Kind,
    Operation,
    Statics,
    Traced,
    Value,
    innermost,
    op,
    spec_of,
    table,
)
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.errors import Line, TracerError
from devicerules_gpu.indexing import Index

COUNT = np.dtype(np.int64)

UNSETTLED_TURNS = 16
"""On a lazy device, a loop evaluates its carries after this many turns."""


class UnrollError(TracerError):
    """A body does what is possible only if each turn is traced by itself."""

    def __init__(self, problem: str, fix: str = "", line: Line | None = None) -> None:
        super().__init__(problem, fix, line)
        if isinstance(context.graph, Body):  # in case it is caught
            context.graph.refusals.append(self)


class Body(Graph):
    """While it records, it takes every operation, also one on outer values alone: a turn may never run."""

    name = "a loop or a branch"
    is_pythons = False
    """Whether it stands for Python's own `for`, `while` or `if`, which may be unrolled without a warning."""

    def __init__(self, limit: Value, most: int | None, is_exact: bool = False, order: int = 0) -> None:
        super().__init__(spec_of(limit).device)
        self.order, self.most = order, most
        """`most` bounds the number of turns, if anything does."""
        self.turns = most if is_exact else None
        self._outside = context.graph, context.tape, context.enclosing
        self._starts: dict[Node, Value] = {}
        self.next: dict[Node, Value] = {}
        """Each carry's value after the turn, if it changes."""
        self.changing: set[Node] = set()
        """The inputs that differ between the turns of this loop, or of one around it."""
        self.counter: Value = self.input(spec((), COUNT, self.device))
        self.ranges: dict[Node, tuple[Value, Value]] = {self.counter: (0, most)}
        """Where each of its counters starts, and before what it stops."""
        self.unchecked: dict[Node, Value] = {}
        """For an integer that has been checked for overflow: the same before that."""
        self.refusals: list[UnrollError] = []
        self.checks: list[tuple[Value, Exception]] = []
        """What a turn must raise if a condition holds. See `transforms/control/checks.py`."""
        self.overwritten: dict[Any, Any] = {}
        """Its `context.overwritten`."""
        self._integers: dict[Hashable, Node] = {}
        self.limit: Value = self.carry(limit)

    def derived(self, limit: Value, order: int) -> "Body":
        """A new body for a loop of as many turns."""
        return Body(limit, self.most, self.turns is not None, order)

    # Recording

    @contextmanager
    def _within(self, *state: Value) -> Iterator[None]:
        before = context.graph, context.tape, context.enclosing
        context.graph, context.tape, context.enclosing = state
        try:
            yield
        finally:
            context.graph, context.tape, context.enclosing = before

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self._within(self, None, self.depth):
            yield

    def before(self, make: Callable[..., Value], *arguments: Value) -> Value:
        """Compute something ahead of the loop."""
        with self._within(*self._outside):
            return make(*arguments)

    def carry(self, start: Value) -> Node:
        node = self.input(spec_of(start))
        self._starts[node] = start
        self.changing.add(node)
        return node

    def constant(self, value: Value) -> Node:
        if self.parent and not isinstance(value, Traced):
            value = self.parent.constant(value)
        node = super().constant(value)
        if is_changing(value):
            self.changing.add(node)
        return node

    def primitive(self, operation: Operation, operands: tuple[Value, ...], statics: Statics) -> Value:
        # A replay does not own the arrays that it is given.
        if operation is table.getcopy:
            return op.copy(super().primitive(operation.original, operands, statics))
        result = super().primitive(operation.original, operands, statics)
        is_integer = type(result) is Node and not result.shape and result.like.dtype.kind in "iub"
        if is_integer and result.kind is not Kind.UPDATE:
            # Bounds that are written alike, such as `starts[i]`, must be seen to be equal.
            return self._integers.setdefault(key_of(operation, operands, statics), result)
        return result

    def effect(
        self, operation: Operation, operands: Sequence[Value], statics: Statics, likes: Sequence[Spec]
    ) -> Sequence[Node]:
        if operation is not table.checkpoint:
            raise UnrollError(
                "host_callback cannot run inside a loop or a branch that is traced once.",
                "Return what it needs from the loop, and call it afterwards.",
            )
        return super().effect(operation, operands, statics, likes)

    def unknown(self, use: str, node: Node) -> TracerError:
        if not self.open:
            return super().unknown(use, node)
        return UnrollError(
            f"{use} needs the data of an array ({node.like}), which is not known while a body is traced.",
            f"{suggestion()}Branch with dr.cond, write & for `and`, and index a plain array with "
            "xp.asarray(plain)[i].",
        )

    def finish(self) -> dict[Node, Value]:
        """Run the loop, at whatever levels its operands have. Gives the last value of each carry."""
        with self.recording():
            after = {x: self.lifted(self.next.get(x, x)) for x in self._starts}
        # A carry that stays as it is becomes a constant, which no turn has to save.
        carries = [x for x, new in after.items() if new is not x or x is self.limit]
        given = {x: self._starts[x] for x in carries} | self._starts | self.constants
        self.inputs, self.outputs = [self.counter, *given], [after[x] for x in carries]
        self.close()
        self._outside, self._starts, self.captured = (None, None, 0), {}, []
        self.ranges, self.refusals, self.checks, self.overwritten = {}, [], [], {}
        operands = list(given.values())
        if context.graph is None:  # the user may yet overwrite what a tape saves
            operands = list(map(op.copy, operands))
        return given | dict(zip(carries, op.loop(*operands, self)))

    # Once it is finished. An operand's position is that of its input, less one for the counter.

    def repeat(self, *operands: Value) -> list[Value]:
        count = len(self.outputs)
        return repeat(lambda inputs: self.run(*inputs), operands[:count], operands[count:], self.turns)

    def spread(self, marked: set[int], passes: Callable[[Node, int], bool]) -> set[int]:
        """The operands that these reach in any turn. `passes` tells if a node depends so on an operand."""
        nodes = self.needed_for(self.outputs)
        while True:
            reached = {self.inputs[1 + k] for k in marked}
            for node in nodes:
                found = {k for k, x in enumerate(node.operands) if type(x) is Node and x in reached}
                results = (node,) if node.results is None else node.results
                if found and node.kind is Kind.LOOP:
                    reached |= {results[k] for k in node.statics[0].spread(found, passes) if k < len(results)}
                else:
                    reached |= {x for x in results if any(passes(x, k) for k in found)}
            more = marked | {k for k, x in enumerate(self.outputs) if x in reached or 0 in marked}
            if more == marked:
                return marked
            marked = more

    @cached_property
    def written(self) -> set[int]:
        """The carries that a turn only updates."""
        return {k for k, x in enumerate(self.outputs) if origin(x) is self.inputs[1 + k]}

    def only_writes(self, k: int) -> bool:
        """Whether nothing depends on what this carry holds, as with what a `scan` collects."""
        chain = set(writes := versions(self.outputs[k]))
        uses = [*self.outputs, *[x for node in self.needed_for(self.outputs) for x in node.parents]]
        return (
            k in self.written
            and sum(x in chain for x in uses) == len(chain)
            and all(
                x.statics[0].only_writes(x.place) if x.kind is Kind.LOOP else x.operation.is_write
                for x in writes[:-1]
            )
        )


def versions(node: Node) -> list[Node]:
    """This array as it is, and as it was before each write to it."""
    found = [node]
    while node.kind is Kind.UPDATE or (node.kind is Kind.LOOP and node.place in node.statics[0].written):
        found.append(node := node.operands[node.place])
    return found


def origin(node: Node) -> Node:
    return versions(node)[-1]


def is_changing(value: Value) -> bool:
    """Whether it is a version of an array that differs between the turns of a loop."""
    x = innermost(value)
    return type(x) is Node and isinstance(x.level, Body) and origin(x) in x.level.changing


def open_bodies() -> Iterator[Body]:
    """Those that are recording, from the innermost."""
    graph: Any = context.graph
    while graph is not None:
        yield from [graph] if isinstance(graph, Body) else []
        graph = graph.parent


def as_count(condition: Value) -> Value:
    return op.cast(condition, COUNT)


def row(position: Value) -> Index:
    return Index((), (position,))


def count_of(number: int, device: Device) -> Value:
    return op.full(number, spec((), COUNT, device))


def repeat(
    turn: Callable[[list[Value]], list[Value]], carries: Sequence[Value], constants: Sequence[Value],
    turns: int | None,
) -> list[Value]:  # fmt: skip
    """Run a loop from Python, on a device's own arrays. Unless it is known, the host reads the limit."""
    device, done = spec_of(carries[0]).device, 0
    while done < (device.download(carries[0]) if turns is None else turns):
        carries = turn([device.full((), COUNT, done), *carries, *constants])
        done += 1
        if done % UNSETTLED_TURNS == 0 and isinstance(device, LazyDevice):
            device.settle(carries)
    return list(carries)
