"""Python's `range`, where a bound may be flexible."""

from dataclasses import dataclass
from typing import Any

from devicerules_gpu.sizes.size import Length, Size, as_length, greater, lesser


@dataclass(frozen=True)
class Span:
    start: Length
    count: Length
    step: int

    @property
    def stop(self) -> Length:
        return self.start + self.count * self.step

    def __bool__(self) -> bool:
        return bool(self.count)


SPANS = (range, Span)


def counted(start: Length, count: Length, step: int = 1) -> Any:
    if type(start) is Size or type(count) is Size:
        return Span(start, count, step)
    return range(start, start + count * step, step)


def span(start: Length, stop: Length = None) -> Any:
    """From 0, if there is one bound. The stop must not lie before the start."""
    if stop is None:
        return Span(0, start, 1) if type(start) is Size else range(start)
    return counted(start, stop - start)


def count_of(positions: Any) -> Length:
    return positions.count if type(positions) is Span else len(positions)


def sliced(length: Length, item: slice) -> Any:
    """`range(length)[item]`."""
    if Size not in (type(length), type(item.start), type(item.stop)):
        return range(length)[item]
    step = range(0, 1, 1 if item.step is None else item.step).step
    start, stop = (x if x is None else as_length(x) for x in (item.start, item.stop))
    if step < 0:
        start, stop = (x if x is None else -1 - x for x in (start, stop))
        mirrored = sliced(length, slice(start, stop, -step))
        return counted(length - 1 - mirrored.start, count_of(mirrored), step)
    # A bound that overshoots only empties the slice, unless it is clamped here.
    start = 0 if start is None else start if start >= 0 else greater(length + start, 0)
    stop = length if stop is None else lesser(stop, length) if stop >= 0 else length + stop
    return counted(start, (greater(stop - start, 0) + step - 1) // step, step)
