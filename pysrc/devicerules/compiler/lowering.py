"""Turns each stored node into loops over scalar expressions, or into a call."""

import itertools
from collections.abc import Iterator, Sequence
from math import inf, prod
from typing import NamedTuple

from devicerules.compiler import convolving
from devicerules.compiler.elements import Elements
from devicerules.compiler.fusion import TINY, Fusion, terms
from devicerules.compiler.points import box_of
from devicerules.compiler.replay import function_of
from devicerules.compiler.simplifying import Simplified
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Value, table
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import Line
from devicerules_gpu.indexing import Index
from devicerules_gpu.ir.kernel import LONG, SHORT
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import (
    DTYPES,
    Access,
    Buffer,
    Expressions,
    Loop,
    Origins,
    Sink,
)
from devicerules_gpu.ir.program import Call, Place, Product, Program, Repeat, Step
from devicerules_gpu.shapes import Shape
from devicerules_gpu.updates import COMBINERS

_MOST_UNROLLED, _LONGEST_UNROLLED = 16, 400  # points; expressions
_WORTH_SHARING = 1 << 16  # elements


class Traits(NamedTuple):
    """What a target's kernels are good at."""

    rounds_each_step: bool = False
    """Half precision is computed in float32. A GPU has the time to round it after each step."""
    guards: bool = False
    """Whether a load under a condition is cheap."""
    reorders: bool = False
    """Whether short axes had better lie outermost in memory, so that vectors run along a long one."""


def lower(
    nodes: list[Node], inputs: list[Node], outputs: list[Node], device: Device, traits: Traits
) -> Program:
    lowering = _Lowering(Fusion(nodes, outputs, (), traits.guards), device, Expressions(), traits)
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


