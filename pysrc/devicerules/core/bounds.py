"""What is known of an integer in a loop's body, from the counters around it."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from devicerules.core.bodies import COUNT, Body
from devicerules.core.graph import Node
from devicerules.core.primitive import Operation, Value, innermost, table

Span = tuple[float, float]
"""The least and the greatest that it can be."""

_MOST_STEPS = 32


class Linear(NamedTuple):
    """A number, plus multiples of integers that are no such sums themselves."""

    number: int
    terms: frozenset[tuple[Node, int]] = frozenset()

    def plus(self, other: "Linear", times: int = 1) -> "Linear":
        factors = dict(self.terms)
        for x, factor in other.terms:
            factors[x] = factors.get(x, 0) + times * factor
        return Linear(self.number + times * other.number, frozenset(x for x in factors.items() if x[1]))

    def span(self) -> Span:
        ends = [sorted(factor * end for end in _span(x)) for x, factor in self.terms]
        return self.number + sum(low for low, _ in ends), self.number + sum(high for _, high in ends)


def linear(x: Value, steps: int = _MOST_STEPS) -> Linear:
    """`x` is a Python integer, or a traced one. Two that are alike here are equal."""
    if type(x) is int:
        return Linear(x)
    node = innermost(x)
    if type(node) is not Node:
        return Linear(0, frozenset({(x, 1)}))
    body, operation = node.level, node.operation
    if operation is table.full:
        return Linear(int(node.statics[0]))
    if isinstance(body, Body) and type(innermost(outer := body.constants.get(node))) is Node:
        return linear(outer, steps)
    is_plain = steps and node.like.dtype == COUNT and node not in getattr(body, "spans", ())
    if is_plain and operation in (table.add, table.subtract, table.multiply, table.negative):
        first, last = (linear(node.operands[k], steps // 2) for k in (0, -1))
        if operation is table.negative:
            return Linear(0).plus(first, -1)
        if operation is not table.multiply:
            return first.plus(last, 1 if operation is table.add else -1)
        if not first.terms or not last.terms:
            return Linear(0).plus(*((first, last.number) if first.terms else (last, first.number)))
    return Linear(0, frozenset({(node, 1)}))


def _span(x: Value) -> Span:
    if type(x) is not Node:
        return -inf, inf
    if isinstance(x.level, Body) and x in x.level.spans:
        return x.level.spans[x]
    if x.operation in _EXTREMES and x.like.dtype == COUNT:
        low, high = map(_EXTREMES[x.operation], *[linear(y).span() for y in x.operands])
        return low, high
    return -inf, inf


_EXTREMES: dict[Operation, Callable[[float, float], float]] = {table.minimum: min, table.maximum: max}
