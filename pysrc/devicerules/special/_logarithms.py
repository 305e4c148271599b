"""Entropies, and other functions that are logarithms and exponentials with care for their digits."""

from math import factorial, inf, nan
from typing import Any

from devicerules.numpy._composing import xp
from devicerules.numpy._elementwise import horner
from devicerules.numpy._hooks import SCIPY_UFUNCS
from devicerules.special._formulas import ufunc
from devicerules.special._words import xlogy

SCIPY_UFUNCS.update(log1p=xp.log1p, expm1=xp.expm1, exp2=xp.exp2, cbrt=xp.cbrt)


@ufunc
def xlog1py(x: Any, y: Any) -> Any:
    """`x * log1p(y)`, and 0 where `x` is 0."""
    return x * xp.log1p(xp.where((x == 0) & ((y <= -1) | xp.isinf(y)), 0, y))


@ufunc
def log_expit(x: Any) -> Any:
    """`log(expit(x))`."""
    return -xp.logaddexp(-x, 0)


@ufunc
def exprel(x: Any) -> Any:
    """`expm1(x) / x`, and 1 at 0."""
    is_near = abs(x) < 0.5
    near, far = xp.where(is_near, x, 0), xp.where(is_near, 1, x)
    series = horner([1 / factorial(k) for k in range(18, 0, -1)], near)
    return xp.where(is_near, series, xp.where(x == inf, inf, xp.expm1(far) / far))


@ufunc
def boxcox(x: Any, power: Any) -> Any:
    """`(x**power - 1) / power`, and `log(x)` where the power is 0."""
    is_end = (x == 0) | (x == inf)
    logarithm = xp.log(xp.where(is_end, 1, x))
    at_end = xp.where(power == 0, xp.log(x), (x**power - 1) / xp.where(power == 0, 1, power))
    return xp.where(is_end, at_end, logarithm * exprel(power * logarithm))


@ufunc
def entr(x: Any) -> Any:
    """`-x * log(x)`."""
    return xp.where(x < 0, -inf, -xlogy(x, x))


@ufunc
def rel_entr(x: Any, y: Any) -> Any:
    """`x * log(x / y)`."""
    is_inside = (x > 0) & (y > 0)
    p, q = xp.where(is_inside, x, 1), xp.where(is_inside, y, 1)
    is_near = abs(p - q) < q / 2
    logarithm = xp.where(is_near, xp.log1p(xp.where(is_near, p - q, 0) / q), xp.log(p) - xp.log(q))
    outside = xp.where((x != x) | (y != y), nan, xp.where((x == 0) & (y >= 0), xp.zeros_like(p), inf))
    return xp.where(is_inside, p * logarithm, outside)


@ufunc
def kl_div(x: Any, y: Any) -> Any:
    """`rel_entr(x, y) - x + y`."""
    return rel_entr(x, y) + (y - x)