class _Lowering(Elements):
    def __init__(self, fusion: Fusion, device: Device, e: Expressions, traits: Traits) -> None:
        super().__init__(fusion, e, traits.rounds_each_step)
        self.device, self._traits = device, traits
        self.steps: list[Step] = []
        self._homes: dict[Node, Place] = {}
        """The carries that nodes may be computed over, which saves a copy at the end of a turn."""
        self._reordered: set[Buffer] = set()
        """Those with the order of axes that a convolution has chosen. What follows from them keeps it."""

    # Nodes in memory

    def visit(self, node: Node) -> None:
        fusion = self.fusion
        if node.operation is table.input or node in fusion.put_off:
            return
        self.origins = {node.origin}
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
        return frozenset(filter(None, self.origins))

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
        if not (order := self._order(node, node)):
            return self.evaluated(node)
        self._loop("set", node, node.shape, place := self._ordered(node.like, order), order=order)
        return place

    def _order(self, node: Node, source: Node) -> Sequence[int]:
        """The axes of `source`, from the outermost in memory. It is empty if `node` is to be dense."""
        shape, long = source.shape, self._long_axis(source.shape)
        may_inherit = self._reordered and len(shape) > 2 and 0 not in shape
        if not (may_inherit or long is not None) or node in self.fusion.outputs:
            return ()
        self.begin(shape)
        value = self.operand(source, tuple([(axis, 1, 0) for axis in range(len(shape))]), source.like.dtype)
        loads = [
            x.detail for x in Loop(shape, [Sink("set", Access(Buffer(value.dtype, 0), 0, ()), value)]).loads()
        ]
        if found := [
            x.strides for x in loads if may_inherit and x.buffer in self._reordered and not x.gathers
        ]:
            strides = min(found, key=lambda strides: strides.count(0))
            return sorted(range(len(shape)), key=lambda axis: -abs(strides[axis] or inf))
        if long is None or self.fusion.wants_rows(node):
            return ()
        last = max(axis for axis, n in enumerate(shape) if n > 1)
        by_rows = [x for x in loads if x.strides[last] and (abs(x.strides[long]) > 1 or x.is_indirect)]
        if by_rows and shape[last] > TINY:
            return ()
        return [*range(long + 1, len(shape)), *range(long + 1)]

    def _long_axis(self, shape: Shape) -> int | None:
        """The last one that is not short, if short ones follow it."""
        if not self._traits.reorders or len(shape) < 2 or 0 in shape:
            return None
        long = max([axis for axis, n in enumerate(shape) if n >= SHORT], default=len(shape) - 1)
        return long if prod(shape[long + 1 :]) > 1 and prod(shape[: long + 1]) >= 2 * LONG else None

    def _ordered(self, like: Spec, order: Sequence[int]) -> Place:
        buffer = Buffer(like.dtype, like.size)
        if self._reordered:
            self._reordered.add(buffer)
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
            is_taken = result in self.fusion.in_place and self.places[start].layout.contiguous
            self.places[result] = self.places[start] if is_taken else self.evaluated(start)
        counter, carries = _dense(body.inputs[0].like), [self.places[x] for x in results]
        self._loop("set", 0, (), counter)
        fusion = Fusion(body.nodes, body.outputs, body.carries, self._traits.guards)
        turn = _Lowering(fusion, self.device, self.e, self._traits)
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
        if (order := self._order(node, source)) and terms(node) <= TINY:
            return self._in_order(node)
        if order and rank:
            place = self._ordered(node.like, order)
        elif rank > 2 and 1 < shape[-1] <= TINY:  # it will be unrolled, so the axis before is the inner loop
            place = Place(place.buffer, Layout.in_order(shape, (rank - 1, *range(rank - 1))))
        target = Place(place.buffer, place.layout.broadcast(source.shape))
        self._loop(node.operation.combiner, source, source.shape, target, fresh=True, order=order)
        return place

    def _joined(self, node: Node) -> Place:
        order = self._order(node, node) if self.fusion.joins_in_kernels(node) and not self._reordered else ()
        place = self._ordered(node.like, order) if order else _dense(node.like)
        for part, index in zip(node.operands, node.statics[1]):
            self._loop("set", part, part.shape, place.follow(index.steps))
        return place

    def _update(self, node: Node) -> Place:
        (base, value, *indices), steps = node.operands, node.statics[0].steps
        first = node
        while first.operands[0] in self.fusion.put_off:
            first = first.operands[0]
        place = self.places[first.operands[0]] if first in self.fusion.in_place else None
        if first is not node or (place is None and self.fusion.is_broad(node) and base not in self._homes):
            if place is None:
                return self._in_order(node)
            self._loop("set", node, node.shape, place)
            return place
        is_sliced = not indices and box_of(node.statics[0], node.shape)
        if place is None and is_sliced and base not in self._homes and (order := self._order(node, base)):
            self._loop("set", base, base.shape, place := self._ordered(node.like, order), order=order)
        if place is None or place.layout.follow(steps) is None:
            place = self.evaluated(base)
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
            self.begin(extents := tuple([shape[axis] for axis in looped]))
            sinks = []
            choices = [
                [(looped.index(axis), 1, 0)] if axis in looped else [(0, 0, k) for k in range(n)]
                for axis, n in enumerate(shape)
            ]
            for point in itertools.product(*choices):
                access = self.access(target, point, indices, line)
                sinks.append(Sink(kind, access, self.operand(value, point, target.buffer.dtype), fresh))
            changing = [
                x for x in sinks if kind != "set" or x.value.detail is None or x.value.detail != x.access
            ]
            return Loop(extents, self._merged(changing or sinks), self._sources())

        loop = build(axes)
        for unrolled, most in self._to_unroll(loop, shape, axes, bool(order)) if len(axes) > 1 else ():
            longer = build([axis for axis in axes if axis not in unrolled])
            if len(longer.expressions) <= most:
                loop = longer
                break
        self.steps.append(loop)

    def _to_unroll(
        self, loop: Loop, shape: Shape, axes: list[int], is_ordered: bool
    ) -> Iterator[tuple[list[int], float]]:
        """Choices of tiny axes, the best first, each with the most expressions that it is worth.

        Vectors need a long inner loop. The loops over a long array of small things become alike, and can be
        merged. And the points along a tiny axis may share much of their work.
        """
        tiny, is_scatter = [axis for axis in axes if shape[axis] <= TINY], loop.sinks[0].access.is_indirect
        if not tiny or (is_scatter and loop.sinks[0].kind == "set"):
            return
        merged = loop.coalesced_extents()
        is_stuck, points = merged[-1] <= TINY, prod([shape[axis] for axis in tiny])
        if self._traits.reorders and max(shape) >= LONG and points <= _MOST_UNROLLED:
            is_batch = len(tiny) == len(axes) - 1 and len(merged) > 1
            if is_stuck or is_batch or (is_ordered and max(axes) in tiny):
                yield tiny, _LONGEST_UNROLLED
            elif prod(shape) >= _WORTH_SHARING:
                yield tiny, min(0.6 * points * len(loop.expressions), _LONGEST_UNROLLED)
        if is_stuck and not is_scatter:
            keep = len(axes) - 1
            while keep > 1 and prod([shape[axis] for axis in axes[keep - 1 :]]) <= TINY:
                keep -= 1
            yield axes[keep:] if axes[-1] in tiny else [], inf

    def _merged(self, sinks: list[Sink]) -> list[Sink]:
        """Unrolled terms of a reduction that go to one place become one sink."""
        if len(sinks) == 1 or sinks[0].kind == "set":
            return sinks
        merged: dict[Access, Sink] = {}
        for sink in sinks:
            if earlier := merged.get(sink.access):
                sink = sink._replace(value=self.e.apply(COMBINERS[sink.kind], earlier.value, sink.value))
            merged[sink.access] = sink
        return list(merged.values())
