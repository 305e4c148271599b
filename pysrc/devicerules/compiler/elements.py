"""A node's element at a point of a kernel's loops, as a scalar expression."""

import itertools
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from devicerules.compiler import scalars
from devicerules.compiler.fusion import Fusion
from devicerules.compiler.points import ORIGIN, Point, Turns, box_of, source_point, within
from devicerules.core import inference
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Value, table
from devicerules.rules.vocabulary import EXTENT
from devicerules_gpu.dtypes import is_half, wide
from devicerules_gpu.errors import Line
from devicerules_gpu.indexing import Index
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import INT64, Access, Expression, Expressions, Gather
from devicerules_gpu.ir.program import Place
from devicerules_gpu.shapes import DType, Shape
from devicerules_gpu.updates import COMBINERS

_COUNTER = np.dtype(np.uint32)


class Elements:
    def __init__(self, fusion: Fusion, e: Expressions, rounds_each_step: bool) -> None:
        self.fusion, self.e, self._rounds_each_step = fusion, e, rounds_each_step
        self.places: dict[Node, Place] = {}
        self.origins: set[Line | None] = set()
        """Of the nodes in the step that is being built."""
        self.begin(())

    def begin(self, extents: Shape) -> None:
        """A new loop."""
        self._extents = extents
        self._turns: Turns | None = None  # those for which a part is being computed, unless it is for all
        self._known: dict[tuple[int, Point, Turns | None], Expression] = {}

    def access(
        self, place: Place, point: Point, indices: Sequence[Node] = (), line: Line | None = None
    ) -> Access:
        layout, gathers = place.layout, []
        along = layout.strides[len(indices) :]
        if indices:
            split = len(point) - len(along)
            for index, stride, length in zip(indices, layout.strides, layout.shape):
                gathers.append(
                    Gather(self.operand(index, point[:split], index.like.dtype), stride, length, line)
                )
            point = point[split:]
        offset, strides = layout.offset, [0] * len(self._extents)
        for (loop, step, start), stride in zip(point, along):
            offset += start * stride
            if step:
                strides[loop] += step * stride
        return Access(place.buffer, offset, tuple(strides), tuple(gathers))

    def operand(self, x: Value, point: Point, dtype: DType) -> Expression:
        """`x`, broadcast against the point and converted."""
        if type(x) is not Node:
            return self.e.number(x, dtype)
        shape = x.like.shape
        if not shape or 1 in shape:
            point = tuple([ORIGIN if n == 1 else at for n, at in zip(shape, point)])
        key = (x.position, point, self._turns)
        value = self._known.get(key)
        if value is None:
            value = self._known[key] = self._scalar(x, point)
        return value if value.dtype == dtype else self.e.cast(value, dtype)

    def _scalar(self, node: Node, point: Point) -> Expression:
        e, operation, dtype = self.e, node.operation, node.like.dtype
        if operation is table.full:
            return e.number(node.statics[0], dtype)
        if (place := self.places.get(node)) is not None:
            return self._load(self.access(place, point))
        self.origins.add(node.origin)
        if node.kind is Kind.ELEMENTWISE:
            return self._elementwise(node, point)
        if operation is table.empty:
            return e.number(0, dtype)
        if operation is EXTENT:
            return e.position(Access(None, node.statics[0], (0,) * len(self._extents)))  # type: ignore[arg-type]
        if operation is table.positions:
            counted = Place(None, Layout.dense(node.shape))  # type: ignore[arg-type]
            return e.cast(e.position(self.access(counted, point)), dtype)
        source = node.operands[0]
        if node.kind is Kind.GATHER:
            return self._load(self.access(self.places[source], point, node.operands[1:], node.line))
        if node.kind is Kind.VIEW:
            return self.operand(source, source_point(node, point), dtype)
        if node.kind is Kind.UPDATE:
            old = self.operand(source, point, dtype)
            return self._in_part(old, node, operation.combiner, node.operands[1], node.statics[0], point)
        if operation is table.concatenate:
            found: Value = None
            for part, index in zip(node.operands, node.statics[1]):
                found = self._in_part(found, node, "set", part, index, point)
            return found
        axes = node.statics[0]  # a short reduction
        choices = [[(0, 0, k) for k in range(n)] if axes is None or axis in axes else [point[axis]]
                   for axis, n in enumerate(source.shape)]  # fmt: skip
        parts = [self.operand(source, at, dtype) for at in itertools.product(*choices)]
        return reduce(partial(e.apply, COMBINERS[operation.combiner]), parts)

    def _elementwise(self, node: Node, point: Point) -> Expression:
        e, dtype = self.e, node.like.dtype
        if node.operation is table.cast:
            return e.cast(self.operand(node.operands[0], point, node.operands[0].like.dtype), dtype)
        operands = [
            self.operand(_rounded(x, wanted), point, wide(wanted))
            for x, wanted in zip(node.operands, inference.signature(node.operation, node.operands))
        ]
        value = scalars.expression(e, node.operation, operands, dtype)
        if not is_half(dtype) or (not self._rounds_each_step and self.fusion.may_stay_wide(node)):
            return value
        return e.cast(value, dtype)

    # Arrays in parts

    def _in_part(self, old: Value, whole: Node, kind: str, part: Value, index: Index, point: Point) -> Value:
        """`old`, updated by `part` at the turns where the point is within the index."""
        before, box = self._turns, box_of(index, whole.shape)
        assert box is not None
        turns = before or tuple(map(range, self._extents))
        if (found := within(box, point, turns)) is None:
            return old
        self._turns = before if found[1] == turns else found[1]
        new = self.operand(part, found[0], whole.like.dtype)
        new = new if kind == "set" else self.e.apply(COMBINERS[kind], old, new)
        condition = self._condition([now != was for now, was in zip(found[1], turns)])
        self._turns = before
        return self.e.select(condition, new, old) if old and condition else new

    def _load(self, access: Access) -> Expression:
        if self._turns is None:
            return self.e.load(access)
        return self.e.load(access._replace(guard=self._condition(access.strides)))

    def _condition(self, matters: Sequence[object]) -> Expression | None:
        """That each of the loops that matter is at one of the present turns."""
        e, tests = self.e, []
        for loop, turns in enumerate(self._turns or ()):
            if matters[loop] and len(turns) < self._extents[loop]:
                strides = tuple([int(k == loop) for k in range(len(self._extents))])
                # Without a sign, what lies before the start is beyond the stop.
                counter = e.cast(e.position(Access(None, -turns.start, strides)), _COUNTER)  # type: ignore[arg-type]
                tests.append(e.compare("less", counter, e.cast(e.number(len(turns), INT64), _COUNTER)))
        return reduce(partial(e.apply, "bitwise_and"), tests) if tests else None


def _rounded(x: Value, dtype: DType) -> Value:
    """A number that meets an array of half precision is rounded to that first, as in NumPy."""
    if type(x) is Node or not is_half(dtype):
        return x
    with np.errstate(over="ignore"):
        return float(np.array(x, dtype))
