"""Where the elements of a view lie in a flat buffer."""

from collections.abc import Sequence
from math import isqrt, prod
from typing import Any, NamedTuple

from devicerules_gpu.indexing import Key, Step, diagonal_span, shape_after
from devicerules_gpu.shapes import Shape, inverse, row_major
from devicerules_gpu.sizes.size import Size, divides
from devicerules_gpu.sizes.spans import SPANS, count_of


class Layout(NamedTuple):
    """A shape, with strides and an offset counted in elements."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: Shape) -> "Layout":
        return Layout(shape, row_major(shape))

    @staticmethod
    def in_order(shape: Shape, order: Sequence[int]) -> "Layout":
        """Without gaps, and with the axes in this order in memory, the outermost first."""
        return Layout.dense(tuple([shape[axis] for axis in order])).transpose(inverse(order))

    @staticmethod
    def of(array: Any) -> "Layout":
        """That of an array with NumPy's `strides`."""
        return Layout(array.shape, tuple([stride // array.dtype.itemsize for stride in array.strides]))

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
            if isinstance(item, SPANS):
                shape.append(count_of(item))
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
            while not divides(n, left):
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

    def path(self, base: Shape) -> tuple[Step, ...] | None:
        """Steps that lead from a dense array of shape `base` to this view of it; None if none are found.

        Their number depends on the rank alone, and only the last can be a broadcast.
        """
        if Size in map(type, (*base, *self.shape, self.offset)):
            return None
        if 0 in self.shape:
            return ("reshape", (prod(base),)), ("slice", (range(0),)), ("reshape", self.shape)
        axes = [k for k, n in enumerate(self.shape) if n > 1 and self.strides[k]]
        axes.sort(key=lambda k: -abs(self.strides[k]))
        first = self.offset + sum(min(self.strides[k], 0) * (self.shape[k] - 1) for k in axes)
        steps = _carved(prod(base), first, [(self.shape[k], abs(self.strides[k])) for k in axes])
        if steps is None:
            return None
        steps += [
            ("slice", tuple([range(self.shape[k])[:: 1 if self.strides[k] > 0 else -1] for k in axes])),
            ("transpose", inverse(axes)),
            ("reshape", tuple([n if k in axes else 1 for k, n in enumerate(self.shape)])),
            ("broadcast", self.shape),
        ]
        needed, shape = [], base
        for step in steps:
            whole = {"slice": tuple(map(range, shape)), "transpose": tuple(range(len(shape)))}
            if step[1] != whole.get(step[0], shape):
                needed.append(step)
                shape = shape_after(shape, step)
        return tuple(needed)


def _carved(size: int, first: int, axes: list[tuple[int, int]]) -> list[Step] | None:
    """Steps that cut these axes, each a length and a stride, out of `size` elements, the widest first.

    Each splits the last axis into rows, which are narrow enough to fit and wide enough for the other axes.
    """
    steps: list[Step] = [("reshape", (size,))]
    done: Shape = ()
    for k, (length, stride) in enumerate(axes[:-1]):
        span, needed = (length - 1) * stride, 1 + sum((n - 1) * step for n, step in axes[k + 1 :])
        width = _largest_divisor(stride, size - span)
        if width < needed:
            return None
        start, whole = min(first, size - span - width), tuple(map(range, done))
        steps += [
            ("slice", (*whole, range(start, start + span + width))),
            ("reshape", (*done, span // width + 1, width)),
            ("slice", (*whole, range(0, span // width + 1, stride // width), range(width))),
        ]
        done, size, first = (*done, length), width, first - start
    last = range(first, size, axes[-1][1])[: axes[-1][0]] if axes else first
    return [*steps, ("slice", (*map(range, done), last))]


def _largest_divisor(n: int, limit: int) -> int:
    if n <= limit:
        return n
    return max(d for k in range(1, isqrt(n) + 1) if n % k == 0 for d in (k, n // k) if d <= limit)
