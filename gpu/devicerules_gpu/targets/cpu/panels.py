"""Where a kernel goes down the columns of a matrix, it uses a panel that holds a few of them as rows."""

from typing import NamedTuple

import numpy as np

from devicerules_gpu.ir.loops import INT64
from devicerules_gpu.targets.cpu.builder import Builder, Value, Vectors

ROWS, STRIP = 16, 512
"""A panel's size. The inner loop of a kernel that has one takes at most a strip."""

PITCH = STRIP + 16  # so that a panel's rows do not compete for one set of the cache


class Transposer(NamedTuple):
    """A function that copies a matrix with the given rows and columns into its transpose."""

    itemsize: int

    def source(self, vectors: Vectors) -> str:
        b, dtype, lanes = (
            Builder(vectors.masked),
            np.dtype(f"f{self.itemsize}"),
            vectors.lanes * 4 // self.itemsize,
        )
        names = "%source_pitch", "%target_pitch", "%rows", "%columns"
        source_pitch, target_pitch, rows, columns = (Value(b, name, INT64) for name in names)
        with b.loop(b.constant(0), rows, lanes) as row, b.loop(b.constant(0), columns, lanes) as column:
            height, width = (b.apply("minimum", x, b.constant(lanes)) for x in (rows - row, columns - column))
            across, down = b.first_lanes(width, lanes), b.first_lanes(height, lanes)
            places = [b.apply("minimum", row + k, rows - 1) * source_pitch + column for k in range(lanes)]
            square = [b.masked_load(b.element("%source", x, dtype), across, dtype) for x in places]
            for place in places:  # for the next panel
                b.prefetch(b.element("%source", place + ROWS + lanes, dtype))
            # Those beyond the last column are stored over it, before it is.
            for k, line in reversed(list(enumerate(b.transposed(square)))):
                place = b.apply("minimum", column + k, columns - 1) * target_pitch + row
                b.masked_store(b.element("%target", place, dtype), down, line)
        parameters = ", ".join(["ptr %source", "ptr %target", *[f"i64 {name}" for name in names]])
        return b.function(f'@kernel({parameters}) "min-legal-vector-width"="512" nounwind')
