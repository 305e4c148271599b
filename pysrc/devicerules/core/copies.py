"""In MLX a slice or a reshape is a copy, and here it is a view. This warns where the two part ways:
when an array is used after a write through another that it shares elements with."""

import warnings
from typing import NamedTuple

import numpy as np

from devicerules_gpu.errors import Line, library_frames, users_line
from devicerules_gpu.indexing import Step
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.shapes import Shape


class _Write(NamedTuple):
    through: int
    """The identity of the tracer. A later one that has the same has never been without this write."""
    steps: tuple[Step, ...]
    line: Line


class Writes:
    """The writes to one MLX array and its views."""

    def __init__(self, base: object, shape: Shape) -> None:
        self._base, self._dense = id(base), Layout.dense(shape)
        self._writes: list[_Write] = []
        self._seen = 0
        self._warned = False

    def add(self, through: object, steps: tuple[Step, ...]) -> None:
        self._writes.append(_Write(id(through), steps, users_line()))

    def hand_over(self, view: object, to: object) -> None:
        """The view has been assigned to its own place in `to`, as in `x[i] += v`. MLX would agree again."""
        for k in reversed(range(len(self._writes))):
            if self._writes[k].through != id(view):
                break
            self._writes[k] = self._writes[k]._replace(through=id(to))

    def check_whole(self) -> int:
        """Note a use of the base. Return the number of writes."""
        for write in self._writes[self._seen :]:
            if write.through != self._base:
                self._warn(write)
        self._seen = len(self._writes)
        return self._seen

    def check_view(self, view: object, steps: tuple[Step, ...], seen: int) -> int:
        """Note a use of a view that was made, or last used, after `seen` writes. Return their number now."""
        for write in self._writes[seen:]:
            if write.through != id(view) and not self._warned and self._overlap(steps, write.steps):
                self._warn(write)
        return len(self._writes)

    def _overlap(self, first: tuple[Step, ...], second: tuple[Step, ...]) -> bool:
        one, other = self._dense.follow(first), self._dense.follow(second)
        if one is None or other is None:
            return True
        memory = np.empty(self._dense.shape, np.uint8)  # never touched
        a, b = (np.ndarray(x.shape, np.uint8, memory, x.offset, x.strides) for x in (one, other))
        return np.shares_memory(a, b)

    def _warn(self, write: _Write) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"This array has changed through a view, by the write at {write.line}\n"
                "  A traced array's slices and reshapes are views, as in NumPy, but MLX's own are copies, "
                "so the function gives another result on its own.\n"
                "  Write to the array itself, as in x[i, j] = v, or take xp.copy of the slice.",
                stacklevel=len(library_frames()),
            )
