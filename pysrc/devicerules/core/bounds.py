"""What is known of an integer in a loop's body, from the counters around it."""

from math import inf
from typing import NamedTuple

from devicerules.core.bodies import COUNT, Body
from devicerules.core.graph import Node
from devicerules.core.primitive import Value, innermost, table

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
        return -Linear(0).plus(self, -1).greatest(), self.greatest()

    def greatest(self, steps: int = _MOST_STEPS) -> float:
        """The latest term gives way to its bound, which may have earlier terms, as in `range(i, n)`."""
        if not self.terms:
            return self.number
        if not steps or not all(type(x) is Node for x, _ in self.terms):
            return inf
        x, factor = term = max(self.terms, key=lambda term: (term[0].level.depth, term[0].position))
        rest = self._replace(terms=self.terms - {term})
        if isinstance(x.level, Body) and x in x.level.ranges:
            start, stop = x.level.ranges[x]
            if factor < 0:
                return rest.plus(linear(start), factor).greatest(steps - 1)
            return inf if stop is None else rest.plus(linear(stop), factor).greatest(steps - 1) - factor
        if x.operation in (table.minimum, table.maximum) and x.like.dtype == COUNT:
            options = [rest.plus(linear(y), factor).greatest(steps // 2) for y in x.operands]
            return min(options) if (x.operation is table.minimum) == (factor > 0) else max(options)
        return inf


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
    if isinstance(body, Body) and node in body.unchecked:
        return linear(body.unchecked[node], steps)
    is_plain = steps and node.like.dtype == COUNT and node not in getattr(body, "ranges", ())
    if is_plain and operation in (table.add, table.subtract, table.multiply, table.negative):
        first, last = (linear(node.operands[k], steps // 2) for k in (0, -1))
        if operation is table.negative:
            return Linear(0).plus(first, -1)
        if operation is not table.multiply:
            return first.plus(last, 1 if operation is table.add else -1)
        if not first.terms or not last.terms:
            return Linear(0).plus(*((first, last.number) if first.terms else (last, first.number)))
    return Linear(0, frozenset({(node, 1)}))
