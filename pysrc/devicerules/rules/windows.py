"""The words for sliding windows, composed of views, joins and updates."""

from collections.abc import Sequence
from math import inf

from devicerules.core.primitive import Statics, Value, spec_of
from devicerules.rules.vocabulary import op, widened
from devicerules_gpu import shapes
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.size import greater, lesser
from devicerules_gpu.sizes.spans import counted, span
from devicerules_gpu.updates import POSITION, identity
from devicerules_gpu.windows import Window, Windows, named

_MOST_SLICES = 16  # beyond this many taps on one axis, a gather costs less than a slice for each


def unfold(x: Value, padding: float, windows: Statics, at: int = 0) -> Value:
    """From (..., lengths) to (..., counts), with the taps as new axes from `at` on."""
    sliding, like = named(windows), spec_of(x)
    padding = identity("max", like.dtype) if padding == -inf else padding
    x = shifted(x, [w.before for w in sliding], [w.span for w in sliding], padding)
    if all(w.tiles for w in sliding):
        tiled, order = _tiling(like.shape[: -len(sliding)], sliding, at)
        return op.transpose(op.reshape(x, tiled), order)
    for w in reversed(sliding):  # each step adds one axis and moves to the one before, so this stays put
        x = _unfolded(x, w, len(like.shape) - 1, at)
    return x


def fold(y: Value, windows: Statics, at: int = 0) -> Value:
    """Each element's sum over the taps that read it. The axes of the taps may broadcast."""
    sliding, rank, dtype = named(windows), len(windows), spec_of(y).dtype
    y = op.broadcast(y, (*y.shape[:at], *[w.taps for w in sliding], *y.shape[at + rank :]))
    lead = y.shape[:at] + y.shape[at + rank : -rank]
    if all(w.tiles for w in sliding):
        order = _tiling(lead, sliding, at)[1]
        y = op.reshape(op.transpose(y, shapes.inverse(order)), (*lead, *[w.span for w in sliding]))
    else:
        for w in sliding:
            y = _folded(widened(y), w, len(lead) + rank - 1, at)
    return op.cast(shifted(y, [-w.before for w in sliding], [w.length for w in sliding], 0), dtype)


def places(like: Spec, windows: Statics) -> Value:
    """For each tap of an unfolded array, the element that it reads, counted over the last axes."""
    lengths = tuple([w.length for w in named(windows)])
    plane = spec(shapes.padded(lengths, len(like.shape) - len(windows)), POSITION, like.device)
    return unfold(op.positions(plane), identity("min", POSITION), windows)


def firsttap(candidates: Value, windows: Statics) -> Value:
    """Of the candidates in each window, the first that is no padding."""
    order = op.where(candidates, places(spec_of(candidates), windows), identity("min", POSITION))
    return order == op.min(order, op.tapaxes(windows))


op.unfold, op.fold, op.firsttap = unfold, fold, firsttap
op.tapaxes = lambda windows: tuple(range(len(windows)))


def shifted(x: Value, shifts: Sequence[int], lengths: Sequence[int], padding: float) -> Value:
    """`x` moved along its last axes, and padded or cut to these lengths."""
    lead, old = x.shape[: -len(lengths)], x.shape[-len(lengths) :]
    kept = [span(max(-s, 0), greater(lesser(m, n - s), max(-s, 0))) for s, m, n in zip(shifts, old, lengths)]
    like = spec_of(x).with_shape((*lead, *lengths))
    if not all(kept):
        return op.full(padding, like)
    if kept != list(map(span, old)):
        x = op.getindex(x, _sliced(lead, *kept))
    if x.shape == like.shape:
        return x
    moved = [span(part.start + s, part.stop + s) for part, s in zip(kept, shifts)]
    return op.set_in_place(op.full(padding, like), x, _sliced(lead, *moved))


def _sliced(whole: Shape, *key: int | range) -> Index:
    return Index((("slice", (*map(span, whole), *key)),))


def _tiling(lead: Shape, sliding: Windows, at: int) -> tuple[Shape, tuple[int, ...]]:
    """The shape that sets the taps apart, and the order that brings them to `at`."""
    first, end = len(lead), len(lead) + 2 * len(sliding)
    order = (*range(at), *range(first + 1, end, 2), *range(at, first), *range(first, end, 2))
    return (*lead, *[n for w in sliding for n in (w.number, w.taps)]), order


def _tap(shape: Shape, w: Window, k: int, axis: int) -> Index:
    return _sliced(shape[:axis], counted(k * w.dilation, w.number, w.stride))


def _every_tap(like: Spec, w: Window, axis: int) -> Index:
    """It selects (taps, windows, the other axes)."""
    taps, windows = (op.positions(spec(n, POSITION, like.device)) for n in ((w.taps, 1), (1, w.number)))
    order = (axis, *[k for k in range(len(like.shape)) if k != axis])
    return Index((("transpose", order),), (taps * w.dilation + windows * w.stride,))


def _gathered_order(rank: int, axis: int, at: int) -> tuple[int, ...]:
    return (at, axis + 1, *[k for k in range(rank) if k not in (at, axis + 1)])


def _unfolded(x: Value, w: Window, axis: int, at: int) -> Value:
    if w.taps > _MOST_SLICES:
        order = shapes.inverse(_gathered_order(len(x.shape) + 1, axis, at))
        return op.transpose(op.getindex(x, _every_tap(spec_of(x), w, axis)), order)
    taps = [op.getindex(x, _tap(x.shape, w, k, axis)) for k in range(w.taps)]
    taps = [op.reshape(tap, (*tap.shape[:at], 1, *tap.shape[at:])) for tap in taps]
    slots = tuple([_sliced(x.shape[:at], range(k, k + 1)) for k in range(w.taps)])
    return op.concatenate(*taps, at, slots) if w.taps > 1 else taps[0]


def _folded(y: Value, w: Window, axis: int, at: int) -> Value:
    shape = y.shape[:at] + y.shape[at + 1 :]
    like = spec_of(y).with_shape((*shape[:axis], w.span, *shape[axis + 1 :]))
    x = op.full(0, like)
    if w.taps > _MOST_SLICES:
        y = op.transpose(y, _gathered_order(len(y.shape), axis, at))
        return op.add_in_place(x, y, _every_tap(like, w, axis))
    for k in range(w.taps):
        x = op.add_in_place(x, op.getindex(y, _sliced(y.shape[:at], k)), _tap(like.shape, w, k, axis))
    return x
