"""Turns a loop into launches: cut into chunks, with private copies wherever two chunks could collide.

The cuts follow from the sizes alone, so a result does not depend on the number of threads.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from devicerules_gpu.ir.costs import FUNCTION
from devicerules_gpu.ir.kernel import SHORT, reduces_inner_loops
from devicerules_gpu.ir.loops import MATH, Access, Buffer, Expressions, Loop, Sink
from devicerules_gpu.targets.cpu.panels import STRIP
from devicerules_gpu.updates import identity

WORTH_A_CHUNK = 1 << 17  # scalar operations
MOST_CHUNKS = 64
_WORTH_A_COPY = 64  # additions to each element of a private copy, which must be cleared and added up again
_LONG_SUM = 4096  # additions to one float32 in memory
_FEW_ROWS, _THEIR_STRIP = 128, 2048
_MOST_PANELS = 6
_BEYOND_THE_CACHE = 1 << 19  # bytes
_FLOAT64 = np.dtype("f8")

Axes = list[tuple[int, int]]
"""The extent of each loop, outermost first, and the axis that gives its strides."""


class Split(NamedTuple):
    """How a step may be cut."""

    place: int
    """That of the loop to divide."""
    extent: int
    most_chunks: int
    unit: int = 1
    """A chunk had better take a multiple of so many turns."""
    most_turns: int | None = None

    def share(self, work: int) -> int:
        """The turns that a chunk takes."""
        chunks = max(min(work // WORTH_A_CHUNK, self.most_chunks, MOST_CHUNKS), 1)
        share = -(-self.extent // ((1 << chunks.bit_length() - 1) * self.unit)) * self.unit
        return min(share, self.most_turns or share)


def operations(loop: Loop) -> int:
    return prod(loop.extents) * (2 + sum([FUNCTION if x.name in MATH else 1 for x in loop.expressions]))


def turned(loop: Loop, axes: Axes) -> list[Access]:
    """The accesses that go along the last loop but one, and so are worth a panel."""
    if len(axes) < 2 or axes[-1][0] * axes[-2][0] < 1024 or any(x.access.is_indirect for x in loop.sinks):
        return []
    moves = [x.detail for x in loop.loads()] + [sink.access for sink in loop.sinks]
    (_, down), (_, across) = axes[-2:]
    found = [
        x for x in moves if x.strides[down] == 1 and x.strides[across] > 4 and x.buffer.dtype.itemsize >= 4
    ]
    return [x for x in found if not x.is_indirect and not x.guard][:_MOST_PANELS]


def is_streamed(loop: Loop, x: Access) -> bool:
    count = min(prod([n for n, stride in zip(loop.extents, x.strides) if stride]), x.buffer.size)
    return not x.is_indirect and count * x.buffer.dtype.itemsize >= _BEYOND_THE_CACHE


def longest_short(loop: Loop, axes: Axes, lanes: int) -> int:
    """A light sum over rows of a few vectors takes each at once, so that its totals stay in registers."""
    if (
        len(axes) < 2
        or axes[-1][0] <= SHORT
        or axes[-2][0] <= 4
        or operations(loop) > 32 * prod(loop.extents)
    ):
        return SHORT
    (rows, down), (_, across) = axes[-2:]
    if not all(x.buffer and x.strides[across] in (0, 1) and not x.guard for x in loop.accesses()):
        return SHORT
    sums = [x.access.strides for x in loop.sinks if x.kind != "set" and not x.access.gathers]
    columns = sum(bool(strides[across] and not strides[down]) for strides in sums)
    if any(x.is_indirect for x in loop.accesses()) or not (columns or (sums and rows >= 1024)):
        return SHORT
    return max(8 * lanes // max(columns, 1), SHORT)


def split_of(loop: Loop, axes: Axes, has_panels: bool) -> Split:
    size, inner, width = prod(loop.extents), len(axes) - 1, axes[-1][0]
    most = _most_chunks(loop, axes[0][1])
    if has_panels and width > STRIP:
        return Split(inner, width, MOST_CHUNKS, 16, STRIP)
    if (
        most
        and inner
        and size <= _FEW_ROWS * width
        and width >= STRIP
        and (across := _most_chunks(loop, axes[-1][1])) > 2
    ):
        return Split(
            inner, width, across, 16, None if any(x.access.is_indirect for x in loop.sinks) else _THEIR_STRIP
        )
    if inner and 0 < most <= 2 and axes[1][0] > SHORT // 4 and (parts := _parts_of_rows(loop, axes)) > 1:
        return Split(1, axes[1][0], parts, 16 if inner == 1 else 1)
    return Split(0, axes[0][0], max(most, 1), 1 if inner else 16)


def _most_chunks(loop: Loop, axis: int) -> int:
    """That repay their private copies. None does if the last write must win."""
    colliding = [sink for sink in loop.sinks if not sink.access.strides[axis]]
    if any(sink.kind == "set" for sink in colliding):
        return 0
    if not colliding:
        return prod(loop.extents)
    each = prod(loop.extents) // max(sink.access.buffer.size for sink in colliding)
    return max(each // _WORTH_A_COPY, 2 if each >= 4 else 1)


def _parts_of_rows(loop: Loop, axes: Axes) -> int:
    """Into how many a scatter's rows can be cut, with two cache lines or more for each."""
    extent, axis = axes[1]
    widths = [
        abs(x.access.strides[axis]) * extent * x.access.buffer.dtype.itemsize
        for x in loop.sinks
        if x.access.is_indirect
    ]
    return (
        min(min(widths, default=0) // 128, _most_chunks(loop, axis)) if extent > SHORT or len(axes) > 2 else 0
    )


def _is_single_sum(sink: Sink) -> bool:
    return sink.fresh and sink.kind == "add" and sink.access.buffer.dtype == "f4"


def is_long_sum(loop: Loop, sink: Sink) -> bool:
    """Then it may be kept in a buffer of float64, and be rounded after the loop."""
    return _is_single_sum(sink) and prod(loop.extents) > _LONG_SUM * sink.access.buffer.size


class Copies(NamedTuple):
    """What a loop's reductions need besides it."""

    before: list[Loop]
    after: list[Loop]
    arguments: list[int | Buffer]


def with_copies(loop: Loop, axes: Axes, split: int, chunks: int, e: Expressions) -> Copies:
    """It sends the loop's long sums to buffers of float64."""
    found, buffers = Copies([], [], []), dict[Buffer, tuple[Buffer, Buffer | None, int]]()

    def whole(buffer: Buffer, extents: tuple[int, ...], kind: str, value: Access | float) -> Loop:
        given = (
            e.cast(e.load(value), buffer.dtype)
            if isinstance(value, Access)
            else e.number(value, buffer.dtype)
        )
        strides = (0,) * (len(extents) - 1) + (int(buffer.size != 1 or kind == "set"),)
        return Loop(extents, [Sink(kind, Access(buffer, 0, strides), given)], loop.origins)

    # The unrolled sinks of one reduction share a buffer, and are alike.
    for buffer, sink in {x.access.buffer: x for x in loop.sinks if x.kind != "set"}.items():
        strides, size = [sink.access.strides[axis] for _, axis in axes], buffer.size
        is_shared, in_memory = (
            chunks > 1 and not strides[split],
            not (sink.fresh and reduces_inner_loops(strides)),
        )
        is_wide = is_long_sum(loop, sink) if in_memory else is_shared and _is_single_sum(sink)
        main = Buffer(_FLOAT64, size) if is_wide else buffer
        spacing = -(-size // 16) * 16 if in_memory else size
        others = Buffer(main.dtype, spacing * (chunks - 1)) if is_shared else None
        buffers[buffer] = main, others, spacing
        for blank in filter(None, (main if sink.fresh else None, others) if in_memory else ()):
            found.before.append(whole(blank, (blank.size,), "set", identity(sink.kind, blank.dtype)))
        if others:
            rows = [(n, step) for n, step in [(chunks - 1, spacing), (size, 1)] if n > 1] or [(1, 0)]
            extents, steps = zip(*rows)
            found.after.append(whole(main, extents, sink.kind, Access(others, 0, steps)))
        if is_wide:
            found.after.append(whole(buffer, (size,), "set", Access(main, 0, (1,))))
    for k, sink in enumerate(loop.sinks):
        if sink.kind != "set":
            main, others, spacing = buffers[sink.access.buffer]
            loop.sinks[k], size = sink._replace(access=sink.access._replace(buffer=main)), main.dtype.itemsize
            found.arguments.extend(
                [others or main, sink.access.offset * size, spacing * size if others else 0]
            )
    return found
