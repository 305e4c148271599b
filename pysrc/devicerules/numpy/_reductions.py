"""Reductions, scans and searches along axes."""

import builtins
import math
from typing import Any

import numpy as np

from devicerules.core.bodies import Body
from devicerules.core.context import context
from devicerules.core.primitive import Formula, Value, spec_of
from devicerules.core.tracer import is_array, like_of, read, wrap
from devicerules.numpy._elementwise import where as select
from devicerules.numpy._indexing import deliver
from devicerules.numpy._operands import (
    BOOL,
    INTP,
    array_of,
    axes_of,
    axis_of,
    dtype_for,
    inexact,
    unsupported,
)
from devicerules.numpy._taking import take_along_axis
from devicerules.numpy._ufuncs import UFUNCS
from devicerules.numpy._views import ravel
from devicerules.rules.lengths import measured
from devicerules.rules.products import product
from devicerules.rules.vocabulary import op, widened
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.shapes import Axes
from devicerules_gpu.sizes.size import Length, Size, is_within

__all__ = """all amax amin any argmax argmin argsort count_nonzero cumsum max mean min prod ptp sort std sum
var""".split()


def reduced(name: str, word: Formula, x: Value, axis: Any, keepdims: bool) -> Value:
    """The reduction `word`, with NumPy's meaning of `axis` and `keepdims`."""
    if axis is None and not keepdims:
        return word(x, None)
    rank = len(x.shape)
    axes = tuple(sorted(axes_of(name, axis, rank)))
    if len(axes) == rank and (not keepdims or not rank):
        return word(x, None)
    result = word(x, axes) if axes else op.reshape(word(op.reshape(x, (*x.shape, 1)), (rank,)), x.shape)
    return (
        result if keepdims else op.reshape(result, tuple([n for k, n in enumerate(x.shape) if k not in axes]))
    )


def accumulating(x: Value, dtype: Any) -> Value:
    """`x` in the dtype that NumPy sums it in."""
    like = spec_of(x)
    if dtype is not None:
        return op.cast(x, dtype_for(dtype, like.device))
    return (
        x if is_inexact(like.dtype) else op.cast(x, np.dtype(np.uint64) if like.dtype.kind == "u" else INTP)
    )


def into(x: Value, dtype: Any, out: Any) -> Any:
    """The dtype to compute in. Unless one is asked for, it must hold both the elements and `out`."""
    (out,) = out if type(out) is tuple else (out,)
    if dtype is not None or not is_array(out):
        return dtype
    return np.promote_types(spec_of(x).dtype, like_of(out).dtype)


def delivered(result: Any, out: Any) -> Any:
    """Unlike an elementwise result, a reduction's does not broadcast to `out`, and is cast by force."""
    (out,) = out if type(out) is tuple else (out,)
    if not is_array(out):
        return deliver(result, out)
    if like_of(result).shape != like_of(out).shape:
        raise ArgumentError(
            f"A result of shape {like_of(result).shape} does not fit out= of shape {like_of(out).shape}."
        )
    return deliver(wrap(op.cast(read(result), like_of(out).dtype)), out)


def _among(name: str, a: Any, where: Any, otherwise: Any) -> Value:
    return array_of(name, a) if where is True else read(select(where, a, otherwise))


def _finish(result: Value, combine: str, initial: Any, out: Any) -> Any:
    if initial is not None:
        result = op.cast(read(UFUNCS[combine](wrap(result), initial)), spec_of(result).dtype)
    return delivered(wrap(result), out)


def _in_own_dtype(word: Formula) -> Formula:
    return lambda x, axes: op.cast(word(x, axes), spec_of(x).dtype)


