"""Kernels know no complex numbers, so a graph is recorded again with two real nodes for each complex one.

What has no formula here, such as a factorisation, gets its operands whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from devicerules.compiler.simplifying import Simplified, Simplifier, signature
from devicerules.core import scope
from devicerules.core.graph import Graph, Node
from devicerules.core.primitive import Kind, Operation, Value, table
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec

Parts = tuple[Value, Value]


def _joined(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    whole = np.empty(np.shape(real), np.result_type(real, np.complex64))
    whole.real, whole.imag = real, imaginary
    return whole


JOIN = Operation("complex", "constant", ("real", "imaginary"), (), _joined, kind=Kind.OPAQUE)


@dataclass
class Complex:
    """Each form is made when it is first asked for."""

    whole: Value = None
    parts: Parts | None = None


def is_needed(nodes: Sequence[Node]) -> bool:
    return any(
        is_needed(x.statics[0].nodes) if x.kind is Kind.LOOP else _is_complex(x) and _formula(x)
        for x in nodes
    )


def split(
    nodes: list[Node], inputs: list[Node], outputs: list[Node], device: Device
) -> tuple[list[Node], list[Node], list[Node]]:
    graph = Splitter(device)
    given = [graph.input(x.like) for x in inputs]
    graph.values |= {x: Complex(new) if _is_complex(x) else new for x, new in zip(inputs, given)}
    results = graph.replayed(nodes, lambda: list(map(graph.whole, outputs)))
    needed = graph.needed_for(results)
    graph.close()
    return needed, given, results


def _is_complex(x: Value) -> bool:
    return x.like.dtype.kind == "c" if type(x) is Node else type(x) is complex


def _of_parts(like: Spec) -> Spec:
    return like.with_dtype(np.finfo(like.dtype).dtype)


class Splitter(Simplifier):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.values: dict[Node, Any] = {}

    def inner(self) -> "Splitter":
        return Splitter(self.device)

    def replayed(self, nodes: list[Node], results: Callable[[], list[Node]]) -> list[Node]:
        def run() -> list[Node]:
            for node in nodes:
                if node.operation is not table.input and node not in self.values:
                    start = len(self.nodes)
                    self._visit(node)
                    for new in self.nodes[start:]:
                        new.line, new.origin = node.line, node.origin
            return results()

        with self.recording():
            return scope.call(run, (), {}, self.device)

    def whole(self, x: Value) -> Value:
        if type(x) is not Node or type(value := self.values[x]) is not Complex:
            return self.values[x] if type(x) is Node else x
        if value.whole is None:
            value.whole = self.new(JOIN, value.parts or (), (), x.like)
        return value.whole

    def parts(self, x: Value) -> Parts:
        """The second is None for what is real."""
        if not _is_complex(x):
            return self.whole(x), None
        if type(x) is complex:
            return x.real, x.imag
        if (value := self.values[x]).parts is None:
            value.parts = op.real(value.whole), op.imag(value.whole)
        return value.parts

    def _spread(self, nodes: Sequence[Node]) -> list[Node]:
        return [part for x in nodes for part in self.parts(x) if part is not None]

    def gather_up(self, nodes: Sequence[Node], spread: Sequence[Node]) -> None:
        rest = iter(spread)
        for x in nodes:
            self.values[x] = Complex(None, (next(rest), next(rest))) if _is_complex(x) else next(rest)

    def _visit(self, node: Node) -> None:
        if node.kind is Kind.LOOP:
            self._loop(node, *node.statics)
        elif any(map(_is_complex, (node, *node.operands))) and (formula := _formula(node)):
            found = formula(node, *map(self.parts, node.operands))
            if not _is_complex(node):
                self.values[node] = op.broadcast(found, node.shape)
                return
            like = _of_parts(node.like)
            first, second = (x if type(x) is Node else op.full(x or 0, like) for x in found)
            self.gather_up(
                [node], [op.broadcast(op.cast(x, like.dtype), like.shape) for x in (first, second)]
            )
        else:
            self._copy(node, tuple(map(self.whole, node.operands)))

    def _copy(self, node: Node, operands: tuple[Value, ...]) -> None:
        olds = [node] if node.results is None else node.results
        if node.kind is Kind.OPAQUE:
            news = self.effect(node.operation, operands, node.statics, [x.like for x in olds])
        elif node.results is not None:
            news = self.primitive(node.operation, operands, node.statics)
        else:
            news = [node.redone(operands)]
        self.values |= {old: Complex(new) if _is_complex(old) else new for old, new in zip(olds, news)}

    def _loop(self, node: Node, body: Simplified) -> None:
        turn = self.inner()
        turn.reads_past_writes = False
        likes = [
            like for x in body.inputs for like in ([_of_parts(x.like)] * 2 if _is_complex(x) else [x.like])
        ]
        turn.gather_up(body.inputs, inputs := list(map(turn.input, likes)))
        outputs = turn.replayed(body.nodes, lambda: turn._spread(body.outputs))
        nodes = turn.needed_for(outputs)
        turn.close()
        new = Simplified(nodes, inputs, outputs, body.turns, body.most, signature(nodes, inputs, outputs))
        self.gather_up(node.results or (), Graph.loop(self, tuple(self._spread(node.operands)), new))


# Formulas. Each takes the node, and the parts of its operands.


def _each_part(node: Node, *operands: Parts) -> Parts:
    """For what is linear in its data, and whose other operands are conditions or indices."""
    start = node.operation is table.where
    count = len(operands) if start or node.kind in (Kind.ELEMENTWISE, Kind.ALONG_AXIS) else 1
    data = range(start, count + (node.kind is Kind.UPDATE))

    def part(k: int) -> Value:
        given = [x[k if j in data else 0] for j, x in enumerate(operands)]
        given = [0.0 if x is None else x for x in given]
        if not any(type(x) is Node for x in given[start:]):
            given[-1] = op.full(given[-1], _of_parts(node.like).scalar)
        return node.redone(given)

    return part(0), part(1)


def _bilinear(times: Callable[[Value, Value], Value]) -> Callable[..., Parts]:
    def product(node: Node, x: Parts, y: Parts) -> Parts:
        (a, b), (c, d) = x, y
        if b is None or d is None:
            return times(a, c), times(a, d) if b is None else times(b, c)
        return times(a, c) - times(b, d), times(a, d) + times(b, c)

    return product


def _quotient(node: Node, x: Parts, y: Parts) -> Parts:
    """By Smith's method, as in NumPy."""
    a, b, c, d = (z if type(z) is Node else op.full(z or 0, _of_parts(node.like).scalar) for z in (*x, *y))
    is_wide, is_zero = op.abs(c) >= op.abs(d), (c == 0) & (d == 0)
    large, small = op.where(is_wide, c, d), op.where(is_wide, d, c)
    ratio = op.where(is_zero, 0.0, small / large)
    scale = 1 / op.where(is_zero, 0.0, large + small * ratio)
    real, imaginary = (
        op.where(is_wide, a + b * ratio, a * ratio + b),
        op.where(is_wide, b - a * ratio, b * ratio - a),
    )
    return real * scale, imaginary * scale


