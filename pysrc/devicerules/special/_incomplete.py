"""The incomplete gamma and beta functions, and their inverses. All have derivatives in every argument."""

from collections.abc import Callable
from math import factorial, inf, log, nan, pi
from typing import Any

import numpy as np

from devicerules.numpy._composing import constant, xp
from devicerules.numpy._searching import is_readable
from devicerules.special._formulas import either, log_complement, log_of, may_hold, refined, table, wide_ufunc
from devicerules.special._gamma import LARGE, betaln, log_rising, stirling_remainder
from devicerules.special._quadrature import log_integral
from devicerules.special._words import expit, gammaln
from devicerules.transforms.control.loops import fori_loop

Tails = tuple[Any, Any]
"""The logarithms of the shares that lie below a point, and above it."""

_MOST_STEPS = 20


def _deviance(x: Any, mean: Any) -> Any:
    """`log(x / mean) - (x / mean - 1)`."""
    gap = (x - mean) / mean
    return xp.where(gap > -0.5, xp.log1p(xp.maximum(gap, -0.5)), xp.log(x) - xp.log(mean)) - gap


def log_gamma_kernel(a: Any, x: Any) -> Any:
    """`log(x**a * exp(-x) / gamma(a))`."""
    big = xp.where(a < LARGE, LARGE, a)
    return either(
        a < LARGE,
        lambda: a * xp.log(x) - x - gammaln(a),
        lambda: xp.log(big / (2 * pi)) / 2 - stirling_remainder(big) + big * _deviance(x, big),
    )


def _log_beta_kernel(a: Any, b: Any, x: Any, y: Any) -> Any:
    """`log(x**a * y**b / beta(a, b))`, where `y` is `1 - x`."""
    are_large = (a >= LARGE) & (b >= LARGE)
    p, q = xp.where(are_large, a, LARGE), xp.where(are_large, b, LARGE)

    def large() -> Any:
        rest = stirling_remainder(p + q) - stirling_remainder(p) - stirling_remainder(q)
        spread = xp.log(p / (p + q) * q / (2 * pi)) / 2
        return spread + rest + p * _deviance(x * (p + q), p) + q * _deviance(y * (p + q), q)

    return either(are_large, large, lambda: a * log_of(x, y) + b * log_of(y, x) - betaln(a, b))


def both_tails(share: Any, is_lower: Any) -> Tails:
    rest = log_complement(share)
    return xp.where(is_lower, share, rest), xp.where(is_lower, rest, share)


def bounded(tails: Tails, is_before: Any, is_after: Any, is_valid: Any) -> Tails:
    """With their values at the ends of the support, and NaN for parameters that have no meaning."""
    lower = xp.where(is_before, -inf, xp.where(is_after, 0, tails[0]))
    upper = xp.where(is_before, 0, xp.where(is_after, -inf, tails[1]))
    return xp.where(is_valid, lower, nan), xp.where(is_valid, upper, nan)


def _gamma_tails(a: Any, x: Any) -> Tails:
    is_near = x <= 1
    is_lower = is_near | (x < a)

    def series() -> Any:
        near, k = xp.where(is_near, x, 1), table(range(1, 20), x)
        terms = table([(-1) ** j / factorial(j) for j in range(1, 20)], x) * near[..., None] ** k
        total = xp.log1p(a * xp.sum(terms / (a[..., None] + k), -1))
        return a * xp.log(near) - log_rising(xp.ones_like(a), a) + total

    def integral() -> Any:
        far = xp.where(is_near, a + 1, x)
        z, gap = far[..., None], (a - far)[..., None]

        def exponent(u: Any) -> Any:  # in the logarithm of the variable, away from the peak
            t = xp.where(gap > 0, -u, u)
            return gap * t - z * (xp.expm1(t) - t)

        return log_gamma_kernel(a, far) + log_integral(exponent, 1 / (abs(gap) + xp.sqrt(z)))

    return both_tails(either(is_near, series, integral), is_lower)


def gamma_tails(a: Any, x: Any) -> Tails:
    a, x = xp.broadcast_arrays(a, x)
    is_before, is_after = (x == 0) | (a == inf), (x == inf) | (a == 0)
    is_inside = (a > 0) & (x > 0) & ~is_before & ~is_after
    tails = _gamma_tails(xp.where(is_inside, a, 1), xp.where(is_inside, x, 1))
    return bounded(tails, is_before, is_after, (a >= 0) & (x >= 0) & ~(is_before & is_after))


def _beta_tails(a: Any, b: Any, x: Any, y: Any) -> Tails:
    is_lower = x * (b + 1) <= y * (a + 1)
    a, b, x, y = (xp.where(is_lower, own, other) for own, other in ((a, b), (b, a), (x, y), (y, x)))
    is_steep = a < 1

    def series() -> Any:
        near, k = xp.where(is_steep, x, 0)[..., None], table(range(1, 96), x)
        terms = xp.cumprod((k - b[..., None]) / k * near, -1) / (a[..., None] + k)
        scale = log_rising(b, a) - log_rising(xp.ones_like(a), a)
        return a * log_of(x, y) + scale + xp.log1p(a * xp.sum(terms, -1))

    def integral() -> Any:
        p, q, s, t = (z[..., None] for z in (a, b, x, y))

        def exponent(u: Any) -> Any:  # in the logit of the variable, downwards
            change = xp.where(s < 0.5, s, t) * xp.expm1(xp.where(s < 0.5, -u, u))
            return xp.where(s < 0.5, -p, q) * u - (p + q) * xp.log1p(change)

        scale = 1 / xp.maximum(abs(p * t - q * s) + xp.sqrt((p + q) * s * t), 1)
        return _log_beta_kernel(a, b, x, y) + log_integral(exponent, scale)

    return both_tails(either(is_steep, series, integral), is_lower)


