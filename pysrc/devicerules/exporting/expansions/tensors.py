"""Indexing and reductions for the formats that are graphs of operators, ONNX and Core ML."""

from collections.abc import Callable, Sequence
from math import nan, prod
from typing import Any

import numpy as np

from devicerules.core import inference
from devicerules.core.bodies import COUNT
from devicerules.core.graph import Node
from devicerules.core.primitive import NUMBERS, Kind, Operation, Value, table
from devicerules.exporting.expansions import Expansion
from devicerules.exporting.expansions.scalars import as_nodes, is_constant
from devicerules.numpy._operands import positions_along
from devicerules.rules.convolutions import CONVOLUTIONS
from devicerules.rules.portable import GREATEST, LEAST, SCATTER, TAKE
from devicerules.rules.vocabulary import aligned, op
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.base import spec
from devicerules_gpu.dtypes import SINGLE, is_floating, is_half
from devicerules_gpu.indexing import Index, diagonal_span
from devicerules_gpu.shapes import Axes, DType, Shape
from devicerules_gpu.updates import POSITION
from devicerules_gpu.windows import Window, named


def _rows(arrays: Sequence[Value], lengths: Shape) -> Value:
    """The points as one vector of positions. A point that is out of range on any axis is past the end."""
    row: Value = 0
    is_inside: Value = True
    for array, n in zip(arrays, lengths):
        given = op.cast(array, COUNT)
        position = op.where(given < 0, given + n, given)
        is_within = (position >= 0) & (position < n)
        row, is_inside = (
            (position, is_within) if is_inside is True else (row * n + position, is_inside & is_within)
        )
    return op.reshape(op.where(is_inside, row, prod(lengths[: len(arrays)])), (row.like.size,))


def _as_table(x: Value, axes: int) -> Value:
    return op.reshape(x, (prod(x.shape[:axes]), prod(x.shape[axes:])))


def _gathered(x: Value, index: Index) -> Value:
    viewed = op.getindex(x, Index(index.steps))
    taken = TAKE(_as_table(viewed, len(index.arrays)), _rows(index.arrays, viewed.shape))
    return op.reshape(taken, index.selected(x.shape))


def _leading(index: Index, rank: int) -> int:
    """How many axes the index may look at. It takes the others whole."""
    if index.arrays or [kind for kind, _ in index.steps] != ["slice"]:
        return rank
    return sum(item is not None for item in index.steps[0][1])


def _updated(kind: str, x: Value, value: Value, index: Index) -> Value:
    selected = index.selected(x.shape)
    value = op.broadcast(aligned(as_nodes((value,), (x.like.dtype,))[0], len(selected)), selected)
    if index.steps or not index.arrays:  # the positions go through the same views
        axes = _leading(index, len(x.shape))
        rows = op.getindex(op.positions(spec(x.shape[:axes], COUNT, CPU)), index)
        rows, old = op.reshape(rows, (rows.like.size,)), _as_table(x, axes)
    else:
        rows, old = _rows(index.arrays, x.shape), _as_table(x, len(index.arrays))
    value = op.reshape(value, (*rows.shape, old.shape[1]))
    if kind == "set" and index.arrays and prod(index.points) != 1:  # the last write wins
        turns = op.positions(rows.like.with_shape((*rows.shape, 1)))
        last = SCATTER(op.full(0, turns.like.with_shape((old.shape[0], 1))), turns, rows, "max")
        value = TAKE(value, op.reshape(TAKE(last, rows), rows.shape))
    new = SCATTER(old, value, rows, kind)
    if kind in ("max", "min") and is_floating(x.like.dtype):
        counts = SCATTER(op.cast(old != old, POSITION), op.cast(value != value, POSITION), rows, "add")
        new = op.where(counts > 0, nan, new)
    return op.reshape(new, x.shape)


def _diagonal(x: Value, offset: int) -> Value:
    (row, column, length), rank = diagonal_span(x.shape[-2], x.shape[-1], offset), len(x.shape)
    along = positions_along((length,), 0, CPU)
    index = Index((("transpose", (rank - 2, rank - 1, *range(rank - 2))),), (along + row, along + column))
    return op.transpose(op.getindex(x, index), (*range(1, rank - 1), 0))


