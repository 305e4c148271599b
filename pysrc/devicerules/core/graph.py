"""A record of operations, unchanged, which can be replayed on the values of any level."""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from devicerules.core import inference, origins
from devicerules.core.advice import suggestion
from devicerules.core.context import context, enclosed
from devicerules.core.primitive import (
    NUMBERS,
    Arguments,
    Callee,
    Differentiated,
    Kind,
    Operation,
    Statics,
    Traced,
    Value,
    Wrapper,
    ended,
    mixed_devices,
    next_depth,
    spec_of,
    table,
)
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.errors import Line, TracerError, users_line


class Node(Traced):
    """An operation on earlier nodes and numbers, and its result. Of several results it is the first."""

    __slots__ = ("kind", "line", "operands", "operation", "origin", "position", "results", "statics")
    level: "Graph"

    def __init__(
        self, graph: "Graph", operation: Operation, operands: tuple[Value, ...], statics: Statics, like: Spec
    ) -> None:
        self.level, self.operation, self.operands, self.statics = graph, operation, operands, statics
        self.kind, self.like, self.position = operation.kind, like, len(graph.nodes)
        self.results: tuple[Node, ...] | None = None
        """All of them, unless the operation has just one."""
        self.line: Line | None = None
        """For its error, if it can raise one."""
        self.origin = origins.origin() if context.attributing else None

    @property
    def parents(self) -> list["Node"]:
        return [x for x in self.operands if type(x) is Node]

    @property
    def place(self) -> int:
        """Among its operation's results."""
        return self.position - self.results[0].position if self.results else 0

    def redone(self, operands: Sequence[Value]) -> Value:
        """Its operation on other operands."""
        like = (self.like,) if self.kind is Kind.SOURCE else ()
        if self.origin and context.attributing:
            with origins.attributing(self.origin):
                return self.operation.apply(*operands, *self.statics, *like)
        return self.operation.apply(*operands, *self.statics, *like)


