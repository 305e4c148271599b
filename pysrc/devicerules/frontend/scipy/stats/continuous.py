"""Distributions of a real variable, by their names and with their parameters in SciPy."""

from math import inf, log, pi, sqrt
from typing import Any

from devicerules import special
from devicerules.frontend.scipy.stats.families import (
    LOG_2,
    Family,
    any_numbers,
    from_lower,
    from_upper,
    symmetric,
    whole_line,
)
from devicerules.numpy._composing import xp
from devicerules.special import betaln, gammaln, log_expit, log_ndtr, xlog1py, xlogy
from devicerules.special._formulas import either, log_complement, log_of, unsigned
from devicerules.special._incomplete import (
    Tails,
    beta_logit_quantile,
    beta_tails,
    gamma_quantile,
    gamma_tails,
    log_gamma_kernel,
)


def _normal(x: Any) -> Any:
    return -x * x / 2 - log(2 * pi) / 2


def _normal_tails(x: Any) -> Tails:
    return log_ndtr(x), log_ndtr(-x)


def _normal_quantile(p: Any, q: Any) -> Any:
    z = special.ndtri(xp.where(p < q, p, q))
    return xp.where(p < q, z, -z)


def _normal_mass(a: Any, b: Any) -> Any:
    """The logarithm of what lies between two points, from the tail that they are in."""
    low, high = log_ndtr(xp.where(a > 0, -b, a)), log_ndtr(xp.where(a > 0, -a, b))
    return high + log_complement(xp.where(low == -inf, -inf, low - high))


def _gamma(x: Any, a: Any) -> Any:
    is_large, safe = (a > 100) & (x > 0), xp.where(x > 0, x, 1)
    x, a = xp.broadcast_arrays(x, a)
    return either(
        is_large, lambda: log_gamma_kernel(a, safe) - xp.log(safe), lambda: xlogy(a - 1, x) - x - gammaln(a)
    )


def _beta_prime(x: Any, a: Any, b: Any) -> Any:
    return xlogy(a - 1, x) - xlog1py(a + b, x) - betaln(a, b)


def _beta_prime_tails(x: Any, a: Any, b: Any) -> Tails:
    return beta_tails(a, b, x / (1 + x), 1 / (1 + x))


def _student(x: Any, df: Any) -> Any:
    n = xp.where(df == inf, 1, df)
    found = -betaln(n / 2, 0.5) - xp.log(n) / 2 - (n + 1) / 2 * xp.log1p(x * x / n)
    return xp.where(df == inf, _normal(x), found)


def _student_tails(x: Any, df: Any) -> Tails:
    is_central, n = abs(x) < 1e-3, xp.minimum(df, 1e17)
    near, far = xp.where(is_central, x, 0), xp.where(is_central, 1, x)
    bend = (n + 1) / n * near**2
    middle = (
        xp.exp(_student(xp.zeros_like(x), n)) * near * (1 - bend / 6 * (1 - 0.15 * (n + 3) / n * near**2))
    )
    outer = symmetric(x, _beta_prime_tails(far * far / n, xp.full_like(n, 0.5), n / 2)[1] - LOG_2)
    return xp.where(is_central, xp.log(0.5 + middle), outer[0]), xp.where(
        is_central, xp.log(0.5 - middle), outer[1]
    )


def _student_quantile(p: Any, q: Any, df: Any) -> Any:
    is_central, n = abs(p - q) < 1e-6, xp.minimum(df, 1e17)
    inner, outer = xp.where(is_central, 0.5, abs(p - q)), xp.where(is_central, 0.5, 2 * xp.where(p < q, p, q))
    size = xp.sqrt(n) * xp.exp(beta_logit_quantile(xp.full_like(n, 0.5), n / 2, inner, outer) / 2)
    return xp.where(is_central, (p - q) / 2 * xp.exp(-_student(xp.zeros_like(p), n)), xp.sign(p - q) * size)


def _shaped_log(x: Any, c: Any) -> Any:
    """`log1p(c * x) / c`, which is smooth in `c` through 0."""
    y = c * x
    is_near = abs(y) < 1e-3
    near, far = xp.where(is_near, y, 0), xp.where(is_near, 1, y)
    series = 1 - near * (1 / 2 - near * (1 / 3 - near * (1 / 4 - near * (1 / 5 - near / 6))))
    return x * xp.where(is_near, series, xp.log1p(far) / far)


def _gumbel_tails(x: Any) -> Tails:
    return -xp.exp(-x), xp.where(x > 40, -x, log_complement(-xp.exp(-xp.minimum(x, 40))))


def _inverse_gaussian_tails(x: Any, mu: Any) -> Tails:
    below, rest = (x / mu - 1) / xp.sqrt(x), 2 / mu + log_ndtr(-(x / mu + 1) / xp.sqrt(x))
    above = log_ndtr(-below)
    return xp.logaddexp(log_ndtr(below), rest), above + log_complement(rest - above)


