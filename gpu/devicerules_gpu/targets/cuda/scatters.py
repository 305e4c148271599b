"""Rewrites scatters into what threads can do at once: atomics on whole words, or writes in a fixed order."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from devicerules_gpu.devices import device_of_type
from devicerules_gpu.devices.runtime import THREADS
from devicerules_gpu.dtypes import is_half
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import INT64, Access, Buffer, Expression, Expressions, Gather, Loop, Sink
from devicerules_gpu.ir.program import Call, Place
from devicerules_gpu.shapes import row_major
from devicerules_gpu.targets.cuda.schedule import dense_over, grids, part_of
from devicerules_gpu.targets.cuda.source import Grid, template, type_of
from devicerules_gpu.updates import identity


def launches(loop: Loop, e: Expressions, deterministic: bool) -> Iterator[Grid | Call]:
    """The loop as launches. A scatter that needs more than an atomic runs apart from the other sinks."""
    together = []
    for sink in loop.sinks:
        if sink.access.gathers and sink.fresh:
            buffer, sink = sink.access.buffer, sink._replace(fresh=False)
            yield from _fill(buffer, e.number(identity(sink.kind, buffer.dtype), buffer.dtype), e)
        dtype = sink.value.dtype
        if not sink.access.gathers:
            together.append(sink)
        elif sink.kind == "set":
            yield from _last_wins(loop, sink, e)
        elif dtype.itemsize < 4:
            yield from _widened(loop, sink, e, deterministic)
        elif deterministic and dtype.kind == "f" and sink.kind in ("add", "mul"):
            yield from _in_order(loop, sink, e)
        else:
            together.append(sink)
    yield from grids(part_of(loop, together), e)


def _whole(buffer: Buffer) -> Access:
    return Access(buffer, 0, (1,))


def _fill(buffer: Buffer, value: Expression, e: Expressions) -> Iterator[Grid]:
    return grids(Loop((buffer.size,), [Sink("set", _whole(buffer), e.cast(value, buffer.dtype))]), e)


def _position(access: Access) -> Expression:
    """Where an access lands in its buffer; -1 if an index is out of range."""
    indices = tuple([gather.position for gather in access.gathers])
    return Expression("position", INT64, indices, access._replace(buffer=None))  # type: ignore[arg-type]


def _split(loop: Loop, sink: Sink) -> tuple[list[int], list[int]]:
    """The loops that go through a scatter's points, and those that go along the row at each point."""
    strides = list(enumerate(sink.access.strides))
    return [axis for axis, stride in strides if not stride], [axis for axis, stride in strides if stride]


def _over(loop: Loop, axes: list[int], sink: Sink, e: Expressions) -> Iterator[Grid]:
    """Run a sink that depends on only some of the loops."""
    extents = tuple([n if axis in axes else 1 for axis, n in enumerate(loop.extents)])
    return grids(part_of(loop, [sink], extents), e)


def _last_wins(loop: Loop, sink: Sink, e: Expressions) -> Iterator[Grid]:
    """Find the last point for each row, and give the others an index that is out of range."""
    points, gathers = _split(loop, sink)[0], sink.access.gathers
    if points:
        lengths = tuple([gather.length for gather in gathers])
        packed = tuple([gather._replace(stride=step) for gather, step in zip(gathers, row_major(lengths))])
        last = Access(Buffer(INT64, prod(lengths)), 0, (0,) * len(loop.extents), packed)
        turn = _position(Access(last.buffer, 0, dense_over(loop.extents, points)))
        yield from _over(loop, points, Sink("set", last, e.number(0, INT64)), e)
        yield from _over(loop, points, Sink("max", last, turn), e)
        lost = Gather(e.compare("not_equal", e.load(last), turn), 0, 1, None)
        sink = sink._replace(access=sink.access._replace(gathers=(*gathers, lost)))
    yield from grids(part_of(loop, [sink]), e)


def _widened(loop: Loop, sink: Sink, e: Expressions, deterministic: bool) -> Iterator[Grid | Call]:
    """Atomics work on whole words, and half precision accumulates in float32."""
    narrow = sink.access.buffer
    wide = Buffer(np.dtype("f4" if is_half(narrow.dtype) else "i4"), narrow.size)
    sink = sink._replace(access=sink.access._replace(buffer=wide), value=e.cast(sink.value, wide.dtype))
    yield from _fill(wide, e.load(_whole(narrow)), e)
    yield from launches(part_of(loop, [sink]), e, deterministic)
    yield from _fill(narrow, e.load(_whole(wide)), e)


def _in_order(loop: Loop, sink: Sink, e: Expressions) -> Iterator[Grid | Call]:
    """Sort the points by their row, so that one thread can join each element's values in NumPy's order."""
    (points, row), access, extents = _split(loop, sink), sink.access, loop.extents
    count, width = (prod([extents[axis] for axis in axes]) for axes in (points, row))
    values = Buffer(sink.value.dtype, count * width)
    places, order, within_row = Buffer(INT64, count), Buffer(INT64, count), Buffer(INT64, width)
    for axes, buffer, value in [
        (points + row, values, sink.value),
        (points, places, _position(access._replace(strides=(0,) * len(extents)))),
        (row, within_row, _position(access._replace(offset=0, gathers=()))),
    ]:
        yield from _over(loop, axes, Sink("set", Access(buffer, 0, dense_over(extents, axes)), value), e)
    flat = Layout.dense((count,))
    yield Call("argsort", _stable_order, [Place(places, flat)], [Place(order, flat)])
    yield Grid(
        template("in_order", T=type_of(values.dtype), Join=sink.kind.title()),
        -(-values.size // THREADS),
        [access.buffer, 0, values, 0, places, 0, order, 0, within_row, 0, count, width],
        f"{count} x {width}: scatter {sink.kind}, in order",
    )


def _stable_order(keys: Any) -> list[Any]:
    device = device_of_type(type(keys))
    assert device is not None
    return [device.argsort(keys, 0)]