class Graph:
    """It is deeper than the running levels, so any value of theirs that it meets becomes an input."""

    name = "a compiled function"

    def __init__(self, device: Device, inlines: bool = False) -> None:
        self.device, self.open, self.parent = device, True, context.graph
        self.depth: float = next_depth()
        self.inlines = inlines
        """Whether nothing will differentiate it, so that a formula may stand for its operation."""
        self.nodes: list[Node] = []
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []
        self.captured: list[Value] = []
        """The values behind the inputs that follow the arguments."""
        self.constants: dict[Node, Value] = {}
        """The same, by their inputs."""
        self.known: dict[Node, Value | None] = {}
        """See `core/folding.py`."""
        self.unrolled: dict[Line, str] = {}
        """The loops of the user's that are traced turn by turn, and why."""
        self.effects: list[Node] = []
        self.order = 0
        """How many derivatives will be taken of a replay, if that is known."""
        self.inexact_from = sys.maxsize
        """The lowest order of derivative for which some function would have recorded other operations."""
        self.wanted_data = False
        """Whether any function went another way for want of its operands' data."""
        self._captures: dict[int, Node] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        before, context.graph = context.graph, self
        try:
            yield
        finally:
            context.graph = before

    def close(self) -> None:
        self.open, self._captures, self.parent, self.constants, self.known = False, {}, None, {}, {}

    # Leaves

    def input(self, like: Spec) -> Node:
        self.inputs.append(self.new(table.input, (), (), like))
        return self.inputs[-1]

    def constant(self, value: Value) -> Node:
        """A value that only the graph refers to."""
        if (like := spec_of(value)).device is not self.device:
            raise mixed_devices("compile", [self.device, like.device])
        self.captured.append(value)
        self.constants[node := self.input(like)] = value
        return node

    def capture(self, value: Value) -> Node:
        """A value from outside, such as an array of the user's."""
        if isinstance(value, Traced) and value.level is value:  # see `core/rivals.py`
            value.level.apply(table.input, ())
        if isinstance(value, np.generic):
            return self.source(
                table.full, spec((), self.device.nearest(value.dtype), self.device), value.item()
            )
        if self.parent and not isinstance(value, Traced):
            value = self.parent.capture(value)
        if id(value) not in self._captures:
            self._captures[id(value)] = self.constant(value)
        return self._captures[id(value)]

    def borrow(self, array: Value) -> None:
        """Note that an array of the user's is to be captured, if it is ever read."""
        if self.parent:
            self.parent.borrow(array)

    def is_users(self, node: Node) -> bool:
        """Whether this input is an array that may be another at the next call."""
        return id(self.constants[node]) in self._captures

    def depend_on(self, array: Value) -> None:
        """Note that the graph holds only for the present elements of a captured array."""
        self.wanted_data = True

    def source(self, operation: Operation, like: Spec, *statics: object) -> Node:
        return self.new(operation, (), statics, like)

    def lifted(self, x: Value) -> Value:
        if type(x) is Node and not x.level.open:
            if self.parent is None:
                raise ended(x.level.name)
            x = self.parent.lifted(x)  # a loop that goes back knows the values of the one that went forward
        return x if type(x) in NUMBERS or (type(x) is Node and x.level is self) else self.capture(x)

    # Operations

    def apply(self, operation: Operation, arguments: Arguments) -> Value:
        if context.enclosing > self.depth:
            return enclosed(operation, arguments)
        arity = operation.arity(arguments)
        operands, statics = tuple(map(self.lifted, arguments[:arity])), tuple(arguments[arity:])
        if operation.kind is Kind.LOOP:
            return self.loop(operands, *statics)
        if (formula := operation.value) is None:
            return self.primitive(operation, operands, statics)
        if self.inlines:
            return formula(*operands, *statics)
        if operation.kind is Kind.CONTROL:
            return self._call(operation, operands, *statics)
        body = traced(lambda *values: [formula(*values, *statics)], operands, self.device, inlines=True)
        return self.new(operation, operands, statics, body.outputs[0].like)

    def primitive(self, operation: Operation, operands: tuple[Value, ...], statics: Statics) -> Value:
        """Record an operation that devices implement."""
        arguments = (*operands, *statics)
        if not operation.parts:
            return self.new(operation, operands, statics, inference.result_of(operation, arguments))
        likes = [inference.result_of(part, arguments) for part in operation.parts]
        return self.several(operation, operands, statics, likes).results

    def effect(
        self, operation: Operation, operands: Sequence[Value], statics: Statics, likes: Sequence[Spec]
    ) -> Sequence[Node]:
        """Record an operation that must run even if nothing needs its results."""
        node = self.several(operation, tuple(map(self.lifted, operands)), statics, likes)
        node.line = users_line()
        self.effects.append(node)
        return node.results or ()

    def loop(self, operands: tuple[Value, ...], body: Any) -> Sequence[Node]:
        return self.several(table.loop, operands, (body,), [x.like for x in body.outputs]).results or ()

    def _call(self, operation: Operation, operands: tuple[Value, ...], callee: Callee) -> Sequence[Node]:
        """The callee becomes a graph within this one, and what it captures becomes operands."""
        body = traced(callee.run, operands, self.device)
        operands += tuple(map(self.lifted, body.captured))
        statics = (callee._replace(run=body.run),)
        likes = [x.like for x in body.outputs]
        if body.effects:
            return self.effect(operation, operands, statics, likes)
        return self.several(operation, operands, statics, likes).results or ()

    def new(self, operation: Operation, operands: tuple[Value, ...], statics: Statics, like: Spec) -> Node:
        self.nodes.append(Node(self, operation, operands, statics, like))
        return self.nodes[-1]

    def several(
        self, operation: Operation, operands: tuple[Value, ...], statics: Statics, likes: Sequence[Spec]
    ) -> Node:
        nothing = spec((0,), np.dtype(bool), self.device)
        nodes = tuple([self.new(operation, operands, statics, like) for like in likes or [nothing]])
        for node in nodes:
            node.results = nodes[: len(likes)]
        return nodes[0]

    def forget_duplicates(self) -> None:
        """What is recorded from now on is computed again, even if it has been before."""

    def unknown(self, use: str, node: Node) -> TracerError:
        if not self.open:
            return ended(self.name)
        return TracerError(
            f"{use} needs the data of an array ({node.like}), which is not known under compile.",
            f"{suggestion()}Branch with dr.cond or xp.where, and index a plain array with "
            "xp.asarray(plain)[i]. Floats are run-time values too; "
            "pass a bool, an int or a string to compile one version for each value.",
        )

    # Once it is complete

    def needed_for(self, outputs: Sequence[Node]) -> list[Node]:
        """One node for each operation that these depend on, in order."""
        return needed_among(self.nodes, (*outputs, *self.effects))

    def replay(self, *arguments: Value) -> list[Value]:
        """Apply its operations to these values, at whatever levels they have."""
        return self.run(*arguments, *self.captured)

    def run(self, *inputs: Value) -> list[Value]:
        if any(has_order(x, self.inexact_from) for x in inputs if self.inexact_from < sys.maxsize):
            raise TracerError(
                f"This function was recorded for derivatives below order {self.inexact_from}.",
                "Record it inside the transforms that differentiate it.",
            )
        values = dict(zip([x.position for x in self.inputs], inputs))
        for node in self.needed_for(self.outputs):
            if node.operation is not table.input:
                result = node.redone([values[x.position] if type(x) is Node else x for x in node.operands])
                made = [(node, result)] if node.results is None else zip(node.results, result)
                values.update([(x.position, value) for x, value in made])
        return [values[x.position] for x in self.outputs]


