"""Convolutions for our own kernels: one contraction that reads each window where it lies.

Its vectors run along the outputs, so the channels come last in memory.
"""

from devicerules.core.graph import Node
from devicerules.core.primitive import Operation, Statics, Value, table
from devicerules.rules.vocabulary import op, widened
from devicerules.rules.windows import shifted
from devicerules_gpu import shapes
from devicerules_gpu.devices import CPU
from devicerules_gpu.dtypes import is_floating, is_half
from devicerules_gpu.indexing import Index
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import Buffer
from devicerules_gpu.ir.program import Contraction, Place
from devicerules_gpu.sizes.spans import counted, span
from devicerules_gpu.windows import named

_FEWEST_COLUMNS = 4  # with fewer, as in a depthwise convolution, most of each vector would be idle


def suits(operation: Operation, a: Node, b: Node, windows: Statics) -> bool:
    like, batch = a.like, len(a.shape) - len(windows) - 2
    if operation is table.convolve_back and any(w.stride > 1 for w in named(windows)):
        return False
    columns = b.shape[batch + (operation is not table.convolve)]
    is_real = is_floating(like.dtype) and like.dtype == b.like.dtype and like.size * b.like.size > 0
    return (like.device is CPU or like.device.runtime is not None) and is_real and columns >= _FEWEST_COLUMNS


def rewritten(operation: Operation, a: Node, b: Node, windows: Statics) -> Node | None:
    """The same by `convolve` or `correlate` with no padding. None if it is that already."""
    sliding, batch = named(windows), len(a.shape) - len(windows) - 2
    if is_half(a.like.dtype):
        return op.cast(operation(widened(a), widened(b), windows), a.like.dtype)
    if operation is table.convolve_back:
        flips = (*map(span, b.shape[: batch + 2]), *[counted(w.taps - 1, w.taps, -1) for w in sliding])
        order = (*range(batch), batch + 1, batch, *range(batch + 2, len(b.shape)))
        mirrored = [
            (w.number, w.taps, 1, w.dilation, (w.taps - 1) * w.dilation - w.before, w.length) for w in sliding
        ]
        return op.convolve(
            a, op.transpose(op.getindex(b, Index((("slice", flips),))), order), tuple(mirrored)
        )
    if all(w.before == 0 and w.after <= 0 for w in sliding):
        return None
    order = _channels_last(len(a.shape), batch)
    shifts, lengths = [w.before for w in sliding], [w.span for w in sliding]
    padded: Value = shifted(op.transpose(a, order), [*shifts, 0], [*lengths, a.shape[batch + 1]], 0)
    bare = tuple([tuple(w._replace(length=w.span, before=0)) for w in sliding])
    return operation(op.transpose(padded, shapes.inverse(order)), b, bare)


def _channels_last(rank: int, batch: int) -> tuple[int, ...]:
    return (*range(batch + 1), *range(batch + 2, rank), batch + 1)


def lowered(node: Node, signals: Place, other: Place) -> tuple[Contraction, Place]:
    """The step for a node that `rewritten` has left, and the place of its result."""
    sliding, rank = named(node.statics[0]), len(node.shape)
    batch = rank - len(sliding) - 2
    given = list(zip(signals.layout.shape, signals.layout.strides))
    lead, (example, channel, *along) = given[:batch], given[batch:]
    responses = [example, *[(w.number, w.stride * stride) for w, (_, stride) in zip(sliding, along)]]
    taps = [*[(w.taps, w.dilation * stride) for w, (_, stride) in zip(sliding, along)], channel]
    last, slid = _channels_last(rank, batch), range(batch + 2, rank)
    of_filters = (*range(batch), *slid, batch + 1, batch)
    if node.operation is table.convolve:
        axes, other_order, order = [*lead, *responses, *taps], of_filters, last
    else:
        axes, other_order, order = [*lead, *taps, *responses], last, of_filters
    patches = Layout(*zip(*axes), signals.layout.offset)  # type: ignore[arg-type, call-arg]
    result = Place(Buffer(node.like.dtype, node.like.size), Layout.in_order(node.shape, order))
    step = Contraction(
        Place(signals.buffer, patches),
        Place(other.buffer, other.layout.transpose(other_order)),
        Place(result.buffer, result.layout.transpose(order)),
        batch,
    )
    return step, result