def _generalised_normal_tails(x: Any, b: Any) -> Tails:
    middle = x * xp.exp(-gammaln(1 + 1 / b))  # at 0, where the power has no slope
    outer = gamma_tails(1 / b, abs(xp.where(x == 0, 1, x)) ** b)[1]
    return symmetric(x, xp.where(x == 0, xp.log1p(-xp.where(x == 0, middle, 0)), outer) - LOG_2)


def _unit(*shapes: Any) -> tuple[int, int]:
    return 0, 1


def _of_gamma(shape: Any, power: float, scale: Any) -> Family:
    """Where `scale * x**power` has the gamma distribution. `shape` and `scale` take the parameters."""

    def log_density(x: Any, *shapes: Any) -> Any:
        a, s = xp.asarray(shape(*shapes), x.dtype), xp.asarray(scale(*shapes), x.dtype)
        if power == 1:
            return _gamma(s * x, a) + xp.log(s)
        return xlogy(a * power - 1, x) - s * x**power + a * xp.log(s) + log(abs(power)) - gammaln(a)

    def tails(x: Any, *shapes: Any) -> Any:
        return gamma_tails(xp.asarray(shape(*shapes), x.dtype), scale(*shapes) * x**power)[
            :: 1 if power > 0 else -1
        ]

    def quantile(p: Any, q: Any, *shapes: Any) -> Any:
        found = gamma_quantile(xp.asarray(shape(*shapes), p.dtype), *((p, q) if power > 0 else (q, p)))
        return (found / scale(*shapes)) ** (1 / power)

    return Family(log_density, tails, quantile, is_open=power < 0)