def needed_among(nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    needed = {_first(node).position for node in outputs}
    for node in reversed(nodes):
        if node.position in needed:
            needed.update(
                [x.results[0].position if x.results else x.position for x in node.operands if type(x) is Node]
            )
    return [node for node in nodes if node.position in needed]


def _first(node: Node) -> Node:
    return node.results[0] if node.results else node


def key_of(operation: Operation, operands: Sequence[Value], statics: Statics) -> Hashable:
    """Two nodes of one spec that have the same one have the same value."""
    exact = repr(statics) if operation is table.full else statics  # 0.0 == -0.0
    return operation, exact, *[x.position if type(x) is Node else repr(x) for x in operands]


def nesting(x: Value) -> int:
    """The highest order of derivative that the running transforms can take of `x`."""
    if isinstance(x, Wrapper):
        return isinstance(x, Differentiated) + nesting(x.value)
    return x.level.order if type(x) is Node else 0


def has_order(x: Value, order: int) -> bool:
    """Whether they can take one of this order. If not, no replay of the graph that `x` lies in may either."""
    while isinstance(x, Wrapper):
        x, order = x.value, order - isinstance(x, Differentiated)
    if type(x) is not Node:
        return order <= 0
    if x.level.order < order:
        x.level.inexact_from = min(x.level.inexact_from, order)
    return x.level.order >= order


def note_want_of_data() -> None:
    """For a function that looks at its operands' data where it can, and does without under a graph."""
    if context.graph is not None:
        context.graph.wanted_data = True


def traced(
    function: Callable[..., Sequence[Value]],
    arguments: Sequence[Value],
    device: Device,
    inlines: bool = False,
) -> Graph:
    """The graph of a function of values, for arguments like these. Numbers among them stay as they are."""
    graph = Graph(device, inlines)
    inputs = [x if type(x) in NUMBERS else graph.input(spec_of(x)) for x in arguments]
    try:
        with graph.recording():
            graph.outputs = list(map(graph.lifted, function(*inputs)))
    finally:
        graph.close()
    return graph