def beta_tails(a: Any, b: Any, x: Any, y: Any) -> Tails:
    """`y` is `1 - x`, which a caller may know to more digits."""
    a, b, x, y = xp.broadcast_arrays(a, b, x, y)
    is_low, is_high = (a == 0) | (b == inf), (b == 0) | (a == inf)  # all of the mass is at one end
    is_inside = (a > 0) & (b > 0) & (x > 0) & (y > 0) & ~is_low & ~is_high
    tails = _beta_tails(*[xp.where(is_inside, z, 0.5) for z in (a, b, x, y)])
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (y >= 0) & ~(is_low & is_high)
    return bounded(tails, (x == 0) | (is_high & (y > 0)), (y == 0) | is_low, is_valid)


@wide_ufunc
def gammainc(a: Any, x: Any) -> Any:
    """The regularised lower incomplete gamma function."""
    return xp.exp(gamma_tails(a, x)[0])


@wide_ufunc
def gammaincc(a: Any, x: Any) -> Any:
    """`1 - gammainc(a, x)`, accurate where that is tiny."""
    return xp.exp(gamma_tails(a, x)[1])


@wide_ufunc
def betainc(a: Any, b: Any, x: Any) -> Any:
    """The regularised incomplete beta function."""
    return xp.exp(beta_tails(a, b, x, 1 - x)[0])


@wide_ufunc
def betaincc(a: Any, b: Any, x: Any) -> Any:
    """`1 - betainc(a, b, x)`, accurate where that is tiny."""
    return xp.exp(beta_tails(a, b, x, 1 - x)[1])


def _quantile(measure: Callable[..., tuple[Tails, Any]], start: Any, p: Any, q: Any, *shapes: Any) -> Any:
    """The point with a share `p` below it and `q` above. `measure` gives the tails and the log density."""
    is_valid = (p >= 0) & (q >= 0) & xp.all(xp.stack([(x > 0) & (x < inf) for x in shapes]), 0)
    is_inside, is_lower = is_valid & (p > 0) & (q > 0), p < q
    target = xp.log(xp.where(is_inside, xp.where(is_lower, p, q), 0.5))
    shapes = tuple([xp.where(is_inside, x, 1) for x in shapes])
    edge, epsilon = -log(np.finfo(p.dtype).tiny), float(np.finfo(p.dtype).eps)

    def approach(k: Any, z: Any) -> Any:
        # Newton's method on log(-log(share)), which is near to a line or a logarithm in every tail.
        tails, density = measure(z, *map(constant, shapes))
        share, other = xp.where(is_lower, *tails), xp.where(is_lower, *tails[::-1])
        height = xp.where(other < log(epsilon), other, xp.log(-share))
        move = (height - xp.log(-constant(target))) * xp.exp(height + share - density)
        return xp.clip(z + xp.where(is_lower, move, -move), -edge, edge)

    def step(z: Any) -> Any:
        tails, density = measure(z, *shapes)
        move = ((share := xp.where(is_lower, *tails)) - target) * xp.exp(share - density)
        return z - xp.where(abs(root) < edge, xp.where(is_lower, move, -move), 0)

    root = constant(xp.where(is_inside, start, 0))
    for k in range(_MOST_STEPS) if is_readable(root) else ():
        before, root = root, approach(k, root)
        if not may_hold(abs(root - before) > 1e-11):
            break
    root = root if is_readable(root) else constant(fori_loop(0, _MOST_STEPS, approach, root))
    z = xp.where(abs(root) < edge, refined(step, root, target, *shapes), root * inf)
    return xp.where(is_valid, xp.where(is_inside, z, xp.where(is_lower, -inf, xp.full_like(z, inf))), nan)


def gamma_quantile(a: Any, p: Any, q: Any) -> Any:
    def measure(z: Any, a: Any) -> tuple[Tails, Any]:
        return _gamma_tails(a, x := xp.exp(z)), log_gamma_kernel(a, x)

    a, p, q = xp.broadcast_arrays(a, p, q)
    return xp.exp(_quantile(measure, xp.log(a + 1), p, q, a))


def beta_logit_quantile(a: Any, b: Any, p: Any, q: Any) -> Any:
    def measure(z: Any, a: Any, b: Any) -> tuple[Tails, Any]:
        x, y = expit(z), expit(-z)
        return _beta_tails(a, b, x, y), _log_beta_kernel(a, b, x, y)

    a, b, p, q = xp.broadcast_arrays(a, b, p, q)
    return _quantile(measure, xp.log((a + 1) / (b + 1)), p, q, a, b)


@wide_ufunc
def gammaincinv(a: Any, y: Any) -> Any:
    """The inverse of `gammainc` in `x`."""
    return gamma_quantile(a, y, 1 - y)


@wide_ufunc
def gammainccinv(a: Any, y: Any) -> Any:
    """The inverse of `gammaincc` in `x`."""
    return gamma_quantile(a, 1 - y, y)


@wide_ufunc
def betaincinv(a: Any, b: Any, y: Any) -> Any:
    """The inverse of `betainc` in `x`."""
    return expit(beta_logit_quantile(a, b, y, 1 - y))


@wide_ufunc
def betainccinv(a: Any, b: Any, y: Any) -> Any:
    """The inverse of `betaincc` in `x`."""
    return expit(beta_logit_quantile(a, b, 1 - y, y))
