"""Turns a loop into launches: cut into chunks, with private copies wherever two chunks could collide."""

from collections.abc import Iterator
from functools import partial, reduce
from math import prod
from typing import NamedTuple

import numpy as np

from devicerules_gpu.ir.kernel import Launch, nested, reduces_inner_loops
from devicerules_gpu.ir.loops import MATH, Access, Buffer, Expressions, Loop, Sink
from devicerules_gpu.updates import COMBINERS, identity

_WORTH_A_THREAD = 1 << 18  # scalar operations
_LONG_SUM = 4096  # additions to one float32 in memory


class Chunked(NamedTuple):
    launch: Launch
    chunks: int
    private: list[int | Buffer]
    """The arguments that follow the launch's own."""


def launches(loop: Loop, e: Expressions, threads: int) -> Iterator[Chunked]:
    axes = nested(loop)
    if not any(sink.kind != "set" for sink in loop.sinks):
        yield Chunked(Launch(loop, axes), _chunks(loop, axes, [], threads), [])
        return

    def strides(sink: Sink) -> list[int]:
        return [sink.access.strides[axis] for _, axis in axes]

    # The unrolled sinks of one reduction share a buffer, and are alike.
    targets = {sink.access.buffer: sink for sink in loop.sinks if sink.kind != "set"}
    shared = [buffer for buffer, sink in targets.items() if sink.access.gathers or not any(strides(sink)[:1])]
    chunks = _chunks(loop, axes, shared, threads)
    after: list[Loop] = []
    copies: dict[Buffer, tuple[Buffer, Buffer | None, int]] = {}
    for buffer, sink in targets.items():
        in_memory = not sink.fresh or not reduces_inner_loops(strides(sink))
        wide = in_memory and sink.fresh and sink.kind == "add" and buffer.dtype == "f4"
        wide = wide and prod(loop.extents) > _LONG_SUM * buffer.size
        main = Buffer(np.dtype("f8"), buffer.size) if wide else buffer
        spacing = -(-buffer.size // 16) * 16
        others = Buffer(main.dtype, spacing * (chunks - 1)) if buffer in shared and chunks > 1 else None
        copies[buffer] = main, others, spacing
        for blank in (main if sink.fresh else None, others):
            if blank and in_memory:
                start = e.number(identity(sink.kind, blank.dtype), blank.dtype)
                yield from launches(
                    Loop((blank.size,), [Sink("set", Access(blank, 0, (1,)), start)]), e, threads
                )
        if others or wide:
            parts = [Access(others, k * spacing, (1,)) for k in range(chunks - 1)] if others else []
            total = reduce(
                partial(e.apply, COMBINERS[sink.kind]), map(e.load, [Access(main, 0, (1,)), *parts])
            )
            after.append(
                Loop((buffer.size,), [Sink("set", Access(buffer, 0, (1,)), e.cast(total, buffer.dtype))])
            )
    private: list[int | Buffer] = []
    for k, sink in enumerate(loop.sinks):
        if sink.kind != "set":
            main, others, spacing = copies[sink.access.buffer]
            loop.sinks[k] = sink._replace(
                access=sink.access._replace(buffer=main), value=e.cast(sink.value, main.dtype)
            )
            size = main.dtype.itemsize
            private += [others or main, sink.access.offset * size, spacing * size if others else 0]
    loop.collect(loop.sinks)
    yield Chunked(Launch(loop, axes), chunks, private)
    for step in after:
        yield from launches(step, e, threads)


def operations(loop: Loop) -> int:
    return prod(loop.extents) * (2 + sum(16 if x.name in MATH else 1 for x in loop.expressions))


def _chunks(loop: Loop, axes: list[tuple[int, int]], shared: list[Buffer], threads: int) -> int:
    size = prod(loop.extents)
    if size < 1024 or any(sink.kind == "set" and sink.access.gathers for sink in loop.sinks):
        return 1  # the last write must win
    work = operations(loop)
    if threads == 1 or work < 2 * _WORTH_A_THREAD:
        return 1
    if not shared:  # more chunks than threads, so that a thread that starts late is not waited for
        return min(4 * threads, work // _WORTH_A_THREAD, axes[0][0])
    # Each private copy must be cleared and added up again.
    return max(min(threads, size // (2 * max(buffer.size for buffer in shared)), axes[0][0]), 1)
