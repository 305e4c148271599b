"""Distributions of a whole number, by their names and with their parameters in SciPy."""

from math import inf
from typing import Any

from devicerules.frontend.scipy.stats.families import Family, from_upper, whole_line
from devicerules.numpy._composing import xp
from devicerules.special import betaln, gammaln, ive, xlog1py, xlogy
from devicerules.special._formulas import log_of
from devicerules.special._incomplete import beta_tails, gamma_tails


def _log_choices(n: Any, k: Any) -> Any:
    return -xp.log1p(n) - betaln(n - k + 1, k + 1)


def _choices(n: Any, k: Any) -> Any:
    """Kept finite, for it is only ever multiplied by 0."""
    return xp.exp(xp.minimum(_log_choices(n, k), 80))


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n == xp.floor(n))


def _is_chance(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


FAMILIES = {
    "bernoulli": Family(
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
        lambda k, p: (xp.log1p(-p), xp.log(p)),
        support=lambda p: (0, 1),
        is_valid=_is_chance,
        vanishing=lambda k, p: xp.where(k == 0, 1 - p, p),
    ),
    "binom": Family(
        lambda k, n, p: _log_choices(n, k) + xlogy(k, p) + xlog1py(n - k, -p),
        lambda k, n, p: beta_tails(n - k, k + 1, 1 - p, p),
        support=lambda n, p: (0, n),
        is_valid=lambda n, p: _is_count(n) & _is_chance(p),
        vanishing=lambda k, n, p: _choices(n, k) * p**k * (1 - p) ** (n - k),
    ),
    "poisson": Family(
        lambda k, mu: xlogy(k, mu) - gammaln(k + 1) - mu,
        lambda k, mu: gamma_tails(k + 1, mu)[::-1],
        is_valid=lambda mu: mu >= 0,
        vanishing=lambda k, mu: mu**k * xp.exp(-gammaln(k + 1) - mu),
    ),
    "nbinom": Family(
        lambda k, n, p: _log_choices(n + k - 1, k) + n * xp.log(p) + xlog1py(k, -p),
        lambda k, n, p: beta_tails(n, k + 1, p, 1 - p),
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        vanishing=lambda k, n, p: _choices(n + k - 1, k) * p**n * (1 - p) ** k,
    ),
    "geom": Family(
        lambda k, p: xlog1py(k - 1, -p) + xp.log(p),
        lambda k, p: from_upper(k * xp.log1p(-p)),
        support=lambda p: (1, inf),
        is_valid=lambda p: (p > 0) & (p <= 1),
        vanishing=lambda k, p: p * (1 - p) ** (k - 1),
    ),
    "betabinom": Family(
        lambda k, n, a, b: _log_choices(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
        support=lambda n, a, b: (0, n),
        is_valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    ),
    "hypergeom": Family(
        lambda k, M, n, N: _log_choices(n, k) + _log_choices(M - n, N - k) - _log_choices(M, N),
        support=lambda M, n, N: (xp.maximum(N - M + n, 0), xp.minimum(n, N)),
        is_valid=lambda M, n, N: _is_count(M - 1) & _is_count(n) & _is_count(N) & (n <= M) & (N <= M),
    ),
    "randint": Family(
        lambda k, low, high: -xp.log(high - low),
        lambda k, low, high: (
            log_of(p := (k - low + 1) / (high - low), q := (high - k - 1) / (high - low)),
            log_of(q, p),
        ),
        support=lambda low, high: (low, high - 1),
        is_valid=lambda low, high: _is_count(high - low - 1) & (low == xp.floor(low)),
    ),
    "skellam": Family(
        lambda k, a, b: (
            k / 2 * xp.log(a / b) - (xp.sqrt(a) - xp.sqrt(b)) ** 2 + xp.log(ive(abs(k), 2 * xp.sqrt(a * b)))
        ),
        support=whole_line,
    ),
}
