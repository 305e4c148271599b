"""Running results along an axis, and the `reduce` and `accumulate` of any binary ufunc."""

import functools
import itertools
from math import prod
from typing import Any

import numpy as np

from devicerules.numpy._composing import composition, cut, require, traced, xp
from devicerules.numpy._elementwise import UFUNCS
from devicerules.numpy._indexing import deliver
from devicerules.numpy._operands import axes_of, axis_of
from devicerules.numpy._reductions import accumulating, along
from devicerules.tracer import Tracer, read

__all__ = ["cumprod", "cumulative_prod", "cumulative_sum", "nancumprod", "nancumsum"]

_ASSOCIATIVE = frozenset(
    """add multiply maximum minimum fmax fmin logaddexp logaddexp2 hypot logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor""".split()
)


def as_last_axis(x: Any, axis: Any) -> tuple[Any, tuple[int, ...]]:
    """`x` with these axes merged into a last one, and the shape that `keepdims` gives a reduction of them."""
    axes = axes_of("axis", axis, x.ndim)
    others = [k for k in range(x.ndim) if k not in axes]
    merged = (*(x.shape[k] for k in others), prod(x.shape[k] for k in axes))
    kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
    return x.transpose([*others, *axes]).reshape(merged), kept


def _operand(name: str, array: Any, dtype: Any) -> Any:
    """The array in the dtype that the ufunc gives."""
    x = traced(array)
    if name in ("add", "multiply"):
        return Tracer(accumulating(read(x), dtype))
    return x.astype(
        getattr(np, name).resolve_dtypes((x.dtype, x.dtype, None))[-1] if dtype is None else dtype
    )


@composition
def accumulate(name: str, array: Any, axis: int, dtype: Any) -> Any:
    x, combine = _operand(name, array, dtype), UFUNCS[name]
    axis = axis_of(name, axis, x.ndim)
    if name not in _ASSOCIATIVE and x.shape[axis]:
        return xp.stack(list(itertools.accumulate(xp.unstack(x, axis=axis), combine)), axis)
    reach = 1
    while reach < x.shape[axis]:  # by doubling, so a product divides by nothing and is exact at zeros
        x = xp.concatenate(
            [cut(x, axis, reach), combine(cut(x, axis, -reach), cut(x, axis, reach, None))], axis
        )
        reach *= 2
    return x


@composition
def reduce(name: str, array: Any, axis: Any, dtype: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    x, combine, neutral = _operand(name, array, dtype), UFUNCS[name], getattr(np, name).identity
    require(name in _ASSOCIATIVE or len(axes_of(name, axis, x.ndim)) <= 1, f"{name} reduces only one axis.")
    if where is not True:
        require(neutral is not None, f"where= needs an identity, and {name} has none.")
        x = xp.where(where, x, np.array(neutral).astype(x.dtype).item())
    x, kept = as_last_axis(x, axis)
    if initial is not None or neutral is not None:
        first = np.array(neutral).astype(x.dtype).item() if initial is None else initial
        x = xp.concatenate([xp.full((*x.shape[:-1], 1), first, x.dtype), x], -1)
    require(x.shape[-1], f"an empty axis has no {name}.", "Pass initial=.")
    while name in _ASSOCIATIVE and (half := x.shape[-1] // 2):
        x = xp.concatenate([combine(x[..., :half], x[..., half : 2 * half]), x[..., 2 * half :]], -1)
    result = functools.reduce(combine, xp.unstack(x, axis=-1))
    return result.reshape(kept) if keepdims else result


def add_methods(name: str) -> None:
    """Give a binary ufunc the methods that it does not have yet."""

    def reducing(
        array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False,
        initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        return deliver(reduce(name, array, axis, dtype, keepdims, initial, where), out)

    def running(array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        return deliver(accumulate(name, array, axis, dtype), out)

    vars(UFUNCS[name]).setdefault("reduce", reducing)
    vars(UFUNCS[name]).setdefault("accumulate", running)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    x, axis = along("cumprod", a, axis)
    return deliver(accumulate("multiply", Tracer(x), axis, dtype), out)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return xp.cumsum(xp.where(xp.isnan(a), False, a), axis, dtype, out)


def nancumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return cumprod(xp.where(xp.isnan(a), True, a), axis, dtype, out)


def _cumulative(name: str, scan: Any, x: Any, axis: int | None, dtype: Any, first: int | None) -> Any:
    require(axis is not None or xp.ndim(x) <= 1, f"{name}: an array of shape {xp.shape(x)} needs axis=.")
    result = scan(x, axis, dtype)
    if first is None:
        return result
    axis = axis_of(name, axis or 0, result.ndim)
    return xp.pad(result, [(int(k == axis), 0) for k in range(result.ndim)], constant_values=first)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Any:
    return deliver(
        _cumulative("cumulative_sum", xp.cumsum, x, axis, dtype, 0 if include_initial else None), out
    )


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Any:
    return deliver(
        _cumulative("cumulative_prod", cumprod, x, axis, dtype, 1 if include_initial else None), out
    )
