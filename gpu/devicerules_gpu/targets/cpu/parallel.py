"""Turns a loop into launches: cut into chunks, with private copies wherever two chunks could collide.

The cuts follow from the sizes alone, so a result does not depend on the number of threads.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from devicerules_gpu.ir.costs import FUNCTION
from devicerules_gpu.ir.kernel import SHORT, Launch, nested, reduces_inner_loops
from devicerules_gpu.ir.loops import MATH, Access, Buffer, Expressions, Loop, Sink
from devicerules_gpu.updates import identity

STRIP = 512
"""If chunks divide the inner loop, each takes at most this much of it, which stays in the first cache."""

_WORTH_A_CHUNK = 1 << 17  # scalar operations
_MOST_CHUNKS = 64
_WORTH_A_COPY = 64  # additions to each element of a private copy, which must be cleared and added up again
_LONG_SUM = 4096  # additions to one float32 in memory
_FLOAT64 = np.dtype("f8")

Axes = list[tuple[int, int]]
"""The extent of each loop, outermost first, and the axis that gives its strides."""


class Chunked(NamedTuple):
    loop: Loop
    launch: Launch
    split: int
    """The loop that the chunks divide."""
    chunks: int
    extra: list[int | Buffer]
    """The arguments that follow the launch's own."""


def launches(loop: Loop, e: Expressions, is_parallel: bool = True) -> Iterator[Chunked]:
    axes = nested(loop)
    split, share, chunks = _cut(loop, axes) if is_parallel and axes else (0, 1, 1)
    if all(sink.kind == "set" for sink in loop.sinks):
        yield Chunked(loop, Launch(loop, axes), split, chunks, [share])
        return

    def run(extents: tuple[int, ...], sink: Sink) -> Iterator[Chunked]:
        return launches(Loop(extents, [sink], loop.origins), e, is_parallel)

    after: list[Iterator[Chunked]] = []
    copies: dict[Buffer, tuple[Buffer, Buffer | None, int]] = {}
    # The unrolled sinks of one reduction share a buffer, and are alike.
    for buffer, sink in {x.access.buffer: x for x in loop.sinks if x.kind != "set"}.items():
        is_shared = chunks > 1 and _collides(loop, sink, axes[split][1])
        in_memory = not sink.fresh or not reduces_inner_loops([sink.access.strides[axis] for _, axis in axes])
        is_wide = in_memory and sink.fresh and sink.kind == "add" and buffer.dtype == "f4"
        is_wide = is_wide and prod(loop.extents) > _LONG_SUM * buffer.size * (chunks if is_shared else 1)
        main = Buffer(_FLOAT64, buffer.size) if is_wide else buffer
        spacing = buffer.size if buffer.size == 1 and not in_memory else -(-buffer.size // 16) * 16
        others = Buffer(main.dtype, spacing * (chunks - 1)) if is_shared else None
        copies[buffer] = main, others, spacing
        for blank in (main if sink.fresh else None, others):
            if blank and in_memory:
                start = e.number(identity(sink.kind, blank.dtype), blank.dtype)
                yield from run((blank.size,), Sink("set", Access(blank, 0, (1,)), start))
        if others:
            kept = [(n, *steps) for n, *steps in [(chunks - 1, 0, spacing), (buffer.size, 1, 1)] if n > 1]
            extents, to, source = (tuple([x[k] for x in kept]) for k in range(3))
            after.append(
                run(extents, Sink(sink.kind, Access(main, 0, to), e.load(Access(others, 0, source))))
            )
        if is_wide:
            total = e.cast(e.load(Access(main, 0, (1,))), buffer.dtype)
            after.append(run((buffer.size,), Sink("set", Access(buffer, 0, (1,)), total)))
    extra: list[int | Buffer] = [share]
    for k, sink in enumerate(loop.sinks):
        if sink.kind != "set":
            main, others, spacing = copies[sink.access.buffer]
            loop.sinks[k] = sink._replace(
                access=sink.access._replace(buffer=main), value=e.cast(sink.value, main.dtype)
            )
            size = main.dtype.itemsize
            extra += [others or main, sink.access.offset * size, spacing * size if others else 0]
    loop.collect(loop.sinks)
    yield Chunked(loop, Launch(loop, axes), split, chunks, extra)
    for steps in after:
        yield from steps


def operations(loop: Loop) -> int:
    return prod(loop.extents) * (2 + sum(FUNCTION if x.name in MATH else 1 for x in loop.expressions))


def _collides(loop: Loop, sink: Sink, axis: int) -> bool:
    """Whether two turns of the loop along this axis may write to one element."""
    return not sink.access.strides[axis]


def _cut(loop: Loop, axes: Axes) -> tuple[int, int, int]:
    """The loop to divide, how many turns of it a chunk takes, and the number of chunks."""
    size, inner = prod(loop.extents), len(axes) - 1
    if size < 1024 or (wanted := min(operations(loop) // _WORTH_A_CHUNK, _MOST_CHUNKS)) < 2:
        return 0, axes[0][0], 1
    has_few_rows = inner and size <= SHORT * SHORT * axes[-1][0] and axes[-1][0] >= max(STRIP, size // 64)
    split = inner if has_few_rows else 0
    extent, axis = axes[split]
    colliding = [sink for sink in loop.sinks if _collides(loop, sink, axis)]
    if any(sink.kind == "set" for sink in colliding):
        return 0, axes[0][0], 1  # the last write must win
    if colliding:
        each = size // max(sink.access.buffer.size for sink in colliding)
        wanted = min(wanted, max(each // _WORTH_A_COPY, 2 if each >= 4 else 1))
    unit = 64 if split == inner else 1
    share = -(-extent // ((1 << wanted.bit_length() - 1) * unit)) * unit
    share = min(share, 4 * STRIP) if has_few_rows else share
    return split, share, -(-extent // share)
