"""The opaque index that rules pass around: a path of views, then integer arrays on the leading axes."""

from functools import lru_cache, reduce
from math import prod
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu import shapes
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, BadIndexError, Error, Line, RangeError
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.size import INTEGERS, Size, as_length, greater, is_within, lesser
from devicerules_gpu.sizes.spans import SPANS, count_of, counted, sliced, span

Key = tuple[int | range | None, ...]
"""A basic index, resolved against a shape. Axes that it leaves out at the end are taken whole.

Under `export`, a `Size` may stand for an integer, and a `Span` for a range."""

Step = tuple[str, Any]
"""One view: ("slice", key), ("transpose", order), ("reshape", shape), ("diagonal", offset) or
("broadcast", shape). Devices and layouts have a method of each name."""


class Index(NamedTuple):
    steps: tuple[Step, ...] = ()
    arrays: tuple[Any, ...] = ()
    row: int | None = None
    """A hint from `of_row`: the index is just this integer on the first axis."""

    @staticmethod
    @lru_cache(maxsize=1 << 12)
    def of_row(row: int) -> "Index":
        return Index((("slice", (row,)),), (), row)

    @staticmethod
    def basic(shape: Shape, key: Any) -> "Index":
        """The index for NumPy's basic `key`."""
        return Index((("slice", resolve(shape, key if type(key) is tuple else (key,))),))

    def then(self, index: "Index") -> "Index":
        """`index`, applied to this view. Views of one kind merge, or `x = x[1:]` in a loop would cost n^2."""
        if not self.steps:
            return index
        if not index.steps or (merged := _merged(self.steps[-1], index.steps[0])) is None:
            return Index(self.steps + index.steps, index.arrays)
        return Index((*self.steps[:-1], merged, *index.steps[1:]), index.arrays)

    def viewed(self, shape: Shape) -> Shape:
        """The shape that the steps lead to."""
        return viewed(shape, self.steps)

    def selected(self, shape: Shape) -> Shape:
        """The shape of what the whole index selects."""
        shape = self.viewed(shape)
        return self.points + shape[len(self.arrays) :] if self.arrays else shape

    def covers(self, shape: Shape) -> bool:
        """Whether it is sure to select every element."""
        if self.row is not None:
            return shape[0] == 1
        spare = prod(self.viewed(shape)) - prod(shape)
        return not self.arrays and type(spare) is int and spare >= 0

    @property
    def points(self) -> Shape:
        """The shape that the integer arrays broadcast to."""
        return shapes.broadcast("indexing", [array.shape for array in self.arrays])


WHOLE = Index()


def _merged(first: Step, second: Step) -> Step | None:
    (kind, old), (next_kind, new) = first, second
    if kind != next_kind or kind == "diagonal":
        return None
    if kind == "transpose":
        return kind, tuple([old[axis] for axis in new])
    if kind != "slice":
        return second
    if None in old or None in new:
        return None
    rest = iter(new)
    key = [item if type(item) in INTEGERS else _within(item, next(rest, None)) for item in old]
    return kind, (*key, *rest)


def _within(outer: Any, item: Any) -> Any:
    if item is None:
        return outer
    if type(item) in SPANS:
        return counted(_within(outer, item.start), count_of(item), outer.step * item.step) or range(0)
    return outer.start + item * outer.step


OVERFLOW = -(1 << 31) + 63
"""An index is the one thing that a kernel checks. So this one reports an integer that has grown too large."""


def overflowed(line: Line | None = None) -> RangeError:
    return RangeError("A Python integer in a loop has outgrown 64 bits.", "Compute with floats.", line)


def out_of_range(position: Any, axis: int, length: int) -> Error:
    if position == OVERFLOW:
        return overflowed()
    return BadIndexError(
        f"indexing: index {position} is out of bounds for axis {axis} with size {length}.",
        f"Indices run from {-length} to {length - 1}." if length else "That axis is empty.",
    )


