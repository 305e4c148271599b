"""Where the elements of a view lie in a flat buffer."""

from math import prod
from typing import NamedTuple

from devicerules_gpu.indexing import Key, Step, diagonal_span
from devicerules_gpu.shapes import Shape, row_major


class Layout(NamedTuple):
    """A shape, with strides and an offset counted in elements."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: Shape) -> "Layout":
        return Layout(shape, row_major(shape))

    @property
    def contiguous(self) -> bool:
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, row_major(self.shape)))

    def follow(self, steps: tuple[Step, ...]) -> "Layout | None":
        """The layout after these views; None if a reshape among them would need a copy."""
        layout: Layout | None = self
        for kind, argument in steps:
            layout = layout and getattr(layout, kind)(argument)
        return layout

    def slice(self, key: Key) -> "Layout":
        shape, strides, offset, axis = [], [], self.offset, 0
        for item in key:
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            stride = self.strides[axis]
            axis += 1
            if isinstance(item, range):
                shape.append(len(item))
                strides.append(stride * item.step)
                offset += stride * item.start if item else 0
            else:
                offset += stride * item
        return Layout((*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]), offset)

    def transpose(self, order: tuple[int, ...]) -> "Layout":
        shape = tuple([self.shape[axis] for axis in order])
        return Layout(shape, tuple([self.strides[axis] for axis in order]), self.offset)

    def diagonal(self, offset: int) -> "Layout":
        row, column, length = diagonal_span(self.shape[-2], self.shape[-1], offset)
        down, across = self.strides[-2:]
        start = self.offset + row * down + column * across
        return Layout((*self.shape[:-2], length), (*self.strides[:-2], down + across), start)

    def broadcast(self, shape: Shape) -> "Layout":
        kept = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides)]
        return Layout(shape, (0,) * (len(shape) - len(kept)) + tuple(kept), self.offset)

    def reshape(self, shape: Shape) -> "Layout | None":
        if prod(shape) == 0:
            return Layout(shape, row_major(shape), self.offset)
        # From the last axis on, new axes use up runs of old axes that are contiguous with each other.
        old = [(n, stride) for n, stride in zip(self.shape, self.strides) if n != 1]
        strides, left, stride = [], 1, 1
        for n in reversed(shape):
            while left % n:
                length, step = old.pop()
                if left == 1:
                    stride = step
                elif step != stride * left:
                    return None
                left *= length
            strides.append(stride)
            left //= n
            stride *= n
        return Layout(shape, tuple(reversed(strides)), self.offset)
