"""Completes the table and `op` with what is no rule: twins, new arrays, calls, and compositions."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

import devicerules.rules.generated  # noqa: F401  (registers the rules)
from devicerules.core.context import context
from devicerules.core.primitive import (
    NUMBERS,
    Formula,
    Kind,
    Operation,
    Traced,
    Value,
    op,
    spec_of,
    table,
)
from devicerules_gpu import shapes
from devicerules_gpu.devices import device_of_type
from devicerules_gpu.devices.base import SPECIAL, Spec, spec
from devicerules_gpu.dtypes import SINGLE, is_floating, is_half, wide
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Axes, DType, Shape
from devicerules_gpu.sizes.size import Size, estimate
from devicerules_gpu.sizes.spans import span
from devicerules_gpu.updates import POSITION

__all__ = ["EXTENT", "Cleared", "Fill", "Placed", "aligned", "needs_single", "op", "widened"]

for _operation in map(op.rules.__getitem__, SPECIAL):
    _operation.value, _operation.fallback = None, _operation.value


def _twin(name: str, original: Operation) -> Operation:
    twin = Operation(
        name, original.form, original.operands, original.statics,
        pullbacks=original.pullbacks, kind=original.kind, combiner=original.combiner,
    )  # fmt: skip
    twin.original = original
    return twin


# Two updates that reuse their first operand's memory, which the caller must own, and a read that is no view.
op.define(_twin("set_in_place", table.setindex), _twin("add_in_place", table.addindex))
op.define(_twin("getcopy", table.getindex))


# Structured cotangents. A pullback may return one; the tape hands its parts to an accumulator.


class Fill(NamedTuple):
    value: Value


class Placed(NamedTuple):
    value: Value
    at: Index


class Cleared(NamedTuple):
    value: Value
    at: Index


op.fill = lambda value, like: Fill(value)
op.onindex = lambda value, index, like: Placed(value, index)
op.ondiagonal = lambda value, offset, like: Placed(value, Index((("diagonal", offset),)))
op.cleared = Cleared


# New arrays


def _source(name: str, *statics: str) -> Operation:
    def make(*arguments: Value) -> Value:
        *numbers, like = arguments
        if context.graph is not None:
            if name == "full" and type(numbers[0]) is Size:
                return op.broadcast(cast(numbers[0], like.dtype), like.shape)
            return context.graph.source(operation, like, *numbers)
        return getattr(like.device, name)(like.shape, like.dtype, *numbers)

    operation = Operation(name, "constant", (), (*statics, "like"), make, kind=Kind.SOURCE)
    operation.apply = make
    return operation


op.define(_source("full", "number"), _source("empty"), _source("positions"), _source("input"))
EXTENT = _source("extent", "length")
"""A flexible length, as an int64."""


# Operations whose statics are Python's functions


def _called_back(*arguments: Any) -> Sequence[Value]:
    *values, function, likes = arguments
    if context.graph is not None:
        return context.graph.effect(table.callback, values, (function, likes), likes)
    return function(*values)


def _marked(is_start: bool) -> Sequence[Value]:
    if context.tape is not None:
        context.tape.mark_checkpoint(is_start)
    elif context.graph is not None and not context.graph.inlines:
        context.graph.effect(table.checkpoint, (), (is_start,), ())
    return ()


op.define(
    Operation(
        "callback", "constant", ("xs",), ("f", "likes"), _called_back, variadic=True, kind=Kind.OPAQUE
    ),
    Operation("checkpoint", "constant", (), ("is_start",), _marked, kind=Kind.OPAQUE),
    Operation(
        "custom_rule", "general", ("xs",), ("callee",), lambda *xs: xs[-1].run(*xs[:-1]),
        variadic=True, kind=Kind.CONTROL,
    ),
    Operation(
        "loop", "general", ("xs",), ("body",), lambda *xs: xs[-1].repeat(*xs[:-1]),
        variadic=True, kind=Kind.LOOP,
    ),
)  # fmt: skip
op.callback = table.callback.apply = _called_back


# Words that are often nothing at all, and then cost no launch and no record

_apply = {name: operation.apply for name, operation in op.rules.items()}


def dtype_of(x: Value) -> DType:
    return x.dtype if type(x) is np.ndarray else spec_of(x).dtype


def is_complex(x: Value) -> bool:
    return type(x) is complex if type(x) in NUMBERS else dtype_of(x).kind == "c"


def cast(x: Value, dtype: DType) -> Value:
    if type(x) is Size:
        return cast(EXTENT(x, spec((), np.dtype(np.int64), context.device or context.home)), dtype)
    if type(x) in NUMBERS:
        return dtype.type(x).item()
    present = dtype_of(x)
    if present == dtype:
        return x
    if present.kind == "c" and dtype.kind not in "cb":
        return cast(op.real(x), dtype)
    return _apply["cast"](x, dtype)


def where(condition: Value, x: Value, y: Value) -> Value:
    return (x if condition else y) if type(condition) is bool else _apply["where"](condition, x, y)


def _unless_so_shaped(word: str) -> Formula:
    def shaped(x: Value, shape: Shape) -> Value:
        return x if (x.like if isinstance(x, Traced) else x).shape == shape else _apply[word](x, shape)

    return shaped


op.cast, op.where, op.iscomplex = cast, where, is_complex
op.conj = lambda x: _apply["conj"](x) if is_complex(x) else x
op.real = lambda x: _apply["real"](x) if is_complex(x) else x
op.reshape, op.broadcast = _unless_so_shaped("reshape"), _unless_so_shaped("broadcast")


# Compositions that rules need


def count(like: Spec, axes: Axes) -> int:
    return like.size if axes is None else prod([like.shape[axis] for axis in axes])


def adjoint(a: Value) -> Value:
    if type(a) is np.ndarray and is_floating(a.dtype):
        return a.mT
    rank = len(a.shape)
    return op.conj(op.transpose(a, (*range(rank - 2), rank - 1, rank - 2)))


def lastwrites(index: Index, like: Spec) -> Value:
    """Which of the writes to `index` are the last to their element. It costs what the index costs."""
    if not index.arrays or estimate(prod(points := index.points)) <= 1:
        return True
    viewed, at = index.viewed(like.shape), Index((), index.arrays)
    position = op.positions(spec(points, POSITION, like.device)) + 1
    slots = op.empty(spec(viewed[: len(index.arrays)], POSITION, like.device))
    won = op.getindex(op.set_in_place(slots, position, at), at) == position
    return op.reshape(won, points + (1,) * (len(viewed) - len(index.arrays)))


def previous(x: Value, axis: int) -> Value:
    """Each element's predecessor along an axis, and 1 for the first."""
    earlier, later = (
        Index.basic(x.shape, (*[slice(None)] * axis, part)) for part in (slice(-1), slice(1, None))
    )
    return op.setindex(op.full(1, spec_of(x)), op.getindex(x, earlier), later)