FAMILIES = {
    "norm": Family(_normal, _normal_tails, _normal_quantile, whole_line),
    "halfnorm": Family(
        lambda x: _normal(x) + LOG_2,
        lambda x: (
            log_of(special.erf(x / sqrt(2)), special.erfc(x / sqrt(2))),
            xp.where(x < 1, xp.log1p(-special.erf(xp.minimum(x, 1) / sqrt(2))), LOG_2 + log_ndtr(-x)),
        ),
        lambda p, q: sqrt(2) * xp.where(p < q, special.erfinv(xp.minimum(p, 0.5)), special.erfcinv(q)),
    ),
    "lognorm": Family(
        lambda x, s: _normal(xp.log(x) / s) - xp.log(s * x),
        lambda x, s: _normal_tails(xp.log(x) / s),
        lambda p, q, s: xp.exp(s * _normal_quantile(p, q)),
        is_open=True,
    ),
    "truncnorm": Family(
        lambda x, a, b: _normal(x) - _normal_mass(a, b),
        lambda x, a, b: (_normal_mass(a, x) - _normal_mass(a, b), _normal_mass(x, b) - _normal_mass(a, b)),
        support=lambda a, b: (a, b),
        is_valid=lambda a, b: a < b,
    ),
    "skewnorm": Family(
        lambda x, a: LOG_2 + _normal(x) + log_ndtr(a * x), None, None, whole_line, any_numbers
    ),
    "invgauss": Family(
        lambda x, mu: _normal((x / mu - 1) / xp.sqrt(x)) - 1.5 * xp.log(x),
        _inverse_gaussian_tails,
        is_open=True,
    ),
    "gennorm": Family(
        lambda x, b: xp.log(b / 2) - gammaln(1 / b) - abs(x) ** b,
        _generalised_normal_tails,
        support=whole_line,
    ),
    "gamma": _of_gamma(lambda a: a, 1, lambda a: 1),
    "erlang": _of_gamma(lambda a: a, 1, lambda a: 1),
    "invgamma": _of_gamma(lambda a: a, -1, lambda a: 1),
    "chi2": _of_gamma(lambda df: df / 2, 1, lambda df: 0.5),
    "chi": _of_gamma(lambda df: df / 2, 2, lambda df: 0.5),
    "nakagami": _of_gamma(lambda nu: nu, 2, lambda nu: nu),
    "maxwell": _of_gamma(lambda: 1.5, 2, lambda: 0.5),
    "expon": Family(lambda x: -x, lambda x: from_upper(-x), lambda p, q: -log_of(q, p)),
    "rayleigh": Family(
        lambda x: xp.log(x) - x * x / 2,
        lambda x: from_upper(-x * x / 2),
        lambda p, q: xp.sqrt(-2 * log_of(q, p)),
    ),
    "weibull_min": Family(
        lambda x, c: xp.log(c) + xlogy(c - 1, x) - x**c,
        lambda x, c: from_upper(-(x**c)),
        lambda p, q, c: (-log_of(q, p)) ** (1 / c),
    ),
    "beta": Family(
        lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
        lambda x, a, b: beta_tails(a, b, x, 1 - x),
        lambda p, q, a, b: special.expit(beta_logit_quantile(a, b, p, q)),
        _unit,
    ),
    "betaprime": Family(
        _beta_prime, _beta_prime_tails, lambda p, q, a, b: xp.exp(beta_logit_quantile(a, b, p, q))
    ),
    "f": Family(
        lambda x, m, n: _beta_prime(x * m / n, m / 2, n / 2) + xp.log(m / n),
        lambda x, m, n: _beta_prime_tails(x * m / n, m / 2, n / 2),
        lambda p, q, m, n: xp.exp(beta_logit_quantile(m / 2, n / 2, p, q)) * n / m,
    ),
    "t": Family(_student, _student_tails, _student_quantile, whole_line),
    "cauchy": Family(
        lambda x: -log(pi) - 2 * xp.log(xp.hypot(1, x)),
        lambda x: symmetric(x, xp.log(xp.arctan2(1, unsigned(x)) / pi)),
        lambda p, q: xp.where(p < q, -1 / xp.tan(pi * p), 1 / xp.tan(pi * q)),
        whole_line,
    ),
    "halfcauchy": Family(
        lambda x: log(2 / pi) - 2 * xp.log(xp.hypot(1, x)),
        lambda x: (log_of(p := 2 / pi * xp.arctan(x), q := 2 / pi * xp.arctan2(1, x)), log_of(q, p)),
        lambda p, q: xp.sin(pi / 2 * p) / xp.sin(pi / 2 * q),
    ),
    "laplace": Family(
        lambda x: -abs(x) - LOG_2,
        lambda x: symmetric(x, -unsigned(x) - LOG_2),
        lambda p, q: xp.where(p < q, xp.log(2 * p), -xp.log(2 * q)),
        whole_line,
    ),
    "logistic": Family(
        lambda x: log_expit(x) + log_expit(-x),
        lambda x: (log_expit(x), log_expit(-x)),
        lambda p, q: xp.log(p) - xp.log(q),
        whole_line,
    ),
    "fisk": Family(
        lambda x, c: xp.log(c) + xlogy(c - 1, x) - 2 * xp.log1p(x**c),
        lambda x, c: (log_expit(c * xp.log(x)), log_expit(-c * xp.log(x))),
        lambda p, q, c: (p / q) ** (1 / c),
    ),
    "gumbel_r": Family(
        lambda x: -x - xp.exp(-x), _gumbel_tails, lambda p, q: -xp.log(-log_of(p, q)), whole_line
    ),
    "gumbel_l": Family(
        lambda x: x - xp.exp(x),
        lambda x: _gumbel_tails(-x)[::-1],
        lambda p, q: xp.log(-log_of(q, p)),
        whole_line,
    ),
    "genextreme": Family(
        lambda x, c: (c - 1) * _shaped_log(x, -c) - xp.exp(-_shaped_log(x, -c)),
        lambda x, c: _gumbel_tails(_shaped_log(x, -c)),
        lambda p, q, c: -special.boxcox(-log_of(p, q), c),
        lambda c: (xp.where(c < 0, 1 / c, -inf), xp.where(c > 0, 1 / c, inf)),
        any_numbers,
        is_open=True,
    ),
    "genpareto": Family(
        lambda x, c: -(c + 1) * xp.where((c == -1) & (x == 1), 0, _shaped_log(x, c)),
        lambda x, c: from_upper(-_shaped_log(x, c)),
        lambda p, q, c: -log_of(q, p) * special.exprel(-c * log_of(q, p)),
        lambda c: (0, xp.where(c < 0, -1 / c, inf)),
        any_numbers,
    ),
    "pareto": Family(
        lambda x, b: xp.log(b) - (b + 1) * xp.log(x),
        lambda x, b: from_upper(-b * xp.log(x)),
        lambda p, q, b: q ** (-1 / b),
        lambda b: (1, inf),
    ),
    "lomax": Family(
        lambda x, c: xp.log(c) - (c + 1) * xp.log1p(x),
        lambda x, c: from_upper(-c * xp.log1p(x)),
        lambda p, q, c: xp.expm1(-log_of(q, p) / c),
    ),
    "uniform": Family(xp.zeros_like, lambda x: (xp.log(x), xp.log1p(-x)), lambda p, q: p, _unit),
    "powerlaw": Family(
        lambda x, a: xp.log(a) + xlogy(a - 1, x),
        lambda x, a: from_lower(a * xp.log(x)),
        lambda p, q, a: p ** (1 / a),
        _unit,
    ),
    "loguniform": Family(
        lambda x, a, b: -xp.log(x) - xp.log(xp.log(b / a)),
        lambda x, a, b: (xp.log(xp.log(x / a) / xp.log(b / a)), xp.log(xp.log(b / x) / xp.log(b / a))),
        lambda p, q, a, b: a * (b / a) ** p,
        lambda a, b: (a, b),
        lambda a, b: (a > 0) & (b > a),
    ),
    "vonmises": Family(
        lambda x, kappa: -2 * kappa * xp.sin(x / 2) ** 2 - xp.log(2 * pi * special.i0e(kappa)),
        support=whole_line,
        is_valid=lambda kappa: kappa >= 0,
    ),
}
