"""Lays buffers out in one workspace, each in memory that earlier ones have finished with."""

import bisect
from collections.abc import Sequence

from devicerules_gpu.ir.loops import Buffer

ALIGNMENT = 64


def arrange(uses: Sequence[Sequence[Buffer]], start: int) -> tuple[dict[Buffer, int], int]:
    """Given the buffers that each step uses: their offsets from `start` on, and the bytes needed in all."""
    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    free: list[tuple[int, int]] = []  # starts and stops, in order
    end = start
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in offsets:
                continue
            size = _padded(buffer)
            fitting = [(stop - first, k) for k, (first, stop) in enumerate(free) if stop - first >= size]
            if fitting:
                k = min(fitting)[1]
                first, stop = free[k]
                free[k : k + 1] = [(first + size, stop)] if first + size < stop else []
            else:
                first = free.pop()[0] if free and free[-1][1] == end else end
                end = first + size
            offsets[buffer] = first
        for buffer in buffers:
            if last[buffer] == step:
                last[buffer] = -1
                _release(free, offsets[buffer], offsets[buffer] + _padded(buffer))
    return offsets, end


def _padded(buffer: Buffer) -> int:
    return -(-max(buffer.size * buffer.dtype.itemsize, 1) // ALIGNMENT) * ALIGNMENT


def _release(free: list[tuple[int, int]], first: int, stop: int) -> None:
    k = bisect.bisect(free, (first, stop))
    if k < len(free) and free[k][0] == stop:
        stop = free.pop(k)[1]
    if k and free[k - 1][1] == first:
        k -= 1
        first = free.pop(k)[0]
    free.insert(k, (first, stop))
