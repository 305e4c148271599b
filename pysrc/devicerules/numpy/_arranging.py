"""Putting arrays together, taking them apart, and moving their elements about."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from devicerules.core.tracer import is_array
from devicerules.numpy._composing import common, composition, cut, on_host, one_of, require, traced, xp
from devicerules.numpy._operands import axes_of, axis_of, shape_of, unsupported
from devicerules_gpu import shapes
from devicerules_gpu.sizes.size import Size, is_flexible

__all__ = """append apply_along_axis ascontiguousarray block column_stack delete diagflat dsplit dstack hsplit
insert meshgrid pad resize roll rollaxis rot90 vsplit""".split()


@composition
def dstack(tup: Any) -> Any:
    return xp.concatenate([xp.atleast_3d(a) for a in common(*tup, weak=False)], 2)


@composition
def column_stack(tup: Any) -> Any:
    return xp.concatenate([a if a.ndim > 1 else a.reshape(a.size, 1) for a in common(*tup, weak=False)], 1)


@composition
def block(arrays: Any) -> Any:
    def leaves(x: Any, depth: int) -> list[tuple[Any, int]]:
        require(not isinstance(x, tuple) and not (isinstance(x, list) and not x), "needs non-empty lists.")
        return (
            [leaf for item in x for leaf in leaves(item, depth + 1)] if isinstance(x, list) else [(x, depth)]
        )

    blocks, depths = zip(*leaves(arrays, 0))
    require(len(set(depths)) == 1, "the lists are not all nested equally deep.")
    rank = max(depths[0], *map(xp.ndim, blocks))

    def join(x: Any, axis: int) -> Any:
        if isinstance(x, list):
            return xp.concatenate([join(item, axis + 1) for item in x], axis)
        return xp.reshape(traced(x), shapes.padded(xp.shape(x), rank))

    return join(arrays, -depths[0])


@composition
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return xp.concatenate([traced(arr), traced(values)], axis)


def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return xp.split(ary, indices_or_sections, 1 if xp.ndim(ary) > 1 else 0)


def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    require(xp.ndim(ary) > 1, f"vsplit: needs at least two dimensions, not shape {xp.shape(ary)}.")
    return xp.split(ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return xp.split(ary, indices_or_sections, 2)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    require(len(axes) == 2, f"rot90: needs two axes, not {axes}.")
    first, second = axes_of("rot90", tuple(axes), xp.ndim(m))
    flipped = xp.flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return xp.swapaxes(flipped, first, second) if k % 2 else flipped


def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    rank = xp.ndim(a)
    axis, start = axis_of("rollaxis", axis, rank), rank if start == rank else axis_of("rollaxis", start, rank)
    return xp.moveaxis(a, axis, start - (axis < start))


def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return xp.array(a, dtype, copy=None, order="C", ndmin=1, like=like)


def diagflat(v: Any, k: int = 0) -> Any:
    return xp.diag(xp.ravel(v), k)


@composition
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """A shift may be an array on the device."""
    x = traced(a)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    steps, axes = (
        list(traced(shift) if is_array(shift) else shift) if xp.ndim(shift) else [shift],
        shape_of(axis),
    )
    (count,) = shapes.broadcast("shift and axis", [(len(steps),), (len(axes),)])
    for j in range(count):
        step, k = steps[j % len(steps)], axis_of("roll", axes[j % len(axes)], x.ndim)
        if x.size and isinstance(step, (int, np.integer)) and Size not in (type(step), type(x.shape[k])):
            split = -int(step) % x.shape[k]
            x = xp.concatenate([cut(x, k, split, None), cut(x, k, split)], k)
        elif x.size:
            x = xp.take(x, xp.arange(x.shape[k]) - step, k, mode="wrap")
    return x


@composition
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = traced(a).ravel(), shape_of(new_shape)
    require(min(shape, default=0) >= 0, f"the shape {shape} has a negative length.")
    if not flat.size:
        return xp.zeros(shape, flat.dtype)
    return xp.tile(flat, -(-prod(shape) // flat.size))[: prod(shape)].reshape(shape)


def _edited(arr: Any, obj: Any, axis: int | None) -> tuple[Any, Any, int]:
    x = traced(arr).ravel() if axis is None else traced(arr)
    obj = on_host(obj, "A position that decides a shape") if is_array(obj) else obj
    return x, obj, axis_of("axis", axis or 0, x.ndim)


@composition
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """The positions must be known on the host."""
    x, obj, axis = _edited(arr, obj, axis)
    return xp.take(x, np.delete(np.arange(x.shape[axis]), obj).tolist(), axis)


@composition
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """The positions must be known on the host."""
    x, obj, axis = _edited(arr, obj, axis)
    length, new = x.shape[axis], traced(values).astype(x.dtype)
    new = new.reshape(shapes.padded(new.shape, x.ndim))
    count = len(range(length)[obj]) if isinstance(obj, slice) else np.size(obj)
    if np.asarray(obj).dtype == bool:
        count = int(np.count_nonzero(obj))
    if count == 1:  # one position takes any number of values
        new = xp.moveaxis(new, 0, axis) if not isinstance(obj, slice) and np.ndim(obj) == 0 else new
        count = new.shape[axis]
    new = xp.broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    order = np.insert(np.arange(length), obj, length + np.arange(count))
    return xp.take(xp.concatenate([x, new], axis), order.tolist(), axis)


def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    return _copied_grids("meshgrid", xi, sparse, indexing) if copy else _grids(xi, sparse, indexing)


@composition
def _copied_grids(name: str, xi: Any, sparse: bool, indexing: str) -> Any:
    return _grids([traced(x) for x in xi], sparse, indexing)


def _grids(xi: Any, sparse: bool, indexing: str) -> Any:
    one_of("indexing", indexing, "xy", "ij")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [xp.reshape(x, [xp.size(x) if k == j else 1 for k in range(len(xi))]) for x, j in zip(xi, axes)]
    return tuple(grids) if sparse else xp.broadcast_arrays(*grids)


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """As in NumPy, this is a Python loop."""
    axis = axis_of("apply_along_axis", axis, xp.ndim(arr))
    x = xp.moveaxis(arr, axis, -1)
    others = x.shape[:-1]
    require(prod(others), f"apply_along_axis: shape {xp.shape(arr)} has no slices along axis {axis}.")
    results = xp.stack(
        [func1d(row, *args, **kwargs) for row in xp.unstack(xp.reshape(x, (prod(others), -1)))]
    )
    own = range(results.ndim - 1)
    results = xp.reshape(results, (*others, *results.shape[1:]))
    return xp.moveaxis(results, [len(others) + k for k in own], [axis + k for k in own])


_STATISTICS = ("maximum", "minimum", "mean", "median")
_PAD_OPTIONS = {"constant": "constant_values", "linear_ramp": "end_values"}
_PAD_OPTIONS |= {"reflect": "reflect_type", "symmetric": "reflect_type", "edge": "", "wrap": "", "empty": ""}
_PAD_OPTIONS |= dict.fromkeys(_STATISTICS, "stat_length")


def _per_side(value: Any, rank: int) -> list[tuple[Any, Any]]:
    """For each axis, what applies before it and after it."""
    if is_array(value) and not isinstance(value, (np.ndarray, np.generic)):
        table = xp.broadcast_to(traced(value), (rank, 2))
    elif value is None or not xp.ndim(value):
        return [(value, value)] * rank
    else:
        require(shapes.fits(xp.shape(value), (rank, 2)), f"{value} is not a pair for each of {rank} axes.")
        rows = value if xp.ndim(value) == 2 else [value]
        table = [rows[k % len(rows)] for k in range(rank)]
    return [(row[0], row[-1]) for row in table]


@composition
def pad(array: Any, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Any:
    one_of("mode", mode, *_PAD_OPTIONS)
    x, default = traced(array), None if mode in _STATISTICS else 0
    option = kwargs.pop(_PAD_OPTIONS[mode], default)
    unsupported("pad", **dict.fromkeys(kwargs, True))
    if mode in ("reflect", "symmetric"):
        unsupported("pad", reflect_type=option not in (0, "even"))
        option = None
    if isinstance(pad_width, dict):
        given = {axis_of("pad", axis, x.ndim): np.broadcast_to(w, 2) for axis, w in pad_width.items()}
        pad_width = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    widths = on_host(pad_width, "pad_width")
    are_counts = all(isinstance(n, int) and type(n) is not bool and n >= 0 for n in widths.ravel().tolist())
    require(are_counts, f"the widths {pad_width} are not counts.")
    for axis, (width, setting) in enumerate(
        zip(_per_side(widths.tolist(), x.ndim), _per_side(option, x.ndim))
    ):
        if not any(is_flexible(n) or n for n in width):
            continue
        require(
            mode in ("constant", "empty") or x.shape[axis] > 0, f"mode {mode!r} cannot extend an empty axis."
        )
        if mode in ("edge", "wrap", "reflect", "symmetric"):
            x = xp.take(x, _sources(mode, x.shape[axis], *width), axis)
        else:
            after = xp.flip(_margin(mode, xp.flip(x, axis), axis, width[1], setting[1]), axis)
            x = xp.concatenate([_margin(mode, x, axis, width[0], setting[0]), x, after], axis)
    return x


def _sources(mode: str, length: int, before: int, after: int) -> Any:
    """The element that each place of a padded axis copies."""
    places = xp.arange(-before, length + after)
    if mode == "edge":
        return xp.clip(places, 0, length - 1)
    if mode == "wrap":
        return places % length
    period = max(2 * length - 2 * (mode == "reflect"), 1)
    places = places % period
    return xp.where(places < length, places, period - (mode == "symmetric") - places)


def _margin(mode: str, x: Any, axis: int, width: int, setting: Any) -> Any:
    """What goes before `x` along the axis."""
    shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
    if mode == "linear_ramp":
        edge = xp.squeeze(cut(x, axis, 1), axis)
        return xp.linspace(setting, edge, width, endpoint=False, dtype=x.dtype, axis=axis)
    if mode in _STATISTICS:
        setting = getattr(xp, mode.removesuffix("imum"))(cut(x, axis, setting), axis, keepdims=True)
        setting = xp.round(setting) if x.dtype.kind in "iu" else setting
    return xp.full(shape, setting, x.dtype)
