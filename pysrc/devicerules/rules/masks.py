"""Cotangents that remember which elements were selected, by `where`, a maximum or a bound.

A formula may turn an unselected element into NaN, as in 0 * log(0). So the mask travels beside the
value, through every operation that can carry it, and is applied as late as possible.
"""

from collections.abc import Sequence
from math import inf

from devicerules.core.primitive import (
    NUMBERS,
    Arguments,
    Kind,
    Operation,
    Traced,
    Value,
    spec_of,
    table,
)
from devicerules.rules.vocabulary import op
from devicerules_gpu import shapes


class Masked(Traced):
    """`value` where `mask` is true, and exactly zero elsewhere. The mask broadcasts to the value."""

    __slots__ = ("mask", "value")

    def __init__(self, value: Value, mask: Value) -> None:
        self.value, self.mask, self.level, self.like = value, mask, _MASKS, spec_of(value)


def unpacked(x: Value) -> tuple[Value, Value]:
    """The value and the mask, which is None for an ordinary cotangent."""
    return (x.value, x.mask) if type(x) is Masked else (x, None)


def settled(x: Value) -> Value:
    return op.where(x.mask, x.value, 0) if type(x) is Masked else x


def masked(x: Value, condition: Value) -> Value:
    if type(condition) is bool:
        return x if condition else 0
    value, mask = unpacked(x)
    if value.shape != condition.shape and condition.shape:  # a fill, or a reduction's cotangent
        value = op.broadcast(value, shapes.broadcast("a mask", [value.shape, condition.shape]))
    return Masked(value, condition if mask is None else mask & condition)


class _Masks:
    """The deepest level of all. Formulas are linear in the cotangent, which keeps the cases few."""

    depth, open = inf, True

    def apply(self, operation: Operation, arguments: Arguments) -> Value:
        first = arguments[0]
        if operation in (table.add, table.subtract):
            return self._join(operation, arguments, terms=arguments)
        if operation is table.where:
            return self._join(operation, arguments, terms=arguments[1:])
        if operation.kind in (Kind.ELEMENTWISE, Kind.COPY):
            return self._join(operation, arguments, terms=[x for x in arguments if type(x) is Masked])
        if operation.kind in (Kind.VIEW, Kind.GATHER):
            mask, rest = op.broadcast(first.mask, first.shape), arguments[1:]
            return Masked(operation.apply(first.value, *rest), operation.apply(mask, *rest))
        result = operation.apply(*map(settled, arguments))
        if operation in (table.sum, table.mean):
            return Masked(result, op.any(first.mask, arguments[1]) if first.mask.shape else first.mask)
        return result

    def _join(self, operation: Operation, arguments: Arguments, terms: Sequence[Value]) -> Value:
        masks = [unpacked(term)[1] for term in terms if not (type(term) in NUMBERS and term == 0)]
        if all(mask is masks[0] for mask in masks):
            return Masked(operation.apply(*[unpacked(x)[0] for x in arguments]), masks[0])
        result = operation.apply(*map(settled, arguments))
        return result if any(mask is None for mask in masks) else Masked(result, masks[0] | masks[1])


_MASKS = _Masks()
op.masked = masked