def _exponential(node: Node, x: Parts) -> Parts:
    size = op.exp(x[0])
    is_zero = size == 0  # whatever the angle
    real = op.where(is_zero, 0.0, size * op.cos(x[1]))
    return real, op.where(x[1] == 0, x[1], op.where(is_zero, 0.0, size * op.sin(x[1])))


def _converted(node: Node, x: Parts) -> Any:
    return x if _is_complex(node) else (x[0] != 0) | (x[1] != 0)


def _are_equal(node: Node, x: Parts, y: Parts) -> Value:
    first, second = (0.0 if z is None else z for z in (x[1], y[1]))
    same = (x[0] == y[0]) & (first == second)
    return same if node.operation is table.equal else op.logical_not(same)


_LINEAR = "add subtract negative where sum concatenate getindex setindex addindex".split()
_FORMULAS: dict[Operation | Kind, Callable[..., Any]] = {
    **dict.fromkeys([Kind.VIEW, *map(op.rules.__getitem__, _LINEAR)], _each_part),
    table.multiply: _bilinear(lambda x, y: x * y),
    table.matmul: _bilinear(op.matmul),
    table.square: lambda node, x: _bilinear(op.multiply)(node, x, x),
    table.divide: _quotient,
    table.exp: _exponential,
    table.abs: lambda node, x: op.hypot(*x),
    table.conj: lambda node, x: (x[0], -x[1]),
    table.real: lambda node, x: x[0],
    table.imag: lambda node, x: x[1],
    table.cast: _converted,
    table.equal: _are_equal,
    table.not_equal: _are_equal,
    JOIN: lambda node, real, imaginary: (real[0], imaginary[0]),
    table.full: lambda node: (node.statics[0].real, node.statics[0].imag),
    table.empty: lambda node: (op.empty(_of_parts(node.like)), op.empty(_of_parts(node.like))),
}


def _formula(node: Node) -> Callable[..., Any] | None:
    return _FORMULAS.get(node.operation) or _FORMULAS.get(node.kind)
