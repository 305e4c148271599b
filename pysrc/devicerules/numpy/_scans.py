"""Running sums and products along an axis, beside `cumsum`."""

from typing import Any

from devicerules.core.tracer import wrap
from devicerules.numpy._composing import require, xp
from devicerules.numpy._indexing import deliver
from devicerules.numpy._operands import axis_of
from devicerules.numpy._reductions import along

__all__ = ["cumprod", "cumulative_prod", "cumulative_sum", "nancumprod", "nancumsum"]


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    x, axis = along("cumprod", a, axis)
    return xp.multiply.accumulate(wrap(x), axis, dtype, out)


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
