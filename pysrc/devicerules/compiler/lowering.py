"""Turns each stored node into loops over scalar expressions, or into a call."""

import itertools
from collections.abc import Sequence
from functools import reduce
from math import inf, prod

import numpy as np

from devicerules.compiler import convolving, scalars
from devicerules.compiler.fusion import TINY, Fusion, keeps_axes, terms
from devicerules.compiler.replay import function_of
from devicerules.compiler.simplifying import Simplified
from devicerules.core import inference
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Value, table
from devicerules.rules.vocabulary import EXTENT
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import is_half, wide
from devicerules_gpu.errors import Line
from devicerules_gpu.indexing import Index, diagonal_span
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import (
    DTYPES,
    Access,
    Buffer,
    Expression,
    Expressions,
    Gather,
    Loop,
    Origins,
    Sink,
)
from devicerules_gpu.ir.program import Call, Place, Product, Program, Repeat, Step
from devicerules_gpu.shapes import DType, Shape
from devicerules_gpu.sizes.size import INTEGERS
from devicerules_gpu.updates import COMBINERS

Coordinate = tuple[int, int, int]
"""A position along one axis: (loop, step, start) means start + step * that loop's counter."""
Point = tuple[Coordinate, ...]

_ORIGIN: Coordinate = (0, 0, 0)


def lower(
    nodes: list[Node], inputs: list[Node], outputs: list[Node], device: Device, rounds_each_step: bool = False
) -> Program:
    """Half precision is computed in float32. A GPU has the time to round it after each step."""
    lowering = _Lowering(Fusion(nodes, outputs), device, Expressions(), rounds_each_step)
    for node in inputs:
        lowering.places[node] = _dense(node.like)
    given = [lowering.places[node].buffer for node in inputs]
    for node in nodes:
        lowering.visit(node)
    results: list[Place] = []
    claimed = set(given)
    for node in outputs:  # each gets a whole buffer of its own
        place = lowering.places[node]
        if place.buffer in claimed or place.buffer.size != node.like.size or not place.layout.contiguous:
            place = lowering.evaluated(node)
        claimed.add(place.buffer)
        results.append(place)
    return Program(lowering.steps, given, results, lowering.e)


def _dense(like: Spec) -> Place:
    return Place(Buffer(like.dtype, like.size), Layout.dense(like.shape))


