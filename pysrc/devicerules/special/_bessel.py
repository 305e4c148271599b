"""Bessel functions of real order and argument, with derivatives in both."""

from math import inf, log, nan, pi, prod, sqrt
from typing import Any

import numpy as np

from devicerules.numpy._composing import constant, xp
from devicerules.numpy._elementwise import horner
from devicerules.numpy._hooks import SCIPY_UFUNCS
from devicerules.special._formulas import Function, cospi, either, parity, sinpi, table, unsigned, wide_ufunc
from devicerules.special._gamma import rgamma
from devicerules.special._quadrature import log_around, nodes
from devicerules.special._words import gammaln

_NEAR = 2


def _log_cosh(x: Any) -> Any:
    return xp.logaddexp(x, -x) - log(2)


def _series(v: Any, x: Any, sign: int) -> Any:
    k = table(range(1, 15), x)
    ratios = sign * (x[..., None] / 2) ** 2 / (k * (v[..., None] + k))
    return (x / 2) ** v * rgamma(v + 1) * (1 + xp.sum(xp.cumprod(ratios, -1), -1))


def _on_the_line(function: Function, v: Any, x: Any) -> Any:
    """A function of the first kind, from its values for positive `x`. Only a whole order has others."""
    v, x = xp.broadcast_arrays(v, x)
    sign = xp.where(x < 0, xp.where(v == xp.rint(v), parity(v), nan), 1)
    return sign * function(v, unsigned(x))


def _times(factor: Any, second_kind: Any) -> Any:
    return factor * xp.where((factor == 0) & xp.isinf(second_kind), 0, second_kind)


# The modified functions, as integrals of what is positive


def _log_kve(v: Any, x: Any) -> Any:
    v, x = xp.broadcast_arrays(v, x)
    is_inside = (x > 0) & (x < inf)
    order, z = v[..., None], xp.where(is_inside, x, 1)[..., None]
    found = log_around(
        lambda t: _log_cosh(order * t) - 2 * z * xp.sinh(t / 2) * xp.sinh(t / 2),
        xp.arcsinh((abs(order) + 1) / z),
        xp.hypot(z, abs(order) + 1) ** -0.5,
        start=0,
    )
    return xp.where(is_inside, found, -xp.log(constant(x)))


def _log_ive(v: Any, x: Any) -> Any:
    power, z = 2 * v[..., None] + 1, x[..., None]
    found = log_around(
        lambda t: -power * _log_cosh(t) - 2 * z / (1 + xp.exp(2 * t)),
        xp.arcsinh(2 * z / power) / 2,
        power**-0.5,
    )
    return found + v * xp.log(x / 2) - gammaln(v + 0.5) - log(pi) / 2


def _first_modified(v: Any, x: Any, growth: int) -> Any:
    """`iv` if `growth` is 1, and `ive` if it is 0."""
    order, is_near = unsigned(v), x <= _NEAR
    near, far = xp.where(is_near, x, 1), xp.where(is_near | (x == inf), _NEAR, x)
    found = either(
        is_near,
        lambda: _series(order, near, 1) * xp.exp((growth - 1) * near),
        lambda: xp.where(x == inf, inf if growth else 0, xp.exp(_log_ive(order, far) + growth * far)),
    )

    def reflected() -> Any:
        return found + _times(2 / pi * sinpi(order), xp.exp(_log_kve(order, x) + (growth - 2) * x))

    return either(v < 0, reflected, lambda: found)


@wide_ufunc
def iv(v: Any, x: Any) -> Any:
    """The modified Bessel function of the first kind."""
    return _on_the_line(lambda v, x: _first_modified(v, x, 1), v, x)


@wide_ufunc
def ive(v: Any, x: Any) -> Any:
    """`iv(v, x) * exp(-abs(x))`, without overflow."""
    return _on_the_line(lambda v, x: _first_modified(v, x, 0), v, x)


@wide_ufunc
def kv(v: Any, x: Any) -> Any:
    """The modified Bessel function of the second kind."""
    return xp.exp(_log_kve(v, x) - x)


@wide_ufunc
def kve(v: Any, x: Any) -> Any:
    """`kv(v, x) * exp(x)`, without underflow."""
    return xp.exp(_log_kve(v, x))


def _low_order(n: int, x: Any, growth: int) -> Any:
    """The same for the orders 0 and 1, more cheaply: by the midpoint rule, or else Hankel's series."""
    is_near = abs(x) < 25
    near, far = xp.where(is_near, x, 0), xp.where(is_near, 25, abs(x))
    cosines = table(np.cos((np.arange(14) + 0.5) * (pi / 28)), x)

    def mean() -> Any:
        angles = near[..., None] * cosines
        terms = cosines * xp.sinh(angles) if n else xp.cosh(angles)
        return xp.mean(terms, -1) * (1 if growth else xp.exp(-abs(near)))

    def series() -> Any:
        terms = [
            prod(((2 * j - 1) ** 2 - 4 * n) / (8 * j) for j in range(1, k + 1)) for k in range(17, -1, -1)
        ]
        size = horner(terms, 1 / far) / xp.sqrt(2 * pi * far)
        size = xp.where(far == inf, far, xp.exp(far / 2) * size * xp.exp(far / 2)) if growth else size
        return xp.where(x < 0, (-1) ** n * size, size)

    return either(is_near, mean, series)


