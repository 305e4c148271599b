"""Searching, counting and positions. Where data would decide a shape, `size=` fixes it instead."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from devicerules.core.primitive import is_batched
from devicerules.core.tracer import like_of, read
from devicerules.numpy._composing import (
    common,
    composition,
    constant,
    floating,
    known_on_host,
    one_of,
    require,
    traced,
    xp,
)
from devicerules.numpy._keys import may_count, require_counting
from devicerules.numpy._operands import axis_of, shape_of, unsupported
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.sizes.size import is_within

__all__ = """diag_indices_from tril_indices_from triu_indices_from
argpartition argwhere bincount compress diag_indices digitize extract flatnonzero histogram
indices isin ix_ lexsort partition searchsorted tril_indices triu_indices unique unravel_index""".split()
__all__ += ["ravel_multi_index", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


def _needs_size(x: Any) -> None:
    require_counting("without size=, it", like_of(x).device, "Pass size=.")


def is_readable(x: Any) -> bool:
    """Whether looking at the data costs no wait."""
    return x.device == "cpu" and may_count(like_of(x).device) and not is_batched(read(x))


def argpartition(
    a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None
) -> Any:
    """A full sort, which is a partition at every `kth`."""
    one_of("argpartition: kind", kind, "introselect")
    length = xp.size(a, axis)
    require(all(-length <= k < length for k in shape_of(kth)), f"partition: kth={kth} is not among {length}.")
    return xp.argsort(a, axis, order=order)


def partition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None) -> Any:
    """A full sort, which is a partition at every `kth`."""
    return xp.take_along_axis(a, argpartition(a, kth, axis, kind, order), axis)


@composition
def lexsort(keys: Any, axis: int = -1) -> Any:
    first, *rest = map(traced, keys if isinstance(keys, (list, tuple)) else traced(keys))
    if not first.ndim:
        return xp.zeros((), int)
    order = xp.argsort(first, axis)
    for key in rest:
        order = xp.take_along_axis(order, xp.argsort(xp.take_along_axis(key, order, axis), axis), axis)
    return order


_LONGEST = (1 << 30) - 1  # of a table whose length is flexible


@composition
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    one_of("side", side, "left", "right")
    table, wanted = map(constant, common(a, traced(v)))
    require(table.ndim == 1, f"needs a vector to search, not shape {table.shape}.")
    table = table if sorter is None else table[sorter]
    found = xp.zeros(wanted.shape, int)
    longest = len(table) if type(len(table)) is int else _LONGEST
    require(is_within(len(table), longest + 1), f"cannot search {len(table)} elements.")
    for bit in reversed(range(longest.bit_length())):  # every search halves its range at once
        further = xp.minimum(found + (1 << bit), len(table))
        entry = table[further - 1]
        if side == "left":  # NaN sorts last
            passed = (entry < wanted) | (xp.isnan(wanted) & (entry == entry))
        else:
            passed = (entry <= wanted) | xp.isnan(wanted)
        found = xp.where(passed, further, found)
    return found


@composition
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if xp.iscomplexobj(x):
        raise ArgumentTypeError("x may not be complex.")
    if (known := known_on_host(bins)) is not None and known.ndim == 1:
        rises, falls = np.any(known[:-1] < known[1:]), np.any(known[:-1] > known[1:])
        require(not (rises and falls), "bins must either increase or decrease.")
    edges, side = traced(bins), "left" if right else "right"
    rising = searchsorted(edges, x, side)
    if len(edges) < 2:
        return rising
    return xp.where(edges[0] <= edges[-1], rising, len(edges) - searchsorted(edges[::-1], x, side))


@composition
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    x, table = traced(element), xp.sort(traced(test_elements), None)
    found = (
        xp.take(table, searchsorted(table, x), mode="clip") == x if table.size else xp.zeros(x.shape, bool)
    )
    return ~found if invert else found


@composition
def bincount(x: Any, /, weights: Any = None, minlength: int = 0, *, size: int | None = None) -> Any:
    """With `size`, the result has that length and values outside it are not counted."""
    x = traced(x)
    require(x.ndim == 1 and x.dtype.kind in "biu", f"needs a vector of integers, not {like_of(x)}.")
    x = x.astype(int)
    if size is None:
        _needs_size(x)
        require(not xp.any(x < 0), "a value is negative.")
        size = max(int(xp.max(x, initial=-1)) + 1, minlength)
    require(size >= minlength >= 0, f"minlength={minlength} must lie between 0 and the size, {size}.")
    amounts = xp.ones_like(x) if weights is None else traced(weights)
    require(amounts.shape == x.shape, f"weights of shape {amounts.shape} do not match shape {x.shape}.")
    totals = xp.zeros(size + 1, int if weights is None else np.result_type(amounts, np.float64))
    xp.add.at(totals, xp.where((x < 0) | (x > size), size, x), amounts)
    return totals[:size]


@composition
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> Any:
    unsupported("histogram", bins=isinstance(bins, str))
    x = traced(a).ravel()
    if xp.ndim(bins):
        edges = traced(bins)
        require(edges.ndim == 1, f"bins must be a vector, not of shape {edges.shape}.")
        if (known := known_on_host(bins)) is not None:
            require(not np.any(known[:-1] > known[1:]), "bins must increase.")
    else:
        require(bins > 0, f"cannot make {bins} bins.")
        if range is not None and (known := known_on_host(range)) is not None:
            require(
                known[0] <= known[1] and np.isfinite(known).all(), f"range={range} must be finite, and rise."
            )
        low, high = map(floating, range if range is not None else (x.min(), x.max()) if x.size else (0, 1))
        margin = (low == high).astype(low.dtype) / 2
        edges = xp.linspace(low - margin, high + margin, bins + 1, dtype=floating(x).dtype)
    which = searchsorted(edges, x, "right") - 1 - (x == edges[-1])
    counts = bincount(which, None if weights is None else xp.ravel(weights), size=len(edges) - 1)
    counts = counts if weights is None else counts.astype(traced(weights).dtype)
    return counts / xp.diff(edges).astype(float) / counts.sum() if density else counts, edges


@composition
def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: int | None = None, *, equal_nan: bool = True, sorted: bool = True, size: int | None = None,
) -> Any:  # fmt: skip
    """With `size`, surplus values are dropped, and spare places hold the smallest value with a count of 0."""
    whole = traced(ar)
    if axis is None:
        x = whole.ravel()
        order = xp.argsort(x)
    else:
        x = xp.moveaxis(whole, axis_of("unique", axis, whole.ndim), 0)
        order = lexsort(x.reshape(len(x), prod(x.shape[1:])).T[::-1])
    before, after = x[order[:-1]], x[order[1:]]
    differs = (before != after) & ~(xp.isnan(before) & xp.isnan(after) & bool(equal_nan and axis is None))
    group = xp.cumulative_sum(xp.any(differs, tuple(range(1, x.ndim))), include_initial=True)[: len(x)]
    if size is None:
        _needs_size(x)
        size = int(xp.max(group, initial=-1)) + 1
    counts = bincount(group, size=size)
    first = order[xp.where(counts > 0, xp.cumsum(counts) - counts, 0)]
    results = [xp.moveaxis(x[first], 0, axis or 0), *[first] * return_index]
    if return_inverse:
        results.append(group[xp.argsort(order)].reshape(whole.shape if axis is None else len(x)))
    results += [counts] * return_counts
    return tuple(results) if results[1:] else results[0]


class UniqueAllResult(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    values: Any
    inverse_indices: Any


def unique_all(x: Any, /, *, size: int | None = None) -> Any:
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False, size=size))


def unique_counts(x: Any, /, *, size: int | None = None) -> Any:
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False, size=size))


def unique_inverse(x: Any, /, *, size: int | None = None) -> Any:
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False, size=size))


def unique_values(x: Any, /, *, size: int | None = None) -> Any:
    return unique(x, equal_nan=False, size=size)


@composition
def flatnonzero(a: Any, *, size: int | None = None) -> Any:
    """With `size`, surplus positions are dropped, and spare places hold 0."""
    flags = traced(a).ravel() != 0
    if size is None:
        _needs_size(flags)
        return xp.nonzero(flags)[0]
    found = searchsorted(xp.cumsum(flags), xp.arange(size), "right")
    return xp.where(found < len(flags), found, 0)


@composition
def argwhere(a: Any, *, size: int | None = None) -> Any:
    """With `size`, surplus positions are dropped, and spare places hold 0."""
    flat = flatnonzero(a, size=size)
    return xp.stack(unravel_index(flat, xp.shape(a)), 1) if xp.ndim(a) else xp.zeros((len(flat), 0), int)


@composition
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    """Off the CPU and under `compile`, a position out of range gives one that is out of range too."""
    one_of("order", order, "C", "F")
    rest, lengths, found = (
        traced(indices).astype(int, casting="same_kind"),
        shape_of(shape)[:: -1 if order == "C" else 1],
        [],
    )
    if is_readable(rest):
        require(not xp.any((rest < 0) | (rest >= prod(lengths))), f"a position lies outside shape {shape}.")
    for length in lengths[:-1]:
        found.append(rest % max(length, 1))
        rest = rest // max(length, 1)
    return (*found, rest)[: len(lengths)][:: -1 if order == "C" else 1]


@composition
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    one_of("order", order, "C", "F")
    lengths = shape_of(dims)
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    require(len(multi_index) == len(lengths) == len(modes), f"needs one index for each axis of shape {dims}.")
    flat, stride = 0, 1
    for index, length, edge in list(zip(multi_index, lengths, modes))[:: -1 if order == "C" else 1]:
        index = traced(index)
        if edge == "raise":  # a negative index is out of range too
            index = xp.where(index < 0, index - length, index)
        flat, stride = flat + xp.take(xp.arange(length), index, mode=edge) * stride, stride * length
    return flat


def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Any:
    """A condition that is an array gives a shape that depends on data."""
    listed = isinstance(condition, (list, tuple))
    return xp.take(a, np.flatnonzero(condition).tolist() if listed else xp.nonzero(condition)[0], axis, out)


def extract(condition: Any, arr: Any) -> Any:
    return compress(condition if isinstance(condition, list) else xp.ravel(condition), arr)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return tuple(map(xp.array, np.tril_indices(n, k, m)))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return tuple(map(xp.array, np.triu_indices(n, k, m)))


def diag_indices(n: int, ndim: int = 2) -> Any:
    return (xp.arange(n),) * ndim


def tril_indices_from(arr: Any, k: int = 0) -> Any:
    rows, columns = xp.shape(arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: Any, k: int = 0) -> Any:
    rows, columns = xp.shape(arr)
    return triu_indices(rows, k, columns)


def diag_indices_from(arr: Any) -> Any:
    lengths = xp.shape(arr)
    require(
        len(lengths) > 1 and len(set(lengths)) == 1, f"diag_indices_from: the shape {lengths} is not square."
    )
    return diag_indices(lengths[0], len(lengths))


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    lengths = shape_of(dimensions)
    require(min(lengths, default=0) >= 0, f"indices: the shape {lengths} has a negative length.")
    grids = xp.meshgrid(*(xp.arange(n, dtype=dtype) for n in lengths), indexing="ij", sparse=sparse)
    return grids if sparse else xp.stack(grids)


@composition
def ix_(*args: Any) -> Any:
    vectors = [traced(x) for x in args]
    require(all(x.ndim == 1 for x in vectors), f"needs vectors, not shapes {[x.shape for x in vectors]}.")
    vectors = [flatnonzero(x) if x.dtype == bool else x if x.size else x.astype(int) for x in vectors]
    return xp.meshgrid(*vectors, indexing="ij", sparse=True)
