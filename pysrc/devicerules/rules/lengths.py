"""Squares of lengths, whose second derivatives are right at zero.

`abs(x) ** 2` and `norm(x) ** 2` are polynomials, but the chain rule sees the kink of the length and gives
their curvature there as 0. So where a second derivative can be taken, a length remembers its polynomial,
through scaling and rearranging, and its square is differentiated as that.
"""

from collections.abc import Callable

import numpy as np

from devicerules.core.context import context
from devicerules.core.graph import Node, has_order
from devicerules.core.primitive import (
    NUMBERS,
    Arguments,
    Batched,
    Differentiated,
    Kind,
    Operation,
    Radical,
    Value,
    innermost,
    spec_of,
    table,
)
from devicerules.rules.vocabulary import op
from devicerules_gpu.dtypes import is_floating


def measured(length: Value, square: Callable[[], Value]) -> Value:
    """`length`, which is the root of `square()`."""
    whole = _unbatched(length)
    if type(whole) is Node and whole.level.order >= 2 and whole.level is context.graph:
        return _marked(length, square())
    if type(whole) is Node:  # a replay will not know the polynomial
        whole.level.inexact_from = min(whole.level.inexact_from, 2)
    elif has_order(whole, 2) and not _is_known_nonzero(innermost(whole)):
        with np.errstate(all="ignore"):
            whole.radical = Radical(1, _unbatched(square()))
        whole.level.follow_lengths()
    return length


def _marked(length: Value, square: Value) -> Value:
    """The same node, but a replay of it is measured again."""
    if type(length) is Batched:
        return Batched(_marked(length.value, square.value), length.level)
    return length.level.new(table.length, (length, square), (), length.like)


op.define(Operation("length", "constant", ("length", "square"), kind=Kind.OPAQUE))
op.length = table.length.apply = lambda length, square: measured(length, lambda: square)


def _unbatched(x: Value) -> Value:
    return _unbatched(x.value) if type(x) is Batched else x


def _is_known_nonzero(x: Value) -> bool:
    return isinstance(x, (np.ndarray, np.generic)) and bool(x.all())


def followed(operation: Operation, arguments: Arguments, result: Value) -> Value:
    """The rule's result, which is mended if it is a length's square, and marked if it is a length."""
    operands = arguments[: len(operation.operands)]
    radicals = [getattr(x, "radical", None) for x in operands]
    if not any(radicals) or not isinstance(result, Differentiated) or not is_floating(result.like.dtype):
        return result
    x, y, first, last = operands[0], operands[-1], radicals[0], radicals[-1]
    with np.errstate(all="ignore"):
        if (
            operation in (table.square, table.abs2, table.multiply)
            and first
            and last
            and first.square is last.square
        ):
            polynomial = first.factor * (last.factor * last.square)
            return op.where((x == 0) & (first.square == 0), polynomial, result)
        if operation in (table.multiply, table.divide) and first and not last:
            result.radical = Radical(operation.apply(first.factor, y), first.square)
        elif operation is table.multiply and last and not first:
            result.radical = Radical(x * last.factor, last.square)
        elif operation is table.negative and first:
            result.radical = Radical(-first.factor, first.square)
        elif (operation.kind in (Kind.VIEW, Kind.GATHER, Kind.COPY) or operation is table.cast) and first:
            result.radical = Radical(*(_alike(operation, part, arguments) for part in first))
    return result


def _alike(operation: Operation, part: Value, arguments: Arguments) -> Value:
    if type(part) in NUMBERS:
        return part
    return operation.apply(op.broadcast(part, spec_of(arguments[0]).shape), *arguments[1:])
