"""Launches the kernel for `linear_sum_assignment`."""

from collections.abc import Iterator
from math import prod

import numpy as np

from devicerules_gpu.ir.loops import Access, Buffer, Expressions, Loop, Sink
from devicerules_gpu.ir.program import Place
from devicerules_gpu.shapes import row_major
from devicerules_gpu.targets.cuda.schedule import grids
from devicerules_gpu.targets.cuda.source import Grid, template, type_of


def launches(cost: Place, pairs: Place, e: Expressions) -> Iterator[Grid]:
    buffer, (shape, strides, offset) = cost
    if 0 in shape:
        return
    if not cost.layout.contiguous:
        value, buffer = e.load(Access(buffer, offset, strides)), Buffer(buffer.dtype, prod(shape))
        yield from grids(Loop(shape, [Sink("set", Access(buffer, 0, row_major(shape)), value)]), e)
        offset = 0
    matrices, (height, width) = prod(shape[:-2]), shape[-2:]
    rows, columns, transposed = min(height, width), max(height, width), height > width
    prices = Buffer(np.dtype("f8"), matrices * (rows + 2 * columns))
    links = Buffer(np.dtype("i4"), matrices * (rows + 3 * columns))
    buffers = [buffer, offset * buffer.dtype.itemsize, pairs.buffer, 0, prices, 0, links, 0]
    steps = (1, width) if transposed else (width, 1)
    yield Grid(
        template("assignment", T=type_of(buffer.dtype)),
        matrices,
        [*buffers, *steps, rows, columns, int(transposed), matrices],
        f"{matrices} x {height} x {width}: assignment",
    )