op.previous = previous
op.count, op.adjoint, op.lastwrites, op.inverse = count, adjoint, lastwrites, shapes.inverse


# Words for matrices, which are the last two axes


def offsets(a: Value | Spec) -> Value:
    """For each element, the diagonal that it lies on."""
    device = (a if type(a) is Spec else spec_of(a)).device
    *batch, rows, columns = a.shape
    row, column = (
        op.positions(spec((1,) * len(batch) + shape, POSITION, device)) for shape in ((rows, 1), (1, columns))
    )
    return column - row


def _rows(a: Value, *bounds: int) -> Index:
    return Index((("slice", (*map(span, a.shape[:-2]), span(*bounds))),))


def stacked(upper: Value, lower: Value) -> Value:
    split = upper.shape[-2]
    places = (_rows(upper, split), _rows(upper, split, split + lower.shape[-2]))
    return op.concatenate(upper, lower, len(upper.shape) - 2, places)


op.offsets, op.stacked = offsets, stacked
op.upperblock = lambda a: op.getindex(a, _rows(a, a.shape[-2] - a.shape[-1]))
op.lowerblock = lambda a: op.getindex(a, _rows(a, a.shape[-2] - a.shape[-1], a.shape[-2]))
op.columnsums = lambda a: op.sum(a, (len(a.shape) - 2,))
op.entrysum = lambda a: op.sum(a, (len(a.shape) - 2, len(a.shape) - 1))


def aligned(x: Value, rank: int) -> Value:
    """`x` as the primitives take it: a scalar, or of this rank."""
    shape: Shape = () if type(x) in NUMBERS else x.shape
    return op.reshape(x, shapes.padded(shape, rank)) if 0 < len(shape) < rank else x


def needs_single(operation: Operation) -> bool:
    """Whether the rule's formulas have sums or intermediates, which half precision is too narrow for."""
    if operation.form == "linear":
        return operation in (table.mean, table.cumsum)
    return operation not in (table.add, table.subtract, table.multiply, table.negative, table.relu)


def widened(x: Any) -> Any:
    """A formula's argument, in single precision if it was in half."""
    if type(x) is Spec:
        return x.with_dtype(wide(x.dtype))
    is_array = isinstance(x, Traced) or device_of_type(type(x))
    return op.cast(x, SINGLE) if is_array and is_half(spec_of(x).dtype) else x
