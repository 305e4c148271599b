"""The level of `vmap`: a value stands for one example, and holds all of them along a new first axis.

How an operation is batched follows from its kind.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from devicerules.autodiff.loops.batched import batched
from devicerules.autodiff.through_batch import MappedCall
from devicerules.core.context import context, enclosed
from devicerules.core.primitive import (
    NUMBERS,
    Arguments,
    Batched,
    Kind,
    Operation,
    Statics,
    Value,
    ended,
    next_depth,
    spec_of,
    table,
)
from devicerules.rules.vocabulary import aligned, op
from devicerules_gpu import shapes
from devicerules_gpu.devices.base import spec
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.indexing import Index, Step, shape_after
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.spans import span
from devicerules_gpu.updates import POSITION

_SOLVES = (table.solve, table.solve_lower, table.solve_upper)


class Batch:
    def __init__(self, size: int) -> None:
        self.size, self.open = size, False
        self.depth: float = 0
        self.sources: dict[Batched, tuple[Value, Value]] = {}
        """For a value that is a choice among an array's examples: that array, and which each one is."""
        self._runs, self._counting = 0, threading.Lock()

    @contextmanager
    def running(self) -> Iterator[None]:
        """A derivative runs it again later, perhaps on several threads, and then as the deepest level."""
        with self._counting:
            before, is_outside = self.depth, context.graph is not None and context.graph.depth > self.depth
            is_moved = bool(self._runs) and is_outside  # or else that graph would take it for a constant
            self.depth = next_depth() if is_moved or not self._runs else before
            self._runs, self.open = self._runs + 1, True
        try:
            yield
        finally:
            with self._counting:
                self._runs -= 1
                self.depth = before if is_moved else self.depth
                self.open = self._runs > 0

    def holds(self, x: Value) -> bool:
        return type(x) is Batched and x.level is self

    def stacked(self, x: Value) -> Value:
        """All the examples, also of a value that is the same for each."""
        if self.holds(x):
            return x.value
        return op.broadcast(aligned(x, len(x.shape) + 1), (self.size, *x.shape))

    def _aligned(self, x: Value, rank: int) -> Value:
        """`x` as it broadcasts against examples of this rank."""
        if self.holds(x):
            return op.reshape(x.value, (self.size, *shapes.padded(x.shape, rank)))
        return aligned(x, rank + 1)

    def apply(self, operation: Operation, arguments: Arguments) -> Value:
        if not self.open:
            raise ended("vmap")
        if context.enclosing > self.depth:
            return enclosed(operation, arguments)
        if operation.kind is Kind.LOOP:
            return batched(self, Batch(self.size), arguments[:-1], arguments[-1])
        arguments = operation.with_whole_index(arguments)
        arity = operation.arity(arguments)
        operands, statics = arguments[:arity], tuple(arguments[arity:])
        if operation.kind in (Kind.COMPOSITE, Kind.CONTROL):
            return MappedCall(self, operation, statics).apply(operands)
        result = _BY_KIND[operation.kind](self, operation, operands, statics)
        return tuple([Batched(x, self) for x in result]) if operation.parts else Batched(result, self)

    def one_by_one(self, function: Callable[..., Sequence[Value]], values: Sequence[Value]) -> list[Value]:
        """For a function that must see one example at a time. There must be one."""
        if not self.open:
            raise ended("vmap")
        calls = [
            function(*[op.getindex(x.value, Index.of_row(k)) if self.holds(x) else x for x in values])
            for k in range(self.size)
        ]
        if len({tuple([spec_of(x).shape for x in results]) for results in calls}) > 1:
            raise ArgumentError(
                "vmap: a callback's results differ in shape between the examples.", "Pad them."
            )
        return [Batched(stack(results), self) for results in zip(*calls)]

    # Each kind. These take examples, and give the whole batch.

    def _elementwise(self, operation: Operation, operands: Arguments, statics: Statics) -> Value:
        rank = max([len(x.shape) for x in operands if type(x) not in NUMBERS])
        result = operation.apply(*[self._aligned(x, rank) for x in operands], *statics)
        return op.broadcast(result, (self.size, *result.shape[1:]))  # a formula may ignore an operand

    def _reduction(self, operation: Operation, operands: Arguments, statics: Statics) -> Value:
        (x,), (axes,) = operands, statics
        if axes is not None:
            return operation.apply(x.value, tuple([axis + 1 for axis in axes]))
        rank = len(x.shape) or 1
        return op.reshape(operation.apply(self._aligned(x, rank), tuple(range(1, rank + 1))), (self.size,))

    def _along_axis(self, operation: Operation, operands: Arguments, statics: Statics) -> Value:
        axis, *rest = statics
        places = [tuple([Index(self._steps((), place.steps)) for place in each]) for each in rest]
        return operation.apply(*map(self.stacked, operands), axis + 1, *places)

    def _view(self, operation: Operation, operands: Arguments, statics: Statics) -> Value:
        if operation.statics == ("axis",):
            return self._along_axis(operation, operands, statics)
        value = operands[0].value
        for view, argument in self._steps(operands[0].shape, [(operation.name, statics[0])]):
            value = getattr(op, view)(value, argument)
        return value

    def _matrix(self, operation: Operation, operands: Arguments, statics: Statics) -> Value:
        a, b = operands[0], operands[-1]
        if operation is table.matmul:
            return self._product(a, b)
        if operation is table.trace:
            return op.sum(op.diagonal(a, 0), None).value
        if operation in _SOLVES and not self.holds(a) and len(a.shape) == 2:  # one factorisation serves all
            rows, columns = b.shape
            side_by_side = op.reshape(_swapped(b.value), (rows, self.size * columns))
            return _swapped(op.reshape(operation.apply(a, side_by_side), (rows, self.size, columns)))
        result = operation.apply(*map(self.stacked, operands), *statics)
        return _swapped(result) if operation is table.assignment else result

    def _product(self, a: Value, b: Value) -> Value:
        """One large product, or none at all, is much faster than many small ones."""
        (rows, inner), columns = a.shape[-2:], b.shape[-1]
        if len(a.shape) == 2 and not self.holds(b):
            product = op.matmul(op.reshape(a.value, (self.size * rows, inner)), b)
            return op.reshape(product, (self.size, rows, columns))
        if len(a.shape) == 2 and not self.holds(a):
            return op.transpose(self._product(op.transpose(b, (1, 0)), op.transpose(a, (1, 0))), (0, 2, 1))
        if inner == 1:
            return (a * b).value
        return op.matmul(self._aligned(a, len(a.shape)), self._aligned(b, len(a.shape)))

    def _gather(self, operation: Operation, operands: Arguments, statics: Statics) -> Value:
        (x,), (index,) = operands, statics
        if self.holds(x) and x in self.sources and index.arrays:  # this reads the part alone
            whole, examples = self.sources[x]
            return operation.apply(whole, self._index(x, index, examples))
        if self.holds(x):
            return operation.apply(x.value, self._index(x, index))
        rank = len(index.points)
        return operation.apply(x, Index(index.steps, tuple([self._aligned(k, rank) for k in index.arrays])))

    def _update(self, operation: Operation, operands: Arguments, statics: Statics) -> Value:
        (x, new), (index, *rest) = operands, statics
        update = operation if self.holds(x) else operation.original  # each example needs its own copy
        new = self._aligned(new, len(index.selected(x.shape)))
        return update.apply(self.stacked(x), new, self._index(x, index), *rest)

    def _index(self, x: Value, index: Index, examples: Value = None) -> Index:
        """The same index into each example of `x`."""
        steps = self._steps(x.shape, index.steps)
        if not index.arrays:
            return Index(steps)
        rank, count = len(index.points), len(index.arrays)
        if examples is None and not rank and not any(map(self.holds, index.arrays)):  # as a loop's counter is
            order = (*range(1, count + 1), 0, *range(count + 1, len(index.viewed(x.shape)) + 1))
            return Index((*steps, ("transpose", order)), index.arrays)
        shape = (self.size,) + (1,) * rank
        examples = (
            op.positions(spec(shape, POSITION, spec_of(x).device))
            if examples is None
            else op.reshape(examples, shape)
        )
        return Index(steps, (examples, *[self._aligned(k, rank) for k in index.arrays]))

    def _steps(self, shape: Shape, steps: Sequence[Step]) -> tuple[Step, ...]:
        found: list[Step] = []
        for view, argument in steps:
            if view == "broadcast":
                found.append(("reshape", (self.size, *shapes.padded(shape, len(argument)))))
            shape = shape_after(shape, (view, argument))
            if view == "transpose":
                argument = (0, *[axis + 1 for axis in argument])
            elif view != "diagonal":
                argument = (span(self.size) if view == "slice" else self.size, *argument)
            found.append((view, argument))
        return tuple(found)


_BY_KIND: dict[Kind, Callable[[Batch, Operation, Arguments, Statics], Value]] = {
    Kind.ELEMENTWISE: Batch._elementwise,
    Kind.COPY: Batch._elementwise,
    Kind.REDUCTION: Batch._reduction,
    Kind.ALONG_AXIS: Batch._along_axis,
    Kind.VIEW: Batch._view,
    Kind.MATRIX: Batch._matrix,
    Kind.GATHER: Batch._gather,
    Kind.UPDATE: Batch._update,
}


def _swapped(x: Value) -> Value:
    return op.transpose(x, (1, 0, *range(2, len(x.shape))))


def stack(examples: Sequence[Value]) -> Value:
    places = tuple([Index((("slice", (range(k, k + 1),)),)) for k in range(len(examples))])
    dtype = np.result_type(*{spec_of(x).dtype for x in examples})
    return op.concatenate(*[op.cast(op.reshape(x, (1, *x.shape)), dtype) for x in examples], 0, places)
