"""The values of the three words for convolution, as matrix products, where a device has none of its own."""

from collections.abc import Callable
from math import prod

from devicerules.core.primitive import Formula, Operation, Statics, Value, spec_of, table
from devicerules.rules.vocabulary import op, widened
from devicerules.rules.windows import fold, unfold
from devicerules_gpu.windows import named


def _swapped(x: Value, axis: int) -> Value:
    return op.transpose(x, (*range(axis), axis + 1, axis, *range(axis + 2, len(x.shape))))


def _matrix(x: Value, batch: int, rows: int = 1) -> Value:
    """After the batch, this many axes become the rows, and the rest the columns."""
    return op.reshape(
        x, (*x.shape[:batch], prod(x.shape[batch : batch + rows]), prod(x.shape[batch + rows :]))
    )


def _patches(x: Value, windows: Statics, batch: int) -> Value:
    """A row for each tap of each channel, and a column for each window of each example."""
    return _matrix(unfold(_swapped(x, batch), 0, windows, batch + 1), batch, 1 + len(windows))


def _convolve(x: Value, w: Value, windows: Statics, batch: int) -> Value:
    y = op.matmul(_matrix(w, batch), _patches(x, windows, batch))
    counts = [window.number for window in named(windows)]
    return _swapped(op.reshape(y, (*w.shape[: batch + 1], x.shape[batch], *counts)), batch)


def _convolve_back(y: Value, w: Value, windows: Statics, batch: int) -> Value:
    dtype, y, w = spec_of(y).dtype, widened(_swapped(y, batch)), widened(w)
    patches = op.matmul(_swapped(_matrix(w, batch), batch), _matrix(y, batch))
    patches = op.reshape(patches, (*w.shape[:batch], *w.shape[batch + 1 :], *y.shape[batch + 1 :]))
    return op.cast(_swapped(fold(patches, windows, batch + 1), batch), dtype)


def _correlate(x: Value, y: Value, windows: Statics, batch: int) -> Value:
    w = op.matmul(_matrix(_swapped(y, batch), batch), _swapped(_patches(x, windows, batch), batch))
    return op.reshape(w, (*w.shape[:-1], x.shape[batch + 1], *[window.taps for window in named(windows)]))


def devices_own(operation: Operation, a: Value, windows: Statics) -> Formula | None:
    like = spec_of(a)
    return like.device.convolution(operation.name, like, named(windows))


def _define(operation: Operation, by_products: Callable[[Value, Value, Statics, int], Value]) -> Operation:
    def compute(a: Value, b: Value, windows: Statics) -> Value:
        if own := devices_own(operation, a, windows):
            return own(a, b)
        return by_products(a, b, windows, len(a.shape) - len(windows) - 2)

    operation.fallback = compute
    return operation


CONVOLUTIONS = (
    _define(table.convolve, _convolve),
    _define(table.convolve_back, _convolve_back),
    _define(table.correlate, _correlate),
)
