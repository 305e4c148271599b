"""Takes a complex array apart, or puts one together, by a loop over its memory as real numbers."""

from math import prod

import numpy as np

from devicerules_gpu.ir.loops import Access, Buffer, Expressions, Loop, Sink
from devicerules_gpu.ir.program import Call, Place


def move(call: Call, e: Expressions) -> tuple[Loop, Buffer, Buffer] | None:
    """The loop, the real buffer that stands in it for a complex one, and that one. None for other calls."""
    if call.name not in ("real", "imag", "complex"):
        return None
    (whole,), parts = (
        (call.results, call.operands) if call.name == "complex" else (call.operands, call.results)
    )
    buffer, (shape, strides, offset) = whole
    if buffer.dtype.char not in "FD" or not prod(shape):
        return None
    numbers = Buffer(np.finfo(buffer.dtype).dtype, 2 * buffer.size)
    axes = [axis for axis, n in enumerate(shape) if n > 1]

    def within(k: int) -> Access:
        return Access(numbers, 2 * offset + k, tuple([2 * strides[axis] for axis in axes]))

    def apart(place: Place) -> Access:
        layout = place.layout.broadcast(shape)
        return Access(place.buffer, layout.offset, tuple([layout.strides[axis] for axis in axes]))

    if call.name == "complex":
        sinks = [Sink("set", within(k), e.cast(e.load(apart(x)), numbers.dtype)) for k, x in enumerate(parts)]
    else:
        sinks = [Sink("set", apart(parts[0]), e.load(within(call.name == "imag")))]
    return Loop(tuple([shape[axis] for axis in axes]), sinks, call.origins), numbers, buffer
