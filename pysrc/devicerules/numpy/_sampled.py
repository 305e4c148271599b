"""Functions known by their samples: grids, differences, integrals, interpolation and convolution."""

from math import pi
from typing import Any

import numpy as np

from devicerules.numpy._composing import common, composition, cut, floating, one_of, require, traced, xp
from devicerules.numpy._operands import axes_of, axis_of

__all__ = """bartlett blackman hamming hanning kaiser
convolve correlate diff ediff1d geomspace gradient interp linspace logspace trapezoid
unwrap""".split()


@composition
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None,
    axis: int = 0, *, device: str | None = None,
) -> Any:  # fmt: skip
    require(num >= 0, f"cannot make {num} samples.")
    if device is not None:
        start, stop = (xp.asarray(x, device=device) for x in (start, stop))
    first, last = xp.broadcast_arrays(*map(floating, common(start, stop)))
    intervals = num - bool(endpoint)
    step = (last - first) / max(intervals, 1)
    counts = xp.arange(num, like=first).reshape(num, *[1] * first.ndim)
    samples = counts.astype(first.real.dtype) * step + first
    if endpoint and num != 1:
        samples = xp.where(counts == max(intervals, 1), last, samples)
    if dtype is not None:
        samples = xp.astype(xp.floor(samples) if xp.empty(0, dtype).dtype.kind in "iu" else samples, dtype)
    samples = xp.moveaxis(samples, 0, axis)
    return (samples, step if intervals > 0 else step * np.nan) if retstep else samples


@composition
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None,
    axis: int = 0,
) -> Any:  # fmt: skip
    if xp.ndim(base):
        start, stop, base = xp.broadcast_arrays(*map(traced, (start, stop, base)))
    samples = xp.moveaxis(xp.power(base, linspace(start, stop, num, endpoint)), 0, axis)
    return samples if dtype is None else samples.astype(dtype)


@composition
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    first, last = (x.astype(np.result_type(x, np.float64)) for x in common(start, stop))
    direction = xp.sign(first)
    samples = logspace(xp.log10(first / direction), xp.log10(last / direction), num, endpoint) * direction
    counts = xp.arange(num).reshape(num, *[1] * (samples.ndim - 1))
    samples = xp.where(counts == 0, first, xp.where((counts == num - 1) & bool(endpoint), last, samples))
    return xp.moveaxis(samples if dtype is None else samples.astype(dtype), 0, axis)


