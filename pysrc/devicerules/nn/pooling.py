"""Pooling, with the arguments and layouts of `torch.nn.functional`."""

from typing import Any

from devicerules.core.primitive import detached, spec_of
from devicerules.core.tracer import Tracer, read
from devicerules.nn._sliding import fitted, per_axis, static
from devicerules.numpy._composing import composition, floating, require, traced, xp
from devicerules.numpy._operands import INTP
from devicerules.rules.vocabulary import op, widened
from devicerules.rules.windows import places
from devicerules.special._words import require_real
from devicerules_gpu.windows import Window


def _windows(x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> list[Window]:
    require(x.ndim in (3, 4), f"needs an input of 3 or 4 axes, not of shape {x.shape}.")
    taps, padding = per_axis("kernel_size", kernel_size, 2), per_axis("padding", padding, 2, least=0)
    stride = taps if stride in (None, (), []) else per_axis("stride", stride, 2)
    require(all(p <= k // 2 for p, k in zip(padding, taps)), "padding must be at most half of kernel_size.")
    axes = zip(x.shape[-2:], taps, stride, per_axis("dilation", dilation, 2), padding)
    return [fitted(n, k, s, d, p, p, bool(ceil)) for n, k, s, d, p in axes]


def _without_taps(pooled: Any) -> Any:
    return Tracer(op.reshape(pooled, pooled.shape[2:]))


@composition
def max_pool2d(
    input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The largest element of each window over the last two axes. The first of a tie gets the gradient.

    With `return_indices`, also its position, as `row * width + column`.
    """
    x = traced(input)
    require_real("max_pool2d", x.dtype)
    windows = static(_windows(x, kernel_size, stride, padding, dilation, ceil_mode))
    largest = op.maxpool(read(x), windows)
    if not return_indices:
        return _without_taps(largest)
    values = op.unfold(detached(read(x)), -xp.inf, windows)
    won = op.firsttap((values == detached(largest)) | (values != values), windows)
    indices = op.max(op.where(won, places(spec_of(values), windows), 0), (0, 1))
    return _without_taps(largest), _without_taps(op.cast(indices, INTP))


@composition
def avg_pool2d(
    input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Any:  # fmt: skip
    """The mean of each window over the last two axes. Padding counts as zeros, if it counts."""
    x = floating(input)
    require(divisor_override != 0, "divisor_override must not be 0.")
    windows = _windows(x, kernel_size, stride, padding, 1, ceil_mode)
    total = _without_taps(op.sumpool(widened(read(x)), static(windows)))
    if divisor_override is not None:
        return (total / int(divisor_override)).astype(x.dtype)
    rows, columns = (_counted(w, count_include_pad, ceil_mode) for w in windows)
    counts = xp.reshape(rows, (-1, 1)) * columns if xp.ndim(rows) else rows * columns
    return (total / (counts if type(counts) is int else counts.astype(total.dtype))).astype(x.dtype)


def _counted(w: Window, with_padding: bool, may_overhang: bool) -> Any:
    """How many taps of each window count. What hangs over the padding never does."""
    margin = w.before if with_padding else 0
    if margin == w.before and not may_overhang:
        return w.taps
    starts = xp.arange(w.number) * w.stride - w.before
    return xp.minimum(starts + w.taps, w.length + margin) - xp.maximum(starts, -margin)
