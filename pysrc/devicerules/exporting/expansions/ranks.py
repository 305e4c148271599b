"""For a format that limits the number of axes. Two reshapes in a row become one, so no high rank is left."""

from collections.abc import Callable
from math import prod
from typing import Any

from devicerules.core import inference
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Operation, Value, table
from devicerules.exporting.expansions import Expansion
from devicerules.numpy._operands import joined
from devicerules.rules.vocabulary import op
from devicerules_gpu import shapes
from devicerules_gpu.shapes import Axes, Shape
from devicerules_gpu.sizes.spans import SPANS, counted, span


def low_ranks(most: int) -> Expansion:
    """With more axes than this, an operation goes through one axis at a time, between two reshapes."""

    def expansion(operation: Operation, *arguments: Any) -> Value:
        ranks = [len(x.shape) for x in arguments if type(x) is Node]
        if operation.kind is Kind.VIEW and operation is not table.flip:
            ranks.append(len(inference.result_of(operation, arguments).shape))
        if max(ranks, default=0) <= most:
            return None
        formula = _BY_AXES.get(operation) or _BY_AXES.get(operation.kind)
        return None if formula is None else formula(operation, *arguments)

    return expansion


def _around(x: Value, axis: int, function: Callable[[Value], Value]) -> Value:
    """`function` changes the middle of three axes."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    found = function(op.reshape(x, (prod(before), x.shape[axis], prod(after))))
    return op.reshape(found, (*before, found.shape[1], *after))


def _elementwise(operation: Operation, *arguments: Any) -> Value:
    shape = inference.result_of(operation, arguments).shape
    flat = [
        op.reshape(op.broadcast(x, shape), (prod(shape),)) if type(x) is Node and x.shape else x
        for x in arguments
    ]
    return op.reshape(operation(*flat), shape)


def _broadcast(operation: Operation, x: Value, shape: Shape) -> Value:
    x = op.reshape(x, shapes.padded(x.shape, len(shape)))
    for axis, n in enumerate(shape):
        x = _around(x, axis, lambda y, n=n: op.broadcast(y, (y.shape[0], n, y.shape[2])))  # type: ignore[misc]
    return x


def _transposed(operation: Operation, x: Value, order: tuple[int, ...]) -> Value:
    present = list(range(len(order)))
    for to, axis in enumerate(order):
        if (at := present.index(axis)) != to:
            shape = x.shape
            x = op.reshape(x, (prod(shape[:to]), prod(shape[to:at]), shape[at], prod(shape[at + 1 :])))
            x = op.reshape(
                op.transpose(x, (0, 2, 1, 3)), (*shape[:to], shape[at], *shape[to:at], *shape[at + 1 :])
            )
            present.insert(to, present.pop(at))
    return x


def _sliced(operation: Operation, x: Value, key: tuple[Any, ...]) -> Value:
    shape = inference.result_of(operation, (x, key)).shape
    for axis, item in enumerate([item for item in key if item is not None]):
        part = item if type(item) in SPANS else counted(item, 1)
        if part != span(x.shape[axis]):
            x = _around(x, axis, lambda y, part=part: op.slice(y, (span(y.shape[0]), part)))  # type: ignore[misc]
    return op.reshape(x, shape)


def _reduction(operation: Operation, x: Value, axes: Axes) -> Value:
    if operation is table.mean or axes is None:
        return None if axes is not None else operation(op.reshape(x, (x.like.size,)), None)
    for axis in axes:
        x = _around(x, axis, lambda y: operation(y, (1,)))
    return x


def _concatenated(operation: Operation, *arguments: Any) -> Value:
    *parts, axis, _ = arguments
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    whole = joined([op.reshape(x, (prod(before), x.shape[axis], prod(after))) for x in parts], 1)
    return op.reshape(whole, (*before, whole.shape[1], *after))


def _product(operation: Operation, a: Value, b: Value) -> Value:
    batch = shapes.batch(a.shape, b.shape)
    a, b = (
        op.reshape(op.broadcast(x, (*batch, *x.shape[-2:])), (prod(batch), *x.shape[-2:])) for x in (a, b)
    )
    return op.reshape(op.matmul(a, b), (*batch, a.shape[1], b.shape[2]))


def _cumsum(operation: Operation, x: Value, axis: int) -> Value:
    return _around(x, axis, lambda y: op.cumsum(y, 1))


_BY_AXES: dict[Operation | Kind, Callable[..., Value]] = {
    Kind.ELEMENTWISE: _elementwise,
    Kind.REDUCTION: _reduction,
    table.broadcast: _broadcast,
    table.transpose: _transposed,
    table.slice: _sliced,
    table.concatenate: _concatenated,
    table.matmul: _product,
    table.cumsum: _cumsum,
}
