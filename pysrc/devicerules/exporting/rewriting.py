"""Records a model again, in the operations that a format has."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.compiler.splitting import JOIN, Splitter
from devicerules.core import inference
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Operation, Statics, Value, table
from devicerules.exporting.expansions import Expansion, fourier, imaginary, loops
from devicerules.exporting.graphs import Flexible, within
from devicerules.exporting.model import Model, Port, all_nodes, inexpressible
from devicerules.numpy._operands import joined
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.indexing import Index, Step

_OF_COMPLEX = (fourier.fourier, imaginary.functions, loops.recurrences_and_systems)
_PUBLIC = {
    "callback": "host_callback",
    "assignment": "linear_sum_assignment",
    "adjugate": "the gradient of det",
    "adjugate_slope": "the second derivative of det",
    **dict.fromkeys(["eigvecsh", "eigvecsh_upper", "eigh_upper"], "eigh"),
    **dict.fromkeys(["svdvecs", "svdvecs_adjoint", "svd_adjoint", "svdbasis"], "svd"),
    "eigvecs": "eig",
    "greatest": "max",
    "least": "min",
}


@dataclasses.dataclass(frozen=True)
class Dialect:
    name: str
    expansions: Sequence[Expansion]
    has: Callable[[Node], bool]
    """Whether the format has this node, which no expansion wanted."""
    left_alone: frozenset[Operation] = Flexible.left_alone


def rewritten(model: Model, dialect: Dialect) -> Model:
    """A complex input or output gains a last axis, for its two parts."""
    with within(model.dimensions):
        if any(x.like.dtype.kind == "c" for x in all_nodes(model.nodes)):  # the next pass splits them up
            model = _once(model, dataclasses.replace(dialect, expansions=_OF_COMPLEX))
        model = _once(model, dialect)
    for node in all_nodes(model.nodes):
        is_complex = any(x.like.dtype.kind == "c" for x in (node, *node.parents))
        if node.operation is not JOIN and (is_complex or not dialect.has(node)):
            name = _PUBLIC.get(node.operation.name, node.operation.name)
            of = " of complex numbers" * (is_complex and node.kind in (Kind.ELEMENTWISE, Kind.REDUCTION))
            raise inexpressible(dialect.name, name + of, node.line)
    return model


def _once(model: Model, dialect: Dialect) -> Model:
    graph = _Rewriter(dialect)
    with graph.recording():
        inputs = [port._replace(node=graph.entered(port.node)) for port in model.inputs]
        weights = {graph.entered(node): _as_reals(x) for node, x in model.weights.items()}
    results = graph.replayed(model.nodes, lambda: [graph.left(port.node) for port in model.outputs])
    nodes = graph.needed_for(results)
    graph.close()
    needed = set(nodes)
    outputs = [Port(port.name, node) for port, node in zip(model.outputs, results)]
    return Model(nodes, inputs, outputs, {k: x for k, x in weights.items() if k in needed}, model.dimensions)


def _as_reals(x: np.ndarray) -> np.ndarray:
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def _on_host(like: Spec) -> Spec:
    return spec(like.shape, like.dtype, CPU)


class _Rewriter(Flexible, Splitter):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__(CPU)
        self._dialect, self.left_alone = dialect, dialect.left_alone

    def inner(self) -> "_Rewriter":
        return _Rewriter(self._dialect)

    def entered(self, old: Node) -> Node:
        if old.like.dtype.kind != "c":
            self.values[old] = new = self.input(old.like)
            return new
        new = self.input(spec((*old.shape, 2), np.finfo(old.like.dtype).dtype, CPU))
        self.gather_up([old], [op.getindex(new, Index.basic(new.shape, (..., k))) for k in (0, 1)])
        return new

    def left(self, old: Node) -> Node:
        if old.like.dtype.kind != "c":
            return self.whole(old)
        return joined([op.reshape(part, (*old.shape, 1)) for part in self.parts(old)], len(old.shape))

    def input(self, like: Spec) -> Node:
        return super().input(_on_host(like))

    def source(self, operation: Operation, like: Spec, *statics: object) -> Node:
        found = self._expanded(operation, (*statics, _on_host(like)))
        return super().source(operation, _on_host(like), *statics) if found is None else found

    def view(self, x: Node, step: Step) -> Node:
        found = self._expanded(op.rules[step[0]], (x, step[1]))
        return super().view(x, step) if found is None else found

    def primitive(self, operation: Operation, operands: tuple[Value, ...], statics: Statics) -> Value:
        is_ready = operation.kind is not Kind.VIEW and not self.has_sizes(operands)
        arguments = operation.with_whole_index((*operands, *statics))
        found = self._expanded(operation.original, arguments) if is_ready else None
        return super().primitive(operation, operands, statics) if found is None else found

    def _expanded(self, operation: Operation, arguments: Sequence[Any]) -> Value:
        for expansion in (_without_empties, *self._dialect.expansions):
            if (found := expansion(operation, *arguments)) is not None:
                return found
        return None


def _without_empties(operation: Operation, *arguments: Any) -> Value:
    """Runtimes have faults with arrays that have no elements, and Core ML has no such arrays."""
    nodes = [x for x in arguments if type(x) is Node]
    if operation.parts or all(x.like.size for x in nodes) or operation.kind is Kind.REDUCTION:
        return None
    if not (like := inference.result_of(operation, arguments)).size or operation is table.matmul:
        return op.full(0, like)
    if operation is table.concatenate:
        return joined([x for x in nodes if x.like.size], arguments[-2])
    return arguments[0] if operation.kind is Kind.UPDATE else None


def is_structure(node: Node) -> bool:
    """Whether every format has it."""
    return node.kind in (Kind.SOURCE, Kind.VIEW, Kind.LOOP) or node.operation is table.concatenate
