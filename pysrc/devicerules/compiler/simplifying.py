"""A graph that nothing will differentiate, and so is simplified as it grows.

Its nodes are those of the table, less the ones that others can express. A gather's index has no steps.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from devicerules.compiler import convolving, invariants, products
from devicerules.compiler.fusion import TINY
from devicerules.compiler.rows import RowWrites, row_of
from devicerules.core import inference, scope
from devicerules.core.bodies import Body
from devicerules.core.graph import Graph, Node, key_of, needed_among
from devicerules.core.primitive import (
    NUMBERS,
    Kind,
    Operation,
    Statics,
    Traced,
    Value,
    carries_gradient,
    ended,
    mixed_devices,
    table,
)
from devicerules.rules.convolutions import CONVOLUTIONS, devices_own
from devicerules.rules.vocabulary import EXTENT, aligned, op, widened
from devicerules_gpu import shapes
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import is_floating, is_half
from devicerules_gpu.errors import users_line
from devicerules_gpu.indexing import WHOLE, Index, Step, out_of_range, shape_after
from devicerules_gpu.sizes.spans import counted, span
from devicerules_gpu.updates import identity

_ONES = {table.multiply: (0, 1), table.divide: (1,), table.power: (1,)}
"""The operands that change nothing if they are 1."""

_BEYOND_THE_CACHE, _LONG_PRODUCT = 1 << 18, 1 << 14  # elements


@dataclass
class Simplified:
    """The body of a loop, as its node holds it here. Two are equal if they compute the same."""

    nodes: list[Node] = field(compare=False)
    inputs: list[Node] = field(compare=False)
    outputs: list[Node] = field(compare=False)
    turns: int | None
    most: int | None
    signature: Hashable

    @property
    def carries(self) -> list[Node]:
        return self.inputs[1 : 1 + len(self.outputs)]


class Simplifier(Graph):
    left_alone: frozenset[Operation] = frozenset()
    """Operations that are not to be rewritten."""
    hoists = True
    """Whether what is the same in each turn of a loop is computed before it."""

    def __init__(self, device: Device) -> None:
        super().__init__(device, inlines=True)
        self.depth, self.parent = 0, None  # below every derivative: those reach it as plain primitives
        self._known: dict[Hashable, Node] = {}
        self._row_writes: dict[Node, RowWrites] = {}  # by the last of each chain
        self._wide_inputs: dict[Node, Node] = {}  # a body's matrices, widened once outside its loop
        self.reads_past_writes = True
        """Not in a body, where a late read of a carry would keep it from being written in place."""

    def close(self) -> None:
        super().close()
        self.nodes, self.effects, self._known, self._row_writes = [], [], {}, {}

    def inner(self) -> "Simplifier":
        """A new graph for the body of a loop."""
        return Simplifier(self.device)

    def forget_duplicates(self) -> None:
        self._known = {}

    def capture(self, value: Value) -> Node:
        if isinstance(value, Traced) and value.level is not value:  # it has escaped from another call
            raise ended("a gradient" if carries_gradient(value) else "a compiled function")
        return super().capture(value)

    def source(self, operation: Operation, like: Spec, *statics: object) -> Node:
        if like.device is not self.device:
            raise mixed_devices("compile", [self.device, like.device])
        if operation is table.empty:
            return self.new(operation, (), (), like)
        if operation is EXTENT:
            return self._shared(operation, (), statics, like)
        return self._shared(operation, (), tuple([like.dtype.type(x).item() for x in statics]), like)

    def primitive(self, operation: Operation, operands: tuple[Value, ...], statics: Statics) -> Value:
        operation = operation.original
        if operation.whole and operation.whole[1]:  # a first result is cheaper alone
            return self.primitive(operation.whole[0], operands, statics)[operation.whole[1]]
        rewrite = _REWRITES.get(operation) or _REWRITES.get(operation.kind)
        if rewrite and operation not in self.left_alone:
            rewritten = rewrite(self, operation, *operation.with_whole_index((*operands, *statics)))
            if rewritten is not None:
                return rewritten
        if (node := self._known.get(key := key_of(operation, operands, statics))) is None:
            result = super().primitive(operation, operands, statics)
            node = self._known[key] = result[0] if operation.parts else result
            if operation.kind is Kind.MATRIX and operation is not table.matmul:  # it may raise
                node.line = users_line()
        return node.results or node

    def loop(self, operands: tuple[Value, ...], body: Body) -> Sequence[Node]:
        count, inner = len(body.outputs), self.inner()
        inner.reads_past_writes = False
        inputs = [inner.input(x.like) for x in body.inputs]
        known = {
            1 + k: x for k, x in enumerate(operands) if k >= count and _number(x) is not None and not x.shape
        }
        matrices = {inputs[1 + k]: x for k, x in enumerate(operands) if k >= count and self._widens(x)}
        inner._wide_inputs = {x: inner.input(widened(x.like)) for x in matrices}
        with inner.recording():
            given = [known[k].redone(()) if k in known else x for k, x in enumerate(inputs)]
            outputs = scope.call(body.run, given, {}, self.device)
        nodes = inner.needed_for(outputs)
        inner.close()
        for narrow, single in inner._wide_inputs.items():
            if any(single is node for node in nodes):
                inputs, operands = [*inputs, single], (*operands, self._for_blas(matrices[narrow]))
        if self.hoists and (body.most is None or body.most > 1):
            moved = invariants.hoisted(nodes, outputs, dict(zip(inputs[1 + count :], operands[count:])))
            inputs, operands = [*inputs, *moved], (*operands, *moved.values())
            nodes = needed_among(nodes, outputs)
        simplified = Simplified(
            nodes, inputs, outputs, body.turns, body.most, signature(nodes, inputs, outputs)
        )
        return super().loop(operands, simplified)

    def _shared(
        self, operation: Operation, operands: tuple[Value, ...], statics: Statics, like: Spec
    ) -> Node:
        """The node for this operation, or an earlier one that is the same."""
        key = key_of(operation, operands, statics), like
        if (node := self._known.get(key)) is None:
            node = self._known[key] = self.new(operation, operands, statics, like)
        return node

    # Operations that others can express, or may. None means that this one stays as it is.

    def _elementwise(self, operation: Operation, *arguments: Any) -> Node | None:
        operands = arguments[: len(operation.operands)]
        numbers = list(map(_number, operands))
        if None not in numbers:
            like = inference.result_of(operation, arguments)
            scalars = [x if type(x) in NUMBERS else x.like.dtype.type(n) for x, n in zip(operands, numbers)]
            with np.errstate(all="ignore"):
                folded = operation.apply(*scalars, *arguments[len(operands) :])
            return self.source(table.full, like, np.asarray(folded).item())
        for one in _ONES.get(operation, ()):
            if numbers[one] == 1:
                like, other = inference.result_of(operation, arguments), operands[1 - one]
                if other.like.dtype == like.dtype:
                    return op.broadcast(other, like.shape)
        return None

    def view(self, x: Node, step: Step) -> Node:
        operation, argument = op.rules[step[0]], step[1]
        like = x.like.with_shape(shape_after(x.shape, step))
        if x.operation is table.full:
            return self.source(table.full, like, *x.statics)
        if self.reads_past_writes and x in self._row_writes and row_of([step]) is not None:
            earlier, value = self._row_writes[x].source(argument)
            if earlier is not None:
                return self.view(earlier, step)
            if type(value) is Node:
                return op.broadcast(value, like.shape)
            if value is not None:
                return self.source(table.full, like, value)
        if operation is x.operation is table.reshape:
            x = x.operands[0]
        elif operation is x.operation is table.transpose:
            x, argument = x.operands[0], tuple([x.statics[0][axis] for axis in argument])
        unchanged = {
            table.transpose: tuple(range(len(x.shape))),
            table.reshape: x.shape,
            table.broadcast: x.shape,
        }
        return x if argument == unchanged.get(operation) else self._shared(operation, (x,), (argument,), like)

    def _update(self, operation: Operation, x: Node, value: Value, index: Index, *rest: Any) -> Node:
        _require_elements(x.shape, index)
        value = op.cast(value, x.like.dtype)
        may_repeat = any(array.like.size > 1 for array in index.arrays)
        if may_repeat and self._widens(x) and operation in (table.addindex, table.mulindex):
            return _scattered_in_float32(operation, x, value, index, *rest)
        if not index.steps and not index.arrays and operation is table.addindex:
            return op.broadcast(value, x.shape) if _number(x) == 0 and type(value) is Node else x + value
        if (
            operation is table.setindex
            and index.arrays
            and not index.points
            and not index.steps
            and _cannot_scatter(x.like)
        ):
            return _selected(x, value, index)
        node = self._shared(operation, (x, value, *index.arrays), (Index(index.steps), *rest), x.like)
        node.line = users_line() if index.arrays else None
        if (row := row_of(index.steps)) is not None and not index.arrays and node not in self._row_writes:
            chain = self._row_writes[node] = self._row_writes.pop(x, RowWrites(x))
            chain.latest[row] = node
        return node

    def _gather(self, operation: Operation, x: Node, index: Index) -> Node:
        _require_elements(x.shape, index)
        like = x.like.with_shape(index.selected(x.shape))
        for step in index.steps:
            x = self.view(x, step)
        if index.arrays:
            x = self._shared(operation, (x, *index.arrays), (WHOLE,), like)
            x.line = x.line or users_line()
        return x

    def _flip(self, operation: Operation, x: Node, axis: int) -> Node:
        return self.view(
            x, ("slice", (*map(span, x.shape[:axis]), counted(x.shape[axis] - 1, x.shape[axis], -1)))
        )

    def _mean(self, operation: Operation, x: Node, axes: shapes.Axes) -> Node:
        if is_half(x.like.dtype):
            return _in_float32(operation, x, axes)
        return op.sum(x, axes) / op.count(x.like, axes)

    def _reduction(self, operation: Operation, x: Node, axes: shapes.Axes) -> Node | None:
        shape, combiner = shapes.reduced(x.shape, axes), operation.combiner
        if x.like.size == 0:
            return self.source(table.full, x.like.with_shape(shape), identity(combiner, x.like.dtype))
        if is_half(x.like.dtype) and combiner in ("add", "mul"):
            return _in_float32(operation, x, axes)
        if (
            operation is table.sum and x.operation is table.negative
        ):  # as a broadcast subtraction has, going back
            return 0 - op.sum(x.operands[0], axes)
        return op.reshape(x, shape) if op.count(x.like, axes) == 1 else None

    def _matmul(self, operation: Operation, a: Node, b: Node) -> Node | None:
        (rows, depth), columns = a.shape[-2:], b.shape[-1]
        dtype, work = np.result_type(a.like.dtype, b.like.dtype), rows * depth * columns
        widens = self._widens(a) and is_half(dtype)
        # An outer product, matrices too small to repay a call of BLAS, or one that costs more to widen.
        is_small = depth <= 1 or (work <= 64 and is_floating(a.like.dtype))
        # BLAS would copy the matrix beside a vector, and take a pass of its own.
        least = _BEYOND_THE_CACHE if widens else 0
        has_vector = self.device is CPU and is_floating(dtype) and 1 in (rows, columns) and work >= least
        is_narrow = self.device is CPU and dtype.char in "fd" and min(depth, columns) <= TINY
        is_narrow |= self.device is CPU and dtype.char in "fd" and work <= 512 and columns <= 16 >= depth
        may_repeat = dtype.char in "fd" and work >= _LONG_PRODUCT and 0 not in a.shape + b.shape
        if may_repeat and not is_small and (found := products.without_repeats(a, b)) is not None:
            return found
        if is_small or has_vector or is_narrow:
            return op.cast(products.summed(widened(a), widened(b)), dtype)
        return op.cast(op.matmul(self._for_blas(a), self._for_blas(b)), dtype) if widens else None

    def _along_axis(self, operation: Operation, x: Node, axis: int) -> Node | None:
        if not self._widens(x):
            return None
        result = operation(widened(x), axis)
        return result if operation is table.argsort else op.cast(result, x.like.dtype)

    def _widens(self, x: Node) -> bool:
        """Whether `x` is of half precision, for which NumPy is slow and BLAS has nothing."""
        return self.device is CPU and is_half(x.like.dtype)

    def _for_blas(self, x: Node) -> Node:
        """`x` in float32. Its views come afterwards, so that a matrix and its transpose are widened once."""
        if x.operation in (table.transpose, table.reshape, table.broadcast):
            return self.view(self._for_blas(x.operands[0]), (x.operation.name, x.statics[0]))
        return self._wide_inputs[x] if x in self._wide_inputs else widened(x)

    def _convolution(self, operation: Operation, a: Node, b: Node, windows: Statics) -> Node | None:
        if convolving.suits(operation, a, b, windows):
            return convolving.rewritten(operation, a, b, windows)
        assert operation.fallback
        return None if devices_own(operation, a, windows) else operation.fallback(a, b, windows)

    def _position(self, operation: Operation, x: Node, axis: int) -> Node:
        best = (op.max if operation is table.argmax else op.min)(x, (axis,))
        along = tuple(n if k == axis else 1 for k, n in enumerate(x.shape))
        positions = self.source(table.positions, x.like.with_shape(along).with_dtype(np.int64))
        return op.min(op.where((x == best) | (x != x), positions, x.shape[axis] - 1), (axis,))


_REWRITES: dict[Kind | Operation, Callable[..., Node | None]] = {
    Kind.ELEMENTWISE: Simplifier._elementwise,
    Kind.REDUCTION: Simplifier._reduction,
    Kind.COPY: lambda graph, operation, x: x,
    Kind.VIEW: lambda graph, operation, x, static: graph.view(x, (operation.name, static)),
    Kind.GATHER: Simplifier._gather,
    Kind.UPDATE: Simplifier._update,
    table.flip: Simplifier._flip,
    table.trace: lambda graph, operation, x: op.sum(graph.view(x, ("diagonal", 0)), None),
    table.mean: Simplifier._mean,
    table.matmul: Simplifier._matmul,
    **dict.fromkeys(CONVOLUTIONS, Simplifier._convolution),
    **dict.fromkeys((table.cumsum, table.cumprod, table.argsort), Simplifier._along_axis),
    table.argmax: Simplifier._position,
    table.argmin: Simplifier._position,
}


def _require_elements(shape: shapes.Shape, index: Index) -> None:
    viewed = index.viewed(shape)[: len(index.arrays)]
    if 0 in viewed and 0 not in index.points:
        raise out_of_range("of any value", viewed.index(0), 0)


def _cannot_scatter(like: Spec) -> bool:
    """Metal scatters no 8-byte values, such as the counters that a loop saves."""
    double = np.dtype(np.float64)
    return like.dtype.itemsize == 8 and like.device.nearest(double) != double and like.size <= 1 << 20


def _selected(x: Node, value: Value, index: Index) -> Node:
    """A write to one point, as a select over the whole array."""
    is_hit: Value = True
    for axis, (at, n) in enumerate(zip(index.arrays, x.shape)):
        along = at.like.with_shape(tuple([n if k == axis else 1 for k in range(len(x.shape))]))
        is_hit &= op.positions(along) == op.where(at < 0, at + n, at)
    return op.where(is_hit, aligned(value, len(x.shape)), x)


def _in_float32(reduction: Operation, x: Node, axes: shapes.Axes) -> Node:
    return op.cast(reduction(widened(x), axes), x.like.dtype)


def _scattered_in_float32(update: Operation, x: Node, value: Value, index: Index, *rest: Any) -> Node:
    """Points may repeat. If they are few, only their own elements are widened."""
    if 4 * prod(index.selected(x.shape)) >= x.like.size:
        return op.cast(update(widened(x), widened(value), index, *rest), x.like.dtype)
    totals = op.setindex(op.empty(widened(x.like)), op.getindex(x, index), index)
    return op.setindex(x, op.getindex(update(totals, widened(value), index, *rest), index), index)


def _number(x: Value) -> complex | None:
    """The one number that all elements of `x` are known to be."""
    return x if type(x) in NUMBERS else x.statics[0] if x.operation is table.full else None


def signature(nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]) -> tuple[Any, ...]:
    """Two graphs with the same one compute the same from their inputs, if their callbacks agree."""

    def described(node: Node) -> tuple[Any, ...]:
        statics = () if node.operation is table.callback else node.statics
        return node.position, node.like, key_of(node.operation, node.operands, statics)

    given = tuple([(x.position, x.like) for x in inputs])
    return tuple(map(described, nodes)), given, tuple([x.position for x in outputs])
