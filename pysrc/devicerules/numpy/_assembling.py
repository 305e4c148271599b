"""Arrays that are put together from pieces: `r_`, `c_`, `piecewise` and windows."""

from typing import Any

import numpy as np

from devicerules.core.primitive import NUMBERS
from devicerules.core.tracer import Number, Tracer, Window, peek, read
from devicerules.numpy._composing import require, traced, xp
from devicerules.numpy._operands import unsupported
from devicerules.numpy._views import viewable
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.indexing import WHOLE

__all__ = ["apply_over_axes", "c_", "piecewise", "r_"]


class _Concatenator:
    def __init__(self, *settings: int) -> None:
        self._settings = settings
        """The axis, the least rank, and where the axes of an array of lower rank begin."""

    def __getitem__(self, key: Any) -> Any:
        items, (axis, rank, start) = list(key) if type(key) is tuple else [key], self._settings
        if items and type(items[0]) is str:
            require(items[0] not in "rc", "r_ and c_ make no np.matrix here.")
            given = [int(word) for word in items.pop(0).split(",")]
            axis, rank, start = (*given, *self._settings[len(given) :])
        parts = [_spaced(x) if type(x) is slice else x for x in items]
        parts = [x if type(x) in (*NUMBERS, Number) else xp.asarray(x) for x in parts]
        dtype = np.result_type(*parts)
        return xp.concatenate([_raised(xp.asarray(x, dtype), rank, start) for x in parts], axis)


def _spaced(span: slice) -> Any:
    start, step = 0 if span.start is None else span.start, 1 if span.step is None else span.step
    if isinstance(step, complex):
        return xp.linspace(start, span.stop, int(abs(step)))
    return xp.arange(start, span.stop, step)


def _raised(x: Any, rank: int, start: int) -> Any:
    missing = max(rank - x.ndim, 0)
    before = min(start if start >= 0 else start + missing + 1, missing)
    return xp.reshape(x, (1,) * before + x.shape + (1,) * (missing - before))


r_, c_ = _Concatenator(0, 1, -1), _Concatenator(-1, 2, 0)


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = xp.asarray(x)
    is_one = not isinstance(condlist, (list, tuple)) and xp.ndim(condlist) <= x.ndim
    is_one = is_one or (x.ndim > 0 and not xp.ndim(condlist[0]))
    conditions = [xp.asarray(each, bool, like=x) for each in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~xp.any(xp.stack(conditions), 0))
    require(
        len(funclist) == len(conditions), f"piecewise: {len(funclist)} functions do not fit the conditions."
    )
    given, result = xp.atleast_1d(x), xp.atleast_1d(xp.zeros_like(x))
    for condition, function in zip(map(xp.atleast_1d, conditions), funclist):
        if not callable(function):
            result[condition] = function
        elif type(size := (chosen := given[condition]).size) is not int or size:
            result[condition] = function(chosen, *args, **kw)
    return result if x.ndim else result[0, ...]


def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    x = xp.asarray(a)
    for axis in np.atleast_1d(axes).tolist():
        found = func(x, axis % x.ndim)
        x = found if found.ndim == x.ndim else xp.expand_dims(found, axis % x.ndim)
    return x


def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    unsupported("sliding_window_view", writeable=writeable)
    whole = viewable("sliding_window_view", x)
    places = np.lib.stride_tricks.sliding_window_view(
        np.arange(whole.size).reshape(whole.shape), window_shape, axis
    )

    def look(whole: Tracer) -> Any:
        return read(traced(Tracer(peek(whole, WHOLE))).ravel()[xp.array(places, like=whole)])

    def put(new: Any) -> Any:
        raise ArgumentError("sliding_window_view gives a view that is read-only.", "Write to a copy().")

    return Tracer(None, Window(whole, look, put))