def resolve(shape: Shape, key: tuple[Any, ...]) -> Key:
    """`key` with its ellipsis spelled out, its slices as ranges and its integers checked."""
    spare = len(shape) - sum(item is not None and item is not ... for item in key)
    if spare < 0:
        raise BadIndexError(f"indexing: {len(shape) - spare} indices are too many for shape {shape}.")
    if sum(item is ... for item in key) > 1:
        raise BadIndexError("indexing: an index can only have a single ellipsis.")
    resolved: list[int | range | None] = []
    axis = 0
    for item in key:
        if item is None:
            resolved.append(None)
        elif item is ...:
            resolved += map(span, shape[axis : axis + spare])
            axis += spare
        else:
            length = shape[axis]
            if type(item) is slice:
                resolved.append(_span(length, item))
            else:
                given = as_length(item)
                resolved.append(position := given + length if given < 0 else given)
                if not is_within(position, length):
                    raise out_of_range(given, axis, length)
            axis += 1
    return tuple(resolved)


def basic(shape: Shape, key: Any) -> tuple[Index, Shape, bool] | None:
    """For a key of integers, slices, None and an ellipsis alone: its index, the shape that it selects, and
    whether NumPy gives a scalar for it. None for any other key, or a bad one."""
    if Size in map(type, shape):
        return None
    if type(key) in _INTEGERS and shape and -shape[0] <= (row := int(key)) < shape[0]:
        return Index.of_row(row % shape[0]), shape[1:], len(shape) == 1
    items = key if type(key) is tuple else (key,)
    kinds = list(map(type, items))
    if EllipsisType in kinds:
        place, spare = kinds.index(EllipsisType), len(shape) + 1 + kinds.count(NoneType) - len(items)
        if spare < 1 or len(items) == 1:  # it may select a 0-d array, or need no index at all
            return None
        items = (*items[:place], *[slice(None)] * spare, *items[place + 1 :])
    resolved: list[int | range | None] = []
    kept, axis, is_whole = [], 0, True
    for item in items:
        if item is None:
            kept.append(1)
        elif axis == len(shape):
            return None
        elif type(item) in _INTEGERS:
            if not -shape[axis] <= (item := int(item)) < shape[axis]:
                return None
            item, axis, is_whole = item % shape[axis], axis + 1, False
        elif type(item) is slice and {type(item.start), type(item.stop), type(item.step)} <= _BOUNDS:
            if item.step == 0:
                return None
            item = range(*item.indices(shape[axis]))
            kept.append(len(item))
            axis, is_whole = axis + 1, is_whole and item == range(shape[axis])
        else:
            return None
        resolved.append(item)
    selected = (*kept, *shape[axis:])
    # A key that only adds axes is a reshape, whose gradient needs no buffer.
    step = ("reshape", selected) if is_whole else ("slice", tuple(resolved))
    return tuple.__new__(Index, ((step,), (), None)), selected, not selected


_INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_BOUNDS = _INTEGERS | {NoneType}


def _span(length: int, item: slice) -> range:
    try:
        return sliced(length, item)
    except Error:
        raise
    except TypeError:
        raise ArgumentTypeError(
            f"indexing: the bounds of a slice must be integers or None, not those of {item}.",
            "Divide with //, or convert with int().",
        ) from None
    except ValueError:
        raise ArgumentError("indexing: the step of a slice cannot be zero.") from None


@lru_cache(maxsize=1 << 12)
def as_slices(key: Key) -> tuple[Any, ...]:
    """The key as array libraries take it."""
    items: list[Any] = list(key)
    for k, x in enumerate(key):
        if type(x) is range:
            items[k] = slice(x.start, x.stop if x.stop >= 0 else None, x.step) if x else slice(0, 0)
    return tuple(items)


def diagonal_span(rows: int, columns: int, offset: int) -> tuple[int, int, int]:
    """The first row, the first column and the length of a diagonal."""
    row, column = max(-offset, 0), max(offset, 0)
    length = greater(lesser(rows - row, columns - column), 0)
    return (row, column, length) if length else (0, 0, 0)


@lru_cache(maxsize=1 << 12)
def viewed(shape: Shape, steps: tuple[Step, ...]) -> Shape:
    return reduce(shape_after, steps, shape)


def shape_after(shape: Shape, step: Step) -> Shape:
    kind, argument = step
    if kind == "slice":
        kept = [1 if item is None else count_of(item) for item in argument if type(item) not in INTEGERS]
        return (*kept, *shape[len(argument) - argument.count(None) :])
    if kind == "transpose":
        return tuple([shape[axis] for axis in argument])
    if kind == "diagonal":
        return (*shape[:-2], diagonal_span(shape[-2], shape[-1], argument)[2])
    return argument
