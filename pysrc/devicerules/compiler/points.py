"""Which element of an array a turn of a kernel's loops is at."""

from devicerules.core.graph import Node
from devicerules.core.primitive import table
from devicerules_gpu.indexing import Index, diagonal_span
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.size import INTEGERS

Coordinate = tuple[int, int, int]
"""A position along one axis: (loop, step, start) means start + step * that loop's counter."""
Point = tuple[Coordinate, ...]
Box = dict[int, int | range]
"""A part of an array: what it takes of each axis, in the order in which it has them."""
Turns = tuple[range, ...]
"""For each loop, the values of its counter."""

ORIGIN: Coordinate = (0, 0, 0)


def box_of(index: Index, shape: Shape) -> Box | None:
    """None unless the index is one slice with steps of 1, of the array or of a transpose."""
    kinds = [kind for kind, _ in index.steps]
    if kinds not in (["slice"], ["transpose", "slice"]):
        return None
    order, key = index.steps[0][1] if len(kinds) > 1 else range(len(shape)), index.steps[-1][1]
    if not all(type(x) is int or (type(x) is range and (x.step == 1 or len(x) < 2)) for x in key):
        return None
    return {axis: key[k] if k < len(key) else range(shape[axis]) for k, axis in enumerate(order)}


def within(box: Box, point: Point, turns: Turns) -> tuple[Point, Turns] | None:
    """The point counted from the box's corner, and those of the turns at which it lies inside, if any."""
    found, left = [], list(turns)
    for axis, item in box.items():
        loop, step, start = point[axis]
        first, count = (item, 1) if isinstance(item, int) else (item.start, len(item))
        start -= first
        if not count or not (step or 0 <= start < count):
            return None
        if step:
            low, high = (-start, count - 1 - start) if step > 0 else (start - count + 1, start)
            left[loop] = range(
                max(left[loop].start, -(-low // abs(step))), min(left[loop].stop, high // abs(step) + 1)
            )
        found += [] if isinstance(item, int) else [(loop, step, start)]
    return (tuple(found), tuple(left)) if all(left) else None


def source_point(view: Node, point: Point) -> Point:
    """The point of a view's operand that the view has at `point`."""
    (argument,), shape = view.statics, view.operands[0].shape
    if view.operation is table.transpose:
        return tuple([point[argument.index(axis)] for axis in range(len(point))])
    if view.operation is table.diagonal:
        row, column, _ = diagonal_span(shape[-2], shape[-1], argument)
        loop, step, start = point[-1]
        return (*point[:-1], (loop, step, start + row), (loop, step, start + column))
    if view.operation is table.reshape:
        long = iter([at for n, at in zip(view.shape, point) if n != 1])
        return tuple([ORIGIN if n == 1 else next(long) for n in shape])
    if view.operation is table.broadcast:
        return point
    rest, found = iter(point), []
    for item in argument:
        if type(item) in INTEGERS:
            found.append((0, 0, item))
            continue
        loop, step, start = next(rest)
        if item is not None:
            found.append((loop, step * item.step, item.start + start * item.step))
    return (*found, *rest)