class _Lowering:
    def __init__(self, fusion: Fusion, device: Device, e: Expressions, rounds_each_step: bool) -> None:
        self.fusion, self.device, self.e, self._rounds_each_step = fusion, device, e, rounds_each_step
        self.places: dict[Node, Place] = {}
        self.steps: list[Step] = []
        self._rank = 0  # of the loop being built
        self._known: dict[tuple[int, Point], Expression] = {}
        self._origins: set[Line | None] = set()  # of the nodes in the step being built
        self._homes: dict[Node, Place] = {}
        """The carries that nodes may be computed over, which saves a copy at the end of a turn."""
        self._reordered: set[Buffer] = set()
        """Those with the order of axes that a convolution has chosen. What follows from them keeps it."""

    # Nodes in memory

    def visit(self, node: Node) -> None:
        fusion = self.fusion
        if node.operation is table.input:
            return
        self._origins = {node.origin}
        if node.kind is Kind.VIEW and (source := self.places.get(node.operands[0])):
            if (layout := getattr(source.layout, node.operation.name)(*node.statics)) is None:
                source = self.evaluated(node.operands[0])
                layout = source.layout.reshape(node.shape)
            self.places[node] = Place(source.buffer, layout)
            if node in fusion.copied:
                self.places[node] = self.evaluated(node)
        elif node.kind is Kind.LOOP:
            self._repeat(node, *node.statics)
        elif node in fusion.unfused:
            self._call(node)
        elif node.operation is table.full and node in fusion.stored and fusion.is_uniform_table(node):
            element = _dense(node.like.scalar)
            self._loop("set", node.statics[0], (), element)
            self.places[node] = Place(element.buffer, element.layout.broadcast(node.shape))
        elif node in fusion.stored:
            builds = {
                Kind.REDUCTION: self._reduction,
                Kind.UPDATE: self._update,
                Kind.ALONG_AXIS: self._joined,
            }
            build = builds.get(node.kind, self._in_order)
            self.places[node] = build(node)

    def _sources(self) -> Origins:
        return frozenset(filter(None, self._origins))

    def evaluated(self, node: Node, place: Place | None = None) -> Place:
        """A dense buffer that holds the node: this one, or a new one."""
        if place is None and (home := self._homes.pop(node, None)) and self._has_overwritten(node, home):
            return home
        place = place or _dense(node.like)
        if node.like.dtype not in DTYPES:
            self.steps.append(Call("copy", lambda x: [x], [self.places[node]], [place]))
        elif node.operation is not table.empty:
            self._loop("set", node, node.shape, place)
        return place

    def _has_overwritten(self, node: Node, home: Place) -> bool:
        """Compute the node over a carry, unless it reads other elements of that than the one it writes."""
        self._loop("set", node, node.shape, home)
        loop = self.steps.pop()
        assert isinstance(loop, Loop)
        is_safe = len(loop.sinks) == 1 and all(
            x.detail == loop.sinks[0].access for x in loop.loads() if x.detail.buffer is home.buffer
        )
        self.steps += [loop] * is_safe
        return is_safe

    def _in_order(self, node: Node) -> Place:
        if not (order := self._inherited_order(node, node)):
            return self.evaluated(node)
        self._loop("set", node, node.shape, place := self._ordered(node.like, order), order=order)
        return place

    def _inherited_order(self, node: Node, source: Node) -> Sequence[int]:
        """The axes of `source`, from the outermost in memory. It is empty if `node` is to be dense."""
        shape = source.shape
        if not self._reordered or len(shape) < 3 or 0 in shape or node in self.fusion.outputs:
            return ()
        self._rank, self._known = len(shape), {}
        value = self._operand(source, tuple([(axis, 1, 0) for axis in range(len(shape))]), source.like.dtype)
        loads = Loop(shape, [Sink("set", Access(Buffer(value.dtype, 0), 0, ()), value)]).loads()
        found = [x.detail.strides for x in loads if x.detail.buffer in self._reordered and not x.operands]
        if not found:
            return ()
        strides = min(found, key=lambda strides: strides.count(0))
        return sorted(range(len(shape)), key=lambda axis: -abs(strides[axis] or inf))

    def _ordered(self, like: Spec, order: Sequence[int]) -> Place:
        self._reordered.add(buffer := Buffer(like.dtype, like.size))
        return Place(buffer, Layout.in_order(like.shape, order))

    def _call(self, node: Node) -> None:
        operands = [self.places[x] for x in node.parents]
        if node.results is not None:
            self.places.update(results := {x: _dense(x.like) for x in node.results})
            self.steps.append(
                Call(
                    node.operation.name,
                    function_of(node, self.device),
                    operands,
                    [*results.values()],
                    self._sources(),
                )
            )
            return
        if node.operation in (table.convolve, table.correlate):
            step, self.places[node] = convolving.lowered(node, *operands)
            self.steps.append(step._replace(origins=self._sources()))
            self._reordered.add(step.result.buffer)
            return
        in_place = node in self.fusion.in_place
        place = self.places[node] = operands[0] if in_place else _dense(node.like)
        if node.operation is table.matmul and node.like.dtype.char in "fd" and node.like.size:
            a, b = (
                x if Product.accepts(x.layout) else self.evaluated(n) for x, n in zip(operands, node.operands)
            )
            self.steps.append(Product(a, b, place, self._sources()))
        else:
            function = function_of(node, self.device, in_place)
            self.steps.append(
                Call(
                    node.operation.name,
                    lambda *arrays: [function(*arrays)],
                    operands,
                    [place],
                    self._sources(),
                )
            )

    def _repeat(self, node: Node, body: Simplified) -> None:
        """Each carry has one buffer throughout, which the end of a turn overwrites."""
        for result, start in zip(results := node.results or (), node.operands):
            self.places[result] = (
                self.places[start] if result in self.fusion.in_place else self.evaluated(start)
            )
        counter, carries = _dense(body.inputs[0].like), [self.places[x] for x in results]
        self._loop("set", 0, (), counter)
        turn = _Lowering(
            Fusion(body.nodes, body.outputs, body.carries), self.device, self.e, self._rounds_each_step
        )
        constants = [self.places[x] for x in node.operands[len(carries) :]]
        turn.places = dict(zip(body.inputs, [counter, *carries, *constants]))
        for carry, last, place in zip(body.carries, body.outputs, carries):
            if not self._rounds_each_step and (successor := turn.fusion.successor(carry, last)):
                turn._homes[successor] = place
        for each in body.nodes:
            turn.visit(each)
        moved = [(x, place) for x, place in zip(body.outputs, carries) if turn.places[x] != place]
        overwritten = {place.buffer for _, place in moved}
        for x, _ in moved:
            if turn.places[x].buffer in overwritten:
                turn.places[x] = turn.evaluated(x)
        for x, place in moved:
            turn.evaluated(x, place)
        count = Access(counter.buffer, 0, ())
        following = self.e.apply("add", self.e.load(count), self.e.number(1, counter.buffer.dtype))
        turn.steps.append(Loop((), [Sink("set", count, following)]))
        self.steps.append(Repeat(turn.steps, counter, carries, body.turns, body.most))

    def _reduction(self, node: Node) -> Place:
        source, place = node.operands[0], _dense(node.like)
        shape, rank = node.shape, len(node.shape)
        if (order := self._inherited_order(node, source)) and terms(node) <= TINY:
            return self._in_order(node)
        if order and rank:
            place = self._ordered(node.like, order)
        elif rank > 2 and 1 < shape[-1] <= TINY:  # it will be unrolled, so the axis before is the inner loop
            place = Place(place.buffer, Layout.in_order(shape, (rank - 1, *range(rank - 1))))
        target = Place(place.buffer, place.layout.broadcast(source.shape))
        self._loop(node.operation.combiner, source, source.shape, target, fresh=True, order=order)
        return place

    def _joined(self, node: Node) -> Place:
        place = _dense(node.like)
        for part, index in zip(node.operands, node.statics[1]):
            self._loop("set", part, part.shape, place.follow(index.steps))
        return place

    def _update(self, node: Node) -> Place:
        (base, value, *indices), steps = node.operands, node.statics[0].steps
        place = self.places[base] if node in self.fusion.in_place else self.evaluated(base)
        selected = Index(steps, tuple(indices)).selected(base.shape)
        self._loop(
            node.operation.combiner, value, selected, place.follow(steps), indices=indices, line=node.line
        )
        return place

    # Loops

    def _loop(
        self, kind: str, value: Value, shape: Shape, target: Place, fresh: bool = False,
        indices: Sequence[Node] = (), line: Line | None = None, order: Sequence[int] = (),
    ) -> None:  # fmt: skip
        """Write `value`, at each point of `shape`, to `target`."""
        if 0 in shape:
            return
        axes = [axis for axis in order or range(len(shape)) if shape[axis] != 1]

        def build(looped: list[int]) -> Loop:
            self._rank, self._known, sinks = len(looped), {}, []
            choices = [
                [(looped.index(axis), 1, 0)] if axis in looped else [(0, 0, k) for k in range(n)]
                for axis, n in enumerate(shape)
            ]
            for point in itertools.product(*choices):
                access = self._access(target, point, indices, line)
                sinks.append(Sink(kind, access, self._operand(value, point, target.buffer.dtype), fresh))
            return Loop(tuple([shape[axis] for axis in looped]), self._merged(sinks), self._sources())

        loop = build(axes)
        # Vectors need a long inner loop. If short axes at the end cannot be merged with it, unroll them.
        if len(axes) > 1 and shape[axes[-1]] <= TINY and not indices and loop.coalesced_extents()[-1] <= TINY:
            keep = len(axes)
            while keep > 1 and prod([shape[axis] for axis in axes[keep - 1 :]]) <= TINY:
                keep -= 1
            loop = build(axes[:keep])
        self.steps.append(loop)

    def _merged(self, sinks: list[Sink]) -> list[Sink]:
        """Unrolled terms of a reduction that go to one place become one sink."""
        if len(sinks) == 1:
            return sinks
        merged: dict[Access, Sink] = {}
        for sink in sinks:
            if earlier := merged.get(sink.access):
                sink = sink._replace(value=self.e.apply(COMBINERS[sink.kind], earlier.value, sink.value))
            merged[sink.access] = sink
        return list(merged.values())

    def _access(
        self, place: Place, point: Point, indices: Sequence[Node] = (), line: Line | None = None
    ) -> Access:
        layout, gathers = place.layout, []
        along = layout.strides[len(indices) :]
        if indices:
            split = len(point) - len(along)
            for index, stride, length in zip(indices, layout.strides, layout.shape):
                gathers.append(
                    Gather(self._operand(index, point[:split], index.like.dtype), stride, length, line)
                )
            point = point[split:]
        offset, strides = layout.offset, [0] * self._rank
        for (loop, step, start), stride in zip(point, along):
            offset += start * stride
            if step:
                strides[loop] += step * stride
        return Access(place.buffer, offset, tuple(strides), tuple(gathers))

    # Scalars

    def _operand(self, x: Value, point: Point, dtype: DType) -> Expression:
        """`x`, broadcast against the point and converted."""
        if type(x) is not Node:
            return self.e.number(x, dtype)
        shape = x.like.shape
        if not shape or 1 in shape:
            point = tuple([_ORIGIN if n == 1 else at for n, at in zip(shape, point)])
        key = (x.position, point)
        value = self._known.get(key)
        if value is None:
            value = self._known[key] = self._scalar(x, point)
        return value if value.dtype == dtype else self.e.cast(value, dtype)

    def _scalar(self, node: Node, point: Point) -> Expression:
        e, operation, dtype = self.e, node.operation, node.like.dtype
        if operation is table.full:
            return e.number(node.statics[0], dtype)
        if (place := self.places.get(node)) is not None:
            return e.load(self._access(place, point))
        self._origins.add(node.origin)
        if node.kind is Kind.ELEMENTWISE:
            return self._elementwise(node, point)
        if operation is table.empty:
            return e.number(0, dtype)
        if operation is EXTENT:
            return e.position(Access(None, node.statics[0], (0,) * self._rank))  # type: ignore[arg-type]
        if operation is table.positions:
            counted = Place(None, Layout.dense(node.shape))  # type: ignore[arg-type]
            return e.cast(e.position(self._access(counted, point)), dtype)
        source = node.operands[0]
        if node.kind is Kind.GATHER:
            return e.load(self._access(self.places[source], point, node.operands[1:], node.line))
        if node.kind is Kind.VIEW:
            return self._operand(source, _source_point(node, point), dtype)
        axes = node.statics[0]  # a short reduction
        choices = [[(0, 0, k) for k in range(n)] if axes is None or axis in axes else [point[axis]]
                   for axis, n in enumerate(source.shape)]  # fmt: skip
        parts = [self._operand(source, at, dtype) for at in itertools.product(*choices)]
        return reduce(lambda a, b: e.apply(COMBINERS[operation.combiner], a, b), parts)

    def _elementwise(self, node: Node, point: Point) -> Expression:
        e, dtype = self.e, node.like.dtype
        if node.operation is table.cast:
            return e.cast(self._operand(node.operands[0], point, node.operands[0].like.dtype), dtype)
        operands = [
            self._operand(_rounded(x, wanted), point, wide(wanted))
            for x, wanted in zip(node.operands, inference.signature(node.operation, node.operands))
        ]
        value = scalars.expression(e, node.operation, operands, dtype)
        if not is_half(dtype) or (not self._rounds_each_step and self.fusion.may_stay_wide(node)):
            return value
        return e.cast(value, dtype)


