"""The error function's kin, the normal distribution, and their inverses."""

from math import inf, log, nan, pi, prod, sqrt
from typing import Any

import numpy as np

from devicerules.numpy._composing import constant, xp
from devicerules.numpy._elementwise import horner
from devicerules.special._formulas import either, log_complement, refined, ufunc, wide_ufunc
from devicerules.special._quadrature import nodes
from devicerules.special._words import erf, erfc


def _far_from(x: Any) -> int:
    """Where the asymptotic series becomes exact to rounding."""
    return 7 if x.dtype == np.float64 else 4


def _asymptotic(x: Any, sign: int = -1) -> Any:
    terms = [prod(sign * (j + 0.5) for j in range(k)) for k in range(24 if x.dtype == np.float64 else 15)]
    return horner(terms[::-1], (1 / x) ** 2) / x / sqrt(pi)


def _log_erfc(x: Any) -> Any:
    is_far = x > _far_from(x)
    far, near = xp.where(is_far, x, 10), xp.where(is_far, 0, x)
    return either(is_far, lambda: xp.log(_asymptotic(far)) - far * far, lambda: xp.log(erfc(near)))


@wide_ufunc
def erfcx(x: Any) -> Any:
    """`exp(x**2) * erfc(x)`, without overflow."""
    is_far = x > _far_from(x)
    near = xp.where(is_far, 0, x)
    return either(is_far, lambda: _asymptotic(xp.where(is_far, x, 10)), lambda: xp.exp(near**2) * erfc(near))


@ufunc
def ndtr(x: Any) -> Any:
    """The normal distribution function."""
    return erfc(x / -sqrt(2)) / 2


@wide_ufunc
def log_ndtr(x: Any) -> Any:
    """`log(ndtr(x))`, accurate in both tails."""
    high, low = xp.where(x > 0, x, 0), xp.where(x > 0, 0, x)
    return either(x > 0, lambda: xp.log1p(-ndtr(-high)), lambda: _log_erfc(low / -sqrt(2)) - log(2))


@wide_ufunc
def dawsn(x: Any) -> Any:
    """Dawson's integral."""
    is_far = abs(x) > _far_from(x)

    def near() -> Any:
        square = xp.where(is_far, 0, x)[..., None] ** 2
        scale = 1 / (1 + 2 * square)
        u, weights = nodes(lambda u: -u / scale / 4, scale, xp.ones_like(scale))
        return x * xp.sum(xp.exp(square * u * (u - 2)) * weights, -1)

    return either(is_far, lambda: _asymptotic(xp.where(is_far, x, 10), 1) * (sqrt(pi) / 2), near)


@wide_ufunc
def erfi(x: Any) -> Any:
    """The imaginary error function."""
    return xp.where(xp.isinf(x), x, 2 / sqrt(pi) * dawsn(x) * xp.exp(x * x))


def _inverse(value: Any, log_tail: Any) -> Any:
    """The `z` whose `erf` is `value`. Away from 0 it is found from `log_tail`: `log(erfc(abs(z)))`."""
    is_central, is_end = abs(value) < 0.5, log_tail == -inf
    is_outer = ~is_central & ~is_end
    y, target = xp.where(is_central, value, 0), xp.where(is_outer, log_tail, -1)

    def central() -> Any:
        def step(z: Any, y: Any) -> Any:
            return z - (erf(z) - y) * xp.exp(z * z) * (sqrt(pi) / 2)

        fixed = constant(y)
        return refined(lambda z: step(z, y), step(step(step(fixed * (sqrt(pi) / 2), fixed), fixed), fixed), y)

    def outer() -> Any:
        def step(z: Any, target: Any) -> Any:
            return z + (xp.log(scaled := erfcx(z)) - z * z - target) * scaled * (sqrt(pi) / 2)

        fixed = constant(target)
        start = step(step(step(xp.sqrt(-fixed - xp.log(-pi * fixed) / 2), fixed), fixed), fixed)
        size = xp.where(is_end, inf, refined(lambda z: step(z, target), start, target))
        return xp.where(value < 0, -size, size)

    return xp.where(abs(value) <= 1, either(is_central, central, outer), nan)


@wide_ufunc
def erfinv(y: Any) -> Any:
    """The inverse of `erf`."""
    return _inverse(y, xp.log1p(-abs(y)))


@wide_ufunc
def erfcinv(y: Any) -> Any:
    """The inverse of `erfc`."""
    return _inverse(1 - y, xp.log(xp.where(y < 1, y, 2 - y)))


@wide_ufunc
def ndtri(p: Any) -> Any:
    """The inverse of `ndtr`."""
    return -sqrt(2) * erfcinv(2 * p)


@wide_ufunc
def ndtri_exp(y: Any) -> Any:
    """The inverse of `log_ndtr`."""
    return sqrt(2) * _inverse(xp.expm1(y + log(2)), log(2) + xp.where(y < -log(2), y, log_complement(y)))