def sum(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    x = _among("sum", a, where, False)
    x = accumulating(x, dtype := into(x, dtype, out))
    word = op.sum if dtype is None else _in_own_dtype(lambda x, axes: op.sum(accumulating(x, None), axes))
    return _finish(reduced("sum", word, x, axis, keepdims), "add", initial, out)


def prod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    x = _among("prod", a, where, True)
    x = accumulating(x, into(x, dtype, out))
    word = _in_own_dtype(lambda x, axes: product(accumulating(x, None), axes))
    return _finish(reduced("prod", word, x, axis, keepdims), "multiply", initial, out)


def _has_elements(length: Length) -> bool:
    """For a flexible length that is a requirement, or in a body, which may never run, a check."""
    if type(length) is Size and isinstance(context.graph, Body):
        context.graph.checks.append((op.cast(length, INTP) < 1, ArgumentError("An axis is empty.")))
        return True
    return is_within(0, length)


def _extreme(name: str, a: Any, axis: Any, out: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    if where is not True and initial is None:
        raise ArgumentError(f"{name}: where= needs initial=, for when nothing is selected.")
    x = _among(name, a, where, initial)
    lengths = [x.shape[k] for k in axes_of(name, axis, len(x.shape))]
    if builtins.all(_has_elements(n) if initial is None else n for n in lengths):
        return _finish(reduced(name, getattr(op, name), x, axis, keepdims), f"{name}imum", initial, out)
    if initial is None:
        raise ArgumentError(f"{name}: an empty axis of shape {x.shape} has no {name}imum.", "Pass initial=.")
    return _finish(reduced(name, _in_own_dtype(op.sum), x, axis, keepdims), "add", initial, out)


def max(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    """Ties share the gradient evenly."""
    return _extreme("max", a, axis, out, keepdims, initial, where)


def min(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    """Ties share the gradient evenly."""
    return _extreme("min", a, axis, out, keepdims, initial, where)


amax, amin = max, min


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return UFUNCS["subtract"](max(a, axis, keepdims=keepdims), min(a, axis, keepdims=keepdims), out=out)


def any(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    return delivered(
        wrap(reduced("any", op.any, op.cast(_among("any", a, where, False), BOOL), axis, keepdims)), out
    )


def all(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    return delivered(
        wrap(reduced("all", op.all, op.cast(_among("all", a, where, True), BOOL), axis, keepdims)), out
    )


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(wrap(op.cast(array_of("count_nonzero", a), BOOL)), axis, keepdims=keepdims)


def _count(x: Value, axis: Any, keepdims: bool, where: Any) -> Value:
    """How many elements each result of a reduction takes in."""
    if where is True:
        count = math.prod(x.shape[k] for k in axes_of("mean", axis, len(x.shape)))
        return op.cast(count, spec_of(op.real(x)).dtype) if type(count) is Size else count
    ones = wrap(op.full(1, spec_of(op.real(x))))
    return read(sum(ones, axis, keepdims=keepdims, where=where))


def _floating(name: str, a: Any, dtype: Any) -> Value:
    x = array_of(name, a)
    return inexact(x) if dtype is None else inexact(op.cast(x, dtype_for(dtype, spec_of(x).device)))


def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    x = _floating("mean", a, dtype)
    x = accumulating(x, into(x, None, out)) if dtype is None else x
    if where is True:
        result = reduced("mean", op.mean, x, axis, keepdims)
    else:
        wide = widened(x)
        result = read(sum(wrap(wide), axis, keepdims=keepdims, where=where)) / _count(
            wide, axis, keepdims, where
        )
        result = op.cast(result, spec_of(x).dtype)
    return delivered(wrap(result if dtype is None else accumulating(result, dtype)), out)


_mean = mean  # `var` has an argument of that name


def length(x: Value, axes: Axes) -> Value:
    """The Euclidean norm."""

    def square() -> Value:
        return op.sum(op.abs2(x), axes)

    return measured(op.norm(x, axes), square) if spec_of(x).size else square()


def _spread(
    name: str, a: Any, axis: Any, dtype: Any, out: Any, ddof: float, keepdims: bool, where: Any, mean: Any,
    correction: float | None,
) -> Any:  # fmt: skip
    if correction is not None and ddof:
        raise ArgumentError(f"{name}: ddof and correction are two names of one argument; pass one.")
    if dtype is not None and spec_of(array_of(name, a)).dtype.kind == "c":
        dtype = np.promote_types(dtype_for(dtype, spec_of(array_of(name, a)).device), np.complex64)
    x = _floating(name, a, dtype)
    dtype = spec_of(accumulating(op.real(x), into(op.real(x), None, out) if dtype is None else None)).dtype
    x = widened(x)
    centre = _mean(wrap(x), axis, keepdims=True, where=where) if mean is None else mean
    offsets = _among(name, UFUNCS["subtract"](wrap(x), centre), where, False)
    offsets = op.cast(offsets, np.promote_types(spec_of(offsets).dtype, dtype))
    freedom = op.maximum(_count(x, axis, keepdims, where) - float(correction or ddof), 0.0)
    if name == "std":  # not the root of the variance, whose range is narrower
        result = reduced(name, length, offsets, axis, keepdims) / op.sqrt(freedom)
    else:
        result = reduced(name, op.sum, op.abs2(offsets), axis, keepdims) / freedom
    return delivered(wrap(op.cast(result, dtype)), out)


def var(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False,
    *, where: Any = True, mean: Any = None, correction: float | None = None,
) -> Any:  # fmt: skip
    return _spread("var", a, axis, dtype, out, ddof, keepdims, where, mean, correction)


def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False,
    *, where: Any = True, mean: Any = None, correction: float | None = None,
) -> Any:  # fmt: skip
    """The gradient is 0 where the data is constant."""
    return _spread("std", a, axis, dtype, out, ddof, keepdims, where, mean, correction)


def along(name: str, a: Any, axis: int | None) -> tuple[Value, int]:
    """The array and the axis for an operation along one axis; None flattens."""
    x = array_of(name, a)
    if axis is None or not x.shape:
        x, axis = op.reshape(x, (math.prod(x.shape),)), axis or 0
    return x, axis_of(name, axis, len(x.shape))


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    x, axis = along("cumsum", a, axis)
    x = accumulating(x, into(x, dtype, out))
    return delivered(wrap(op.cast(op.cumsum(accumulating(x, None), axis), spec_of(x).dtype)), out)


def _position(name: str, a: Any, axis: int | None, out: Any, keepdims: bool) -> Any:
    whole = array_of(name, a)
    x, k = along(name, wrap(whole), axis)
    if not _has_elements(x.shape[k]):
        raise ArgumentError(f"{name}: axis {k} of shape {x.shape} is empty.")
    found = getattr(op, name)(x, k)
    if axis is None or not whole.shape:
        found = op.reshape(found, (1,) * len(whole.shape) if keepdims else ())
    elif not keepdims:
        found = op.reshape(found, x.shape[:k] + x.shape[k + 1 :])
    return delivered(wrap(found), out)


def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _position("argmax", a, axis, out, keepdims)


def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _position("argmin", a, axis, out, keepdims)


def argsort(
    a: Any, axis: int | None = -1, kind: str | None = None, order: Any = None, *, stable: Any = None
) -> Any:
    """Always stable, which every `kind` allows."""
    unsupported("argsort", order=order is not None)
    return wrap(op.argsort(*along("argsort", a, axis)))


def sort(
    a: Any, axis: int | None = -1, kind: str | None = None, order: Any = None, *, stable: Any = None
) -> Any:
    a = ravel(a) if axis is None else a
    return take_along_axis(a, argsort(a, axis or 0, kind, order), axis or 0)
