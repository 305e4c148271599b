"""Slices whose bounds are traced, in the body of a loop. They become arrays of positions."""

from math import inf
from typing import Any, NamedTuple

from devicerules.core.bodies import COUNT, UnrollError
from devicerules.core.bounds import Linear, linear
from devicerules.core.context import context
from devicerules.core.tracer import Number, Tracer, read
from devicerules.numpy._composing import xp
from devicerules.numpy._operands import is_integer
from devicerules.numpy._varying import Length, Varying, along, most
from devicerules.rules.vocabulary import op
from devicerules_gpu.indexing import Key
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.size import INTEGERS, as_number
from devicerules_gpu.sizes.spans import count_of, counted, sliced


class Slices(NamedTuple):
    key: tuple[Any, ...]
    """It selects the elements, and as many others as the padding takes. None of them is selected twice."""
    lengths: list[Length]
    alike: Key
    """A basic index whose view has the same strides."""


def has_traced_bounds(key: Any) -> bool:
    items = key if type(key) is tuple else (key,)
    return any(isinstance(end, Tracer) for x in items if type(x) is slice for end in (x.start, x.stop))


def new_axes(shape: Shape, key: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The key without its Nones, and one that adds their axes to the result."""
    items = key if type(key) is tuple else (key,)
    rest = tuple([x for x in items if x is not None])
    counts = [len(shape) - len(rest) + 1 if x is ... else x is None or type(x) is slice for x in items]
    return rest, tuple([x if x is None else slice(None) for x, n in zip(items, counts) for _ in range(n)])


def resolved(shape: Shape, key: tuple[Any, ...]) -> Slices:
    items = list(key)
    place = next((k for k, x in enumerate(items) if x is ...), len(items))
    items[place : place + 1] = [slice(None)] * (len(shape) - len(items) + (place < len(items)))
    if len(items) != len(shape) or not all(type(x) is slice or _is_position(x) for x in items):
        raise UnrollError("A slice with traced bounds can stand only beside integers and other slices.")
    axes = [k for k, x in enumerate(items) if type(x) is slice]
    parts = [_part(items[k], shape[k]) for k in axes]
    alike: list[int | range | None] = [0] * len(shape)
    for axis, (k, (start, step, length)) in enumerate(zip(axes, parts)):
        alike[k] = counted(0, most(length), step)
        if all(type(part.start) in INTEGERS and part.step > 0 for part in parts):
            items[k] = slice(start, start + step * most(length), step)
        else:
            items[k] = start + step * along(axis, len(axes), most(length))
    return Slices(tuple(items), [part.length for part in parts], tuple(alike))


def _is_position(x: Any) -> bool:
    return is_integer(x) and type(x) is not bool


class _Part(NamedTuple):
    start: Any
    step: int
    length: Length


class _End(NamedTuple):
    value: Any
    form: Linear


def _part(item: slice, size: int) -> _Part:
    if not has_traced_bounds(item):
        span = sliced(size, item)
        return _Part(span.start, span.step, count_of(span))
    step = 1 if item.step is None else item.step.__index__()
    given = _end(0 if item.start is None else item.start), _end(size if item.stop is None else item.stop)
    width = given[1].form.plus(given[0].form, -1)
    is_bounded = inf not in map(abs, given[0].form.span())
    # Python's own integers may well run past the end, as those of a last batch do, and their loop can unroll.
    is_pythons = type(item.start) is Number and getattr(context.graph, "is_pythons", False)
    if step > 0 and not width.terms and width.number >= 0 and not (is_bounded or is_pythons):
        # Where NumPy would cut this window short, its positions are out of range, and that raises.
        first, stop = given[0].value, given[1].value
        return _Part(
            xp.where((first < 0) & (stop >= 0), size, first), step, len(range(0, width.number, step))
        )
    if type(size) is not int:
        return _of_flexible_axis(given, step, size)
    # Clamping only shortens it, unless a stop below the start counts from the end.
    longest = size if given[1].form.span()[0] < 0 > width.span()[0] else width.greatest()
    start, stop = (_clamped(end, size) for end in given)
    width = stop.form.plus(start.form, -1)
    if step > 0 and not width.terms:
        return _Part(start.value, step, len(range(0, width.number, step)))
    _require_no_step(step)
    least, greatest = (int(max(min(n, size, longest), 0)) for n in width.span())
    # Clamping makes new nodes each time, so then two slices are alike only if their bounds are.
    key = width if _is_exact(given, size) else (given[0].form, given[1].form, size)
    length = Varying(key, Number(read(xp.maximum(stop.value - start.value, 0))), least, greatest)
    if type(start.value) is int:
        return _Part(
            start.value, 1, length._replace(most=min(greatest, size - start.value)) if greatest else 0
        )
    low, high = int(max(start.form.span()[0], 0)), int(min(stop.form.span()[1], size))
    if 0 < high - low <= 2 * greatest:
        return _Part(
            low, 1, length._replace(most=high - low, first=start.value - low if low else start.value)
        )
    return _Part(start.value - size, 1, length if greatest else 0)  # the padding wraps around


def _require_no_step(step: int) -> None:
    if step != 1:
        raise UnrollError("A slice whose length varies can have no step.", "To reverse it, use xp.flip.")


def _of_flexible_axis(given: tuple[_End, _End], step: int, size: Any) -> _Part:
    """Under `export`, nothing bounds the axis. So the slice keeps its place, with all the rest as padding."""
    _require_no_step(step)
    start, stop = (_within(end.value, size) for end in given)
    key = given[0].form, given[1].form, size
    return _Part(0, 1, Varying(key, Number(read(xp.maximum(stop - start, 0))), 0, size, first=start))


def _within(bound: Any, size: Any) -> Any:
    return Number(read(xp.minimum(xp.maximum(xp.where(bound < 0, bound + size, bound), 0), size)))


def _end(bound: Any) -> _End:
    bound = as_number(bound)
    if not isinstance(bound, Tracer) or not is_integer(bound):
        return _End(number := bound.__index__(), Linear(number))
    value = op.cast(read(bound), COUNT)
    return _End(Number(value), linear(value))


def _is_exact(ends: tuple[_End, _End], size: int) -> bool:
    """Whether neither can lie beyond the axis, or change its sign."""
    spans = [end.form.span() for end in ends if end.form.terms]
    return all(low >= 0 and high <= size or -size <= low and high < 0 for low, high in spans)


def _clamped(end: _End, size: int) -> _End:
    low, high = end.form.span()
    if not end.form.terms:
        return _end(slice(end.form.number).indices(size)[1])
    if low >= 0 and high <= size:
        return end
    if -size <= low and high < 0:
        return _end(end.value + size)
    return _end(_within(end.value, size))