# The functions that oscillate, as the parts of Hankel's integral along a path through its saddles


def _hankel(v: Any, x: Any) -> tuple[Any, Any]:
    """J and Y. The integrand is `exp(x * sinh(t) - v * t)`, from minus infinity to infinity + i pi."""
    v, x = v[..., None], x[..., None]
    order, z = constant(v), constant(x)
    wall = xp.maximum(order, 1)
    reach, height = (
        xp.arccosh(xp.maximum(wall / z, 1)),
        xp.where(z < wall, 0, xp.arccos(xp.minimum(order / z, 1))),
    )
    scale = 1 / (xp.sqrt(xp.sqrt(abs(z - wall)) * xp.sqrt(z + wall)) + xp.cbrt(xp.maximum(z, wall)))

    def leg(start: Any, direction: int, rise: Any, slope: float, end: Any = None) -> tuple[Any, Any]:
        def point(u: Any) -> tuple[Any, Any, Any]:
            bend = xp.tanh(slope * u / xp.maximum(abs(rise), 1e-30))
            return start + direction * u, height + rise * bend, xp.sign(rise) * slope * (1 - bend * bend)

        def exponent(u: Any) -> Any:
            a, b, _ = point(u)
            return x * xp.sinh(a) * xp.cos(b) - v * a

        u, weights = nodes(exponent, scale, end)
        (a, b, climb), size = point(u), xp.exp(exponent(u)) * weights
        phase = x * xp.cosh(a) * xp.sin(b) - v * b
        cosine, sine = size * xp.cos(phase), size * xp.sin(phase)
        return xp.sum(direction * cosine - climb * sine, -1), xp.sum(direction * sine + climb * cosine, -1)

    level = xp.zeros_like(height)
    up, down = leg(reach, 1, pi - height, sqrt(3)), leg(-reach, -1, -height, 1)
    between = either(
        reach[..., 0] > 0,
        lambda: leg(-reach, 1, level, 0, reach)[0] - leg(reach, -1, level, 0, reach)[0],
        lambda: level[..., 0],
    )
    second = (down[0] - up[0] - between) / pi
    has_overflowed = (reach[..., 0] > 0) & ~xp.isfinite(second)
    return (up[1] - xp.where(reach[..., 0] > 0, 0, down[1])) / pi, xp.where(has_overflowed, -inf, second)


def _first(v: Any, x: Any) -> Any:
    is_near = x <= _NEAR
    return either(
        is_near,
        lambda: _series(v, xp.where(is_near, x, 1), -1),
        lambda: _hankel(v, xp.where(is_near, _NEAR, x))[0],
    )


def _second(v: Any, x: Any) -> Any:
    return xp.where(x > 0, _hankel(v, xp.where(x > 0, x, 1))[1], xp.log(constant(x)))


@wide_ufunc
def jv(v: Any, x: Any) -> Any:
    """The Bessel function of the first kind."""

    def positive(v: Any, x: Any) -> Any:
        found = _first(order := unsigned(v), x)
        return either(v < 0, lambda: cospi(v) * found + _times(sinpi(v), _second(order, x)), lambda: found)

    return _on_the_line(positive, v, x)


@wide_ufunc
def yv(v: Any, x: Any) -> Any:
    """The Bessel function of the second kind."""
    v, x = xp.broadcast_arrays(v, x)
    found = _second(order := unsigned(v), x)
    return either(v < 0, lambda: _times(cospi(v), found) - sinpi(v) * _first(order, x), lambda: found)


def _of_one_order(name: str, general: str, formula: Function) -> Function:
    def function(x: Any) -> Any:
        return formula(int(name[1]), x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{general}({name[1]}, x)`."
    return wide_ufunc(function)


i0, i1 = (_of_one_order(f"i{n}", "iv", lambda n, x: _low_order(n, x, 1)) for n in (0, 1))
i0e, i1e = (_of_one_order(f"i{n}e", "ive", lambda n, x: _low_order(n, x, 0)) for n in (0, 1))
j0, j1 = (_of_one_order(f"j{n}", "jv", jv) for n in (0, 1))
y0, y1 = (_of_one_order(f"y{n}", "yv", yv) for n in (0, 1))
k0, k1 = (_of_one_order(f"k{n}", "kv", kv) for n in (0, 1))
k0e, k1e = (_of_one_order(f"k{n}e", "kve", kve) for n in (0, 1))
SCIPY_UFUNCS.update(yn=lambda n, x: yv(xp.trunc(n), x), kn=lambda n, x: kv(xp.trunc(n), x))