def _rounded(x: Value, dtype: DType) -> Value:
    """A number that meets an array of half precision is rounded to that first, as in NumPy."""
    if type(x) is Node or not is_half(dtype):
        return x
    with np.errstate(over="ignore"):
        return float(np.array(x, dtype))


def _source_point(view: Node, point: Point) -> Point:
    """The point of a view's operand that the view has at `point`."""
    (argument,), shape = view.statics, view.operands[0].shape
    if view.operation is table.transpose:
        return tuple([point[argument.index(axis)] for axis in range(len(point))])
    if view.operation is table.diagonal:
        row, column, _ = diagonal_span(shape[-2], shape[-1], argument)
        loop, step, start = point[-1]
        return (*point[:-1], (loop, step, start + row), (loop, step, start + column))
    if view.operation is table.reshape:
        assert keeps_axes(view)
        long = iter([at for n, at in zip(view.shape, point) if n != 1])
        return tuple([_ORIGIN if n == 1 else next(long) for n in shape])
    if view.operation is table.broadcast:
        return point
    rest, found = iter(point), []
    for item in argument:
        if type(item) in INTEGERS:
            found.append((0, 0, item))
            continue
        loop, step, start = next(rest)
        if item is not None:
            found.append((loop, step * item.step, item.start + start * item.step))
    return (*found, *rest)