@composition
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    require(n >= 0, f"the order {n} is negative.")
    x = traced(a)
    axis = axis_of("diff", axis, x.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [traced(part) for part in (prepend, x, append) if part is not None]
        x = xp.concatenate([part if part.ndim else xp.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        x = (xp.not_equal if x.dtype == bool else xp.subtract)(cut(x, axis, 1, None), cut(x, axis, -1))
    return x


@composition
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(traced(ary).ravel())
    return xp.concatenate([x for x in (to_begin, steps, to_end) if x is not None], None, dtype=steps.dtype)


@composition
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    one_of("edge_order", edge_order, 1, 2)
    y = floating(f)
    axes = axes_of("gradient", axis, y.ndim)
    spacings = varargs or (1.0,)
    spacings *= len(axes) if len(spacings) == 1 and not xp.ndim(spacings[0]) else 1
    require(len(spacings) == len(axes), f"{len(spacings)} spacings do not suit the axes {axes}.")
    slopes = [
        xp.moveaxis(_slope(xp.moveaxis(y, k, -1), h, edge_order), -1, k) for k, h in zip(axes, spacings)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(y: Any, spacing: Any, edge_order: int) -> Any:
    """At each sample, the slope of the parabola through it and its neighbours."""
    count = y.shape[-1]
    require(count > edge_order, f"needs at least {edge_order + 1} samples along an axis, not {count}.")
    require(
        xp.shape(spacing) in ((), (count,)), f"a spacing of shape {xp.shape(spacing)} for {count} samples."
    )
    h = diff(floating(spacing)) if xp.ndim(spacing) else xp.full(count - 1, floating(spacing))
    chords = diff(y) / h
    left, right, span = chords[..., :-1], chords[..., 1:], h[:-1] + h[1:]
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        bend = (right - left) / span
        first, last = first - bend[..., :1] * h[:1], last + bend[..., -1:] * h[-1:]
    # Evenly spaced, the sample itself has no weight, and must not bring in its NaN or its rounding.
    middle = left * h[1:] + right * h[:-1] if xp.ndim(spacing) else y[..., 2:] - y[..., :-2]
    return xp.concatenate([first, middle / span, last], -1, dtype=y.dtype)


@composition
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = traced(y)
    k = axis_of("trapezoid", axis, y.ndim)
    if x is not None:
        dx = (
            diff(x).reshape([-1 if j == k else 1 for j in range(y.ndim)])
            if xp.ndim(x) == 1
            else diff(x, 1, axis)
        )
    return xp.sum((cut(y, k, 1, None) + cut(y, k, -1)) * dx / 2.0, axis)


@composition
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * pi) -> Any:
    x = traced(p)
    axis, steps = axis_of("unwrap", axis, x.ndim), diff(x, axis=axis)
    whole = x.dtype.kind in "iu" and isinstance(period, int)
    half = period // 2 if whole else period / 2
    wrapped = (steps + half) % period - half
    if not whole or period % 2 == 0:
        wrapped = xp.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = xp.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    return xp.concatenate(
        [cut(x, axis, 1), cut(x, axis, 1, None) + xp.cumsum(jumps, axis)], axis, dtype=jumps.dtype
    )


@composition
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """At a knot, the slope is that of the interval to its right; at the last knot, to its left."""
    x, knots, values = (a.astype(np.result_type(a, np.float64)) for a in map(traced, (x, xp, fp)))
    return _interpolated(x, knots, values, left, right, period)  # `xp` is NumPy's name for the knots


def _interpolated(x: Any, knots: Any, values: Any, left: Any, right: Any, period: Any) -> Any:
    fits = knots.ndim == 1 and knots.shape == values.shape and knots.size
    require(fits, f"xp and fp must be vectors of one length, not {knots.shape} and {values.shape}.")
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = x % period, xp.argsort(knots % period)
        knots, values = (knots % period)[order], values[order]
        knots = xp.concatenate([knots[-1:] - period, knots, knots[:1] + period])
        values = xp.concatenate([values[-1:], values, values[:1]])
    above = xp.clip(xp.searchsorted(knots, x, "right"), 1, len(knots) - 1)
    below = xp.maximum(above - 1, 0)
    width = knots[above] - knots[below]
    slope = (values[above] - values[below]) / xp.where(width == 0, 1, width)
    inside = xp.where(width == 0, values[above], values[below] + slope * (x - knots[below]))
    # Beside an infinite or missing value, a knot keeps its own, and so does a level interval.
    level = (x == knots[below]) | (values[above] == values[below])
    inside = xp.where(xp.isnan(inside) & (x == knots[above]), values[above], inside)
    inside = xp.where(xp.isnan(inside) & level & (x == x), values[below], inside)
    inside = xp.where(x > knots[-1], values[-1] if right is None else right, inside)
    return xp.where(x < knots[0], values[0] if left is None else left, inside)


@composition
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """It takes memory for the product of the two lengths. For two long signals, use `fft`."""
    one_of("mode", mode, "full", "same", "valid")
    kernel, signal = sorted(map(xp.atleast_1d, common(a, v)), key=len)
    fits = signal.ndim == kernel.ndim == 1 and kernel.size
    require(fits, f"needs two non-empty vectors, not shapes {xp.shape(a)} and {xp.shape(v)}.")
    reach = len(kernel) - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[mode]
    length, back = len(signal), xp.arange(reach + 1)
    inside = signal[xp.arange(reach, length)[:, None] - back] @ kernel
    if not any(margins):
        return inside
    # At the two ends, the kernel must not meet a padding of zeros: an infinity in it would give NaN.
    ends = xp.concatenate([xp.arange(reach - margins[0], reach), xp.arange(length, length + margins[1])])
    places = ends[:, None] - back
    met = (places >= 0) & (places < length)
    samples, weights = (xp.where(met, x, False) for x in (signal[xp.where(met, places, 0)], kernel))
    outside = (samples[:, None, :] @ weights[:, :, None])[:, 0, 0]
    return xp.concatenate([outside[: margins[0]], inside, outside[margins[0] :]])


@composition
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    x, y = common(a, v)
    if y.size > x.size:  # NumPy then centres "same" from the other end
        return xp.flip(convolve(xp.flip(x), y.conj(), mode))
    return convolve(x, xp.flip(y).conj(), mode)


# Windows


def _across(count: int) -> Any:
    """Even steps from -1 to 1."""
    return xp.arange(1 - count, count, 2) / max(count - 1, 1)


@composition
def bartlett(M: int) -> Any:
    return 1 - abs(_across(M))


@composition
def blackman(M: int) -> Any:
    return 0.42 + 0.5 * xp.cos(pi * _across(M)) + 0.08 * xp.cos(2 * pi * _across(M))


@composition
def hamming(M: int) -> Any:
    return 0.54 + 0.46 * xp.cos(pi * _across(M))


@composition
def hanning(M: int) -> Any:
    return 0.5 + 0.5 * xp.cos(pi * _across(M))


@composition
def kaiser(M: int, beta: Any) -> Any:
    return xp.i0(beta * xp.sqrt(1 - _across(M) ** 2)) / xp.i0(floating(beta).astype(np.float64))
