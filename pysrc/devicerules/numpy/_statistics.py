"""Quantiles, weighted moments, and the reductions that leave NaN out."""

from math import inf, nan
from typing import Any

import numpy as np

from devicerules.core.primitive import NUMBERS
from devicerules.core.tracer import Number, is_array
from devicerules.numpy._composing import (
    as_last_axis,
    composition,
    floating,
    on_host,
    one_of,
    require,
    traced,
    xp,
)
from devicerules.numpy._indexing import deliver
from devicerules.numpy._operands import axes_of, unsupported
from devicerules_gpu.dtypes import is_floating

__all__ = """average corrcoef cov median nanargmax nanargmin nanmax nanmean nanmedian nanmin nanpercentile
nanprod nanquantile nanstd nansum nanvar percentile quantile""".split()

_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = ("lower", "higher", "nearest", "inverted_cdf")


def _place(method: str, q: Any, count: Any) -> Any:
    """Where the quantile lies among `count` sorted values."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return count * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "inverted_cdf":
        return xp.ceil(count * q - 1)
    place = (count - 1) * q
    return {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.rint}.get(method, xp.positive)(place)


@composition
def _quantiles(name: str, a: Any, q: Any, axis: Any, method: str, keepdims: bool) -> Any:
    scale, skip_nan = 100 if "percent" in name else 1, name.startswith("nan")
    one_of("method", method, "linear", "midpoint", *_PICKING, *_PLOTTING_POSITIONS)
    if not is_array(q) and not (isinstance(q, (list, tuple)) and any(map(is_array, q))):
        given = on_host(q, "q")
        require(((given >= 0) & (given <= scale)).all(), f"q must lie between 0 and {scale}, but is {q}.")
    x, levels = traced(a), floating(q) / scale
    require(x.dtype.kind != "c", "complex numbers have no order.")
    if method not in _PICKING:
        x = (
            floating(x)
            if type(q) in (*NUMBERS, Number)
            else floating(x).astype(np.result_type(floating(x), levels))
        )
    x, kept = as_last_axis(x, axis)
    x = xp.sort(x) if x.shape[-1] else xp.full((*x.shape[:-1], 1), nan, floating(x).dtype)
    count = xp.sum(x == x, -1, keepdims=True) if skip_nan else xp.full((1,) * x.ndim, x.shape[-1])
    flat, last = levels.ravel(), xp.maximum(count - 1, 0)
    place = xp.clip(_place(method, flat, count), 0, last)
    # The last place counts as the end of the last interval, which gives q its slope there.
    below = xp.floor(place if method != "linear" else xp.minimum(place, xp.maximum(last - 1, 0))).astype(int)
    above = xp.ceil(place).astype(int) if method == "midpoint" else xp.minimum(below + 1, last)
    low, high = xp.take_along_axis(x, below), xp.take_along_axis(x, above)
    if method in _PICKING:
        result = low
    elif method == "midpoint":
        result = xp.where(above == below, low, low / 2 + high / 2)
    else:
        share = (place - below).astype(x.dtype)
        result = xp.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    if is_floating(x.dtype):
        result = xp.where((flat < 0) | (flat > 1), nan, result)
        result = result if skip_nan else xp.where(xp.isnan(x[..., -1:]), x[..., -1:], result)
    return xp.moveaxis(result, -1, 0).reshape(levels.shape + (kept if keepdims else x.shape[:-1]))


def _quantile_function(name: str) -> Any:
    def function(
        a: Any, q: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False,
        method: str = "linear", keepdims: bool = False, *, weights: Any = None,
    ) -> Any:  # fmt: skip
        unsupported(name, weights=weights is not None)
        return deliver(_quantiles(name, a, q, axis, method, keepdims), out)

    function.__name__ = function.__qualname__ = name
    return function


quantile, nanquantile = _quantile_function("quantile"), _quantile_function("nanquantile")
percentile, nanpercentile = _quantile_function("percentile"), _quantile_function("nanpercentile")


def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    return deliver(_quantiles("median", a, 0.5, axis, "midpoint", keepdims), out)


def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    return deliver(_quantiles("nanmedian", a, 0.5, axis, "midpoint", keepdims), out)


@composition
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """Weights that sum to zero give NaN, where NumPy raises."""
    x = floating(a)
    if weights is None:
        result = xp.mean(x, axis, keepdims=keepdims)
        return (result, xp.full_like(result, x.size / max(result.size, 1))) if returned else result
    w, axes = traced(weights), axes_of("average", axis, x.ndim)
    if w.shape != x.shape:
        fits = axis is not None and w.shape == tuple(x.shape[k] for k in axes)
        require(fits, f"weights of shape {w.shape} match neither shape {x.shape} nor its axis {axis}.")
        w = w.transpose(np.argsort(axes).tolist()).reshape(
            [n if k in axes else 1 for k, n in enumerate(x.shape)]
        )
    w = w.astype(np.result_type(x, w))
    total = xp.sum(w, axis, keepdims=keepdims)
    result = xp.sum(x * w, axis, keepdims=keepdims) / total
    return (result, xp.broadcast_to(total, result.shape)) if returned else result


@composition
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None,
    fweights: Any = None, aweights: Any = None, *, dtype: Any = None,
) -> Any:  # fmt: skip
    given = [traced(a) for a in (m, y) if a is not None]
    require(all(a.ndim <= 2 for a in given), f"needs vectors or matrices, not {[a.shape for a in given]}.")
    x = xp.vstack([a.T if a.ndim == 2 and not rowvar else a for a in given])
    x = x.astype(np.result_type(x, np.float64) if dtype is None else dtype)
    ddof = int(not bias) if ddof is None else ddof
    w = ones = xp.ones(x.shape[1], x.real.dtype)
    for weights in (fweights, aweights):
        if weights is not None:
            require(
                xp.shape(weights) == w.shape, f"{len(w)} samples, but weights of shape {xp.shape(weights)}."
            )
            w = w * traced(weights).astype(w.dtype)
    total = w.sum()
    freedom = (
        total - ddof * xp.sum(w * (ones if aweights is None else traced(aweights).astype(w.dtype))) / total
    )
    centred = x - xp.sum(x * w, 1, keepdims=True) / total
    found = centred @ (centred * w).T.conj() / xp.maximum(freedom, 0)
    return found if len(found) > 1 else xp.squeeze(found)


@composition
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = xp.sqrt(c.diagonal().real)
    c = c / spread[:, None] / spread
    return c if c.dtype.kind == "c" else xp.clip(c, -1, 1)


def _numbers(a: Any, where: Any) -> Any:
    """Which elements a reduction that skips NaN takes in."""
    return xp.logical_and(xp.equal(a, a), where)


def nansum(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    return xp.sum(a, axis, dtype, out, keepdims, initial, _numbers(a, where))


def nanprod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    return xp.prod(a, axis, dtype, out, keepdims, initial, _numbers(a, where))


def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    return xp.mean(a, axis, dtype, out, keepdims, where=_numbers(a, where))


def _nan_if_too_few(result: Any, where: Any, axis: Any, keepdims: bool, ddof: float) -> Any:
    return xp.where(xp.greater(xp.sum(where, axis, keepdims=keepdims), ddof), result, nan)


def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False,
    *, where: Any = True, mean: Any = None, correction: float | None = None,
) -> Any:  # fmt: skip
    where = _numbers(a, where)
    result = xp.var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)
    return deliver(_nan_if_too_few(result, where, axis, keepdims, correction or ddof), out)


def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False,
    *, where: Any = True, mean: Any = None, correction: float | None = None,
) -> Any:  # fmt: skip
    where = _numbers(a, where)
    result = xp.std(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)
    return deliver(_nan_if_too_few(result, where, axis, keepdims, correction or ddof), out)


def _extreme(extreme: Any, worst: float, a: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    if not is_floating(traced(a).dtype):
        return extreme(a, axis, None, keepdims, initial, where)
    result = extreme(xp.where(xp.isnan(a), worst, a), axis, None, keepdims, initial, where)
    return result if initial is not None else xp.where(xp.all(xp.isnan(a), axis, None, keepdims), nan, result)


def nanmax(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    return deliver(_extreme(xp.max, -inf, a, axis, keepdims, initial, where), out)


def nanmin(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    return deliver(_extreme(xp.min, inf, a, axis, keepdims, initial, where), out)


def nanargmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """A slice of NaN alone gives 0, where NumPy raises."""
    return xp.argmax(xp.equal(a, nanmax(a, axis, keepdims=True)), axis, out, keepdims=keepdims)


def nanargmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """A slice of NaN alone gives 0, where NumPy raises."""
    return xp.argmax(xp.equal(a, nanmin(a, axis, keepdims=True)), axis, out, keepdims=keepdims)