def indexing(operation: Operation, *arguments: Any) -> Value:
    if operation.kind is Kind.GATHER and arguments[1].arrays:
        return _gathered(*arguments)
    if operation.kind is Kind.UPDATE:
        return (
            _updated(operation.combiner, *arguments[:3])
            if prod(arguments[2].selected(arguments[0].shape))
            else arguments[0]
        )
    if operation is table.positions and len((like := arguments[0]).shape) != 1:
        return op.reshape(op.positions(like.with_shape((like.size,))), like.shape)
    return _diagonal(*arguments) if operation is table.diagonal else None


def reductions(operation: Operation, *arguments: Any) -> Value:
    if operation.kind is not Kind.REDUCTION or operation in (table.mean, GREATEST, LEAST):
        return None
    x, axes = arguments
    return _reduced(operation, x, axes) if x.like.size and op.count(x.like, axes) != 1 else None


def _reduced(operation: Operation, x: Value, axes: Axes) -> Value:
    if axes is None:
        return op.reshape(operation(x, tuple(range(len(x.shape)))), ())
    if x.like.dtype == bool:  # by a count, which is right for no elements too
        is_any = operation.combiner in ("max", "add")
        count = op.sum(op.cast(x if is_any else op.logical_not(x), POSITION), axes)
        return count > 0 if is_any else count == 0
    if operation.combiner not in ("max", "min"):
        return None
    if is_half(x.like.dtype):
        return op.cast(operation(op.cast(x, SINGLE), axes), x.like.dtype)
    found = (GREATEST if operation.combiner == "max" else LEAST)(x, axes)
    return op.where(op.any(x != x, axes), nan, found) if is_floating(x.like.dtype) else found


def padding_after(window: Window) -> int | None:
    """The least that is enough at all sizes."""
    after: Any = window.after
    if type(after) is int:
        return max(after, 0)
    tries = range(window.before + window.taps * window.dilation + 1)
    return next((n for n in tries if after.dimensions.proves((n - after).polynomial)), None)


def convolutions(operation: Operation, *arguments: Any) -> Value:
    """The formats have only the plain one, in float32, with fixed filters along up to three axes."""
    if operation not in CONVOLUTIONS:
        return None
    a, b, windows = arguments
    if operation is table.convolve and len(a.shape) == len(windows) + 2 <= 5 and a.like.size:
        is_fixed = type(b.like.size) is int and b.like.size and a.like.dtype == b.like.dtype == SINGLE
        if is_fixed and all(w.before >= 0 and padding_after(w) is not None for w in named(windows)):
            return None
    assert operation.fallback
    return operation.fallback(*arguments)


def in_other_dtypes(computing: Callable[[Operation, DType], DType]) -> Expansion:
    """`computing` gives the dtype that a format computes an operation in, for operands of a dtype."""

    def expansion(operation: Operation, *arguments: Any) -> Value:
        if operation.kind in (Kind.SOURCE, Kind.COPY) or operation is table.cast or operation.parts:
            return None
        count = operation.arity(arguments)
        if operation.kind is Kind.ELEMENTWISE:
            dtypes = list(inference.signature(operation, arguments[:count])[:-1])
        else:
            dtypes = [x.like.dtype for x in arguments[:count] if type(x) is Node]
            dtypes = [np.result_type(*dtypes)] * 2 if operation is table.matmul else dtypes
        start, stop = int(operation is table.where), count - (operation in (TAKE, SCATTER))
        wanted = [computing(operation, x) if start <= k < stop else x for k, x in enumerate(dtypes)]
        are_converted = all(type(x) in NUMBERS or x.like.dtype == k for x, k in zip(arguments, dtypes))
        if (wanted == dtypes and are_converted) or all(map(is_constant, arguments[:count])):
            return None
        given = [op.cast(x, dtype) for x, dtype in zip(as_nodes(arguments, tuple(dtypes)), wanted)]
        return op.cast(operation(*given, *arguments[count:]), inference.result_of(operation, arguments).dtype)

    return expansion
