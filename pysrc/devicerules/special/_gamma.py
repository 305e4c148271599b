"""The gamma and beta functions, and their kin."""

from math import inf, log, nan, pi
from typing import Any

import numpy as np

from devicerules.core.tracer import Tracer, read
from devicerules.numpy._composing import composition, constant, floating, require, xp
from devicerules.numpy._elementwise import horner
from devicerules.rules.vocabulary import op
from devicerules.special._formulas import either, parity, sinpi, table, ufunc, wide_ufunc
from devicerules.special._words import digamma, gammaln

_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
LARGE = 10
"""From here on, Stirling's series is exact to rounding."""


def stirling_remainder(x: Any) -> Any:
    """What `gammaln` has beyond Stirling's formula, for a large `x`."""
    return horner(_STIRLING[::-1], 1 / (x * x)) / x


def log_rising(z: Any, m: Any) -> Any:
    """`gammaln(z + m) - gammaln(z)`, of positive arguments, accurate for a small `m` or a large `z`."""
    w = z + LARGE
    growth, powers = xp.log1p(m / w), table(-1 - 2 * np.arange(len(_STIRLING)), z)
    rest = table(_STIRLING, z) * w[..., None] ** powers * xp.expm1(powers * growth[..., None])
    steps = xp.log1p(m[..., None] / (z[..., None] + table(range(LARGE), z)))
    return (w - 0.5) * growth + m * (xp.log(w + m) - 1) + xp.sum(rest, -1) - xp.sum(steps, -1)


def _is_pole(x: Any) -> Any:
    return (x <= 0) & (x == xp.floor(x))


@ufunc
def gammasgn(x: Any) -> Any:
    """The sign of `gamma`."""
    sign = xp.where(x < 0, parity(xp.floor(x)), xp.copysign(1, constant(x)))
    return xp.where((x != x) | (_is_pole(x) & (x != 0)), nan, sign)


@wide_ufunc
def gamma(x: Any) -> Any:
    """The gamma function."""
    return gammasgn(x) * xp.exp(gammaln(x))


@wide_ufunc
def rgamma(x: Any) -> Any:
    """`1 / gamma(x)`, which is smooth through the poles."""
    is_low = x < 0.5
    low, high = xp.where(is_low, x, 0), xp.where(is_low, 1, x)
    reflected = sinpi(low) / pi * xp.exp(gammaln(1 - low))
    return xp.where(
        is_low, xp.where(_is_pole(x) & ~xp.isfinite(reflected), 0, reflected), xp.exp(-gammaln(high))
    )


@wide_ufunc
def betaln(a: Any, b: Any) -> Any:
    """The logarithm of the beta function's absolute value."""
    small, large = xp.where(a < b, a, b), xp.where(a < b, b, a)
    is_uneven = (large > LARGE) & (large < inf) & (small > -large / 2)

    def uneven() -> Any:
        return gammaln(small) - log_rising(xp.where(is_uneven, large, LARGE), xp.where(is_uneven, small, 1))

    def plain() -> Any:
        ratio = gammaln(large) - gammaln(a + b)
        cancels = _is_pole(small) & _is_pole(a + b) & (large > 0)
        reflected = gammaln(large) + gammaln(1 - a - b) - gammaln(1 - small)
        return xp.where(
            (large == inf) & (small > 0), -inf, xp.where(cancels, reflected, gammaln(small) + ratio)
        )

    return either(is_uneven, uneven, plain)


@wide_ufunc
def beta(a: Any, b: Any) -> Any:
    """The beta function."""
    sign = gammasgn(a) * gammasgn(b) * gammasgn(a + b)
    cancels = _is_pole(a + b) & (xp.maximum(a, b) > 0) & _is_pole(xp.minimum(a, b))
    return xp.where(cancels, parity(xp.maximum(a, b)), xp.where(sign == sign, sign, 1)) * xp.exp(betaln(a, b))


@wide_ufunc
def poch(z: Any, m: Any) -> Any:
    """`gamma(z + m) / gamma(z)`."""
    is_high, is_low = (z > 0) & (z + m > 0), (z < 1) & (z + m < 1) & (m == xp.floor(m))
    is_low &= ~is_high
    start = xp.where(is_high, z, xp.where(is_low, 1 - z - m, 1))  # a product, read from its other end
    ratio = xp.exp(log_rising(start, xp.where(is_high | is_low, m, 0)))
    reflected = xp.where(is_low, parity(xp.rint(m)), 1) * ratio
    is_plain = ~is_high & ~(is_low & _is_pole(z))
    plain = gamma(xp.where(is_plain, z + m, 1)) * rgamma(xp.where(is_plain, z, 1))
    return xp.where(is_plain, xp.where(_is_pole(z + m), inf, plain), reflected)


@wide_ufunc
def binom(n: Any, k: Any) -> Any:
    """The binomial coefficient, for real numbers."""
    is_inside = (n > -1) & (k > -1) & (n - k > -1)
    first, second = xp.where(is_inside, n - k + 1, 1), xp.where(is_inside, k + 1, 1)

    def outside() -> Any:
        upper, lower = xp.where(is_inside, 0, n), xp.where(is_inside, 0, k)
        is_far = lower > upper + 1  # there the gamma function of their gap is reflected
        far = sinpi(lower - upper) / pi * beta(upper + 1, xp.where(is_far, lower - upper, 1))
        near = gamma(upper + 1) * rgamma(lower + 1) * rgamma(upper - lower + 1)
        return xp.where(_is_pole(n + 1), nan, xp.where(is_far, far, near))

    return either(is_inside, lambda: xp.exp(-betaln(first, second)) / (first + second - 1), outside)


@composition
def polygamma(n: int, x: Any) -> Any:
    """The `n`th derivative of `digamma`, for a whole number `n`."""
    require(n == int(n) >= 0, f"n must be one whole number from 0 on, not {n}.")
    x = floating(x).astype(np.float64)
    if not n:
        return digamma(x)
    n = int(n)

    def positive(x: Any) -> Any:
        return xp.asarray(Tracer(op.hurwitz(n + 1.0, read(x)))) * -float(np.prod(-np.arange(1.0, n + 1)))

    def reflected() -> Any:
        slope = np.polynomial.Polynomial([0, 1])  # the derivatives of a cotangent are polynomials in it
        for _ in range(n):
            slope = -pi * slope.deriv() * np.polynomial.Polynomial([1, 0, 1])
        low = xp.where(x < 0, x, -0.5)
        cotangent = 1 / xp.tan(pi * (low - xp.rint(low)))
        return (-1) ** n * positive(1 - low) - pi * horner(slope.coef[::-1].tolist(), cotangent)

    with np.errstate(all="ignore"):
        return either(x < 0, reflected, lambda: positive(xp.where(x < 0, 1, x)))


@composition
def multigammaln(a: Any, d: int) -> Any:
    """The logarithm of the multivariate gamma function. It is NaN unless `a > (d - 1) / 2`."""
    x = floating(a)
    total = xp.sum(gammaln(x[..., None] - table(np.arange(d) / 2, x)), -1) + d * (d - 1) / 4 * log(pi)
    return xp.where(x > (d - 1) / 2, total, nan)[()]
