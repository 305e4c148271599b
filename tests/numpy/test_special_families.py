"""The formulas of `dr.special`: SciPy's values far into the tails, and mpmath's derivatives."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import devicerules as dr
import devicerules.numpy as xp
from support import host, moved

inf, nan = np.inf, np.nan
SIZES = [1e-200, 1e-20, 1e-5, 0.03, 0.4, 1, 1.9, 2.1, 5.5, 6.9, 7.1, 13, 24, 26, 110, 650]
POSITIVE, LINE = [0, *SIZES], [0, nan, *SIZES, *[-x for x in SIZES]]
SHARES = [0, 1e-200, 1e-30, 1e-5, 0.1, 0.26, 0.5, 0.6, 0.99, 1 - 1e-12, 1, 1.5]
SHAPES = [1e-8, 0.02, 0.5, 1, 2.5, 9.9, 40, 3000]
ORDERS = [-2.3, -2, 0, 0.3, 1, 2.5, 7, 40]

GRIDS = {
    "ndtr log_ndtr erfcx dawsn erfi log_expit exprel entr": [[*LINE, 1e10, -1e10, inf, -inf]],
    "gamma rgamma gammasgn": [[*LINE, -2.5, -3, 170]],
    "erfinv": [[*SHARES, -0.3, -1]],
    "erfcinv ndtri": [SHARES],
    "ndtri_exp": [[0, -1e-100, -1e-3, -0.5, -1, -30, -1e4, -1e30, -inf, 1]],
    "i0 i1 i0e i1e j0 j1 y0 y1 k0 k1 k0e k1e": [LINE],
    "xlog1py": [[0, 2.5], [-1, -0.5, 1e-20, 3]],
    "rel_entr kl_div": [[-1, 0, 1e-300, 0.5, 3], [-1, 0, 0.6, 1e10]],
    "boxcox": [[0, 0.2, 1, 30], [-1.5, 0, 1e-12, 2]],
    "beta betaln": [[*SHAPES[1:-1], -0.4, -2.5], [*SHAPES[:-1], 1e12, -1.3]],
    "poch": [[-3, -2.5, 0.1, 4, 1e9], [-2, -0.5, 0, 1e-9, 1, 2.5, 6]],
    "binom": [[-2.5, 0, 0.5, 6, 80], [-1, 0, 2, 2.5, 7, 40]],
    "gammainc gammaincc": [SHAPES, [*POSITIVE, 2800, 3000, 3300, inf, -1]],
    "gammaincinv gammainccinv": [SHAPES[1:], SHARES],
    "betainc betaincc": [SHAPES, SHAPES, SHARES],
    "betaincinv betainccinv": [SHAPES[2:], SHAPES[2:], [0, 1e-30, 1e-5, 0.26, 0.5, 0.99, 1, 1.5]],
    "iv ive jv": [ORDERS, [*SIZES[1:], -0.4, -13]],
    "kv kve yv": [ORDERS, [*SIZES[2:], 39, 40, 41, -1]],
}
CASES = [(name, axes) for names, axes in GRIDS.items() for name in names.split()]


@pytest.mark.needs_double
@pytest.mark.parametrize(("name", "axes"), CASES, ids=[name for name, _ in CASES])
def test_values_are_scipys(name, axes, device):
    grid = [np.array(column, float) for column in zip(*itertools.product(*axes))]
    with np.errstate(all="ignore"):
        expected = getattr(scipy.special, name)(*grid)
    found = host(getattr(dr.special, name)(*moved(grid, device)))
    is_off = ~np.isclose(found, expected, 1e-10, 1e-15 if name == "betaln" else 1e-290, equal_nan=True)
    assert not is_off.any(), np.stack([*grid, found, expected], 1)[is_off].tolist()


def inverse(forward, name):
    def solve(*arguments):
        *shapes, y = arguments
        start = getattr(scipy.special, name)(*map(float, arguments))
        return mp.findroot(lambda x: mp.log(abs(forward(*shapes, x) / y)), (start, start * (1 + 1e-9)))

    return solve


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


POINTS = {
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), [(-300,), (-9,), (0,), (8,)]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [(-2,), (6.5,), (1e4,)]),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), [(0.1,), (3,), (20,)]),
    "ndtri": (inverse(mp.ncdf, "ndtri"), [(1e-9,), (0.45,), (0.9,)]),
    "rgamma": (mp.rgamma, [(-2,), (0,), (3.5,)]),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), [(2, 2), (0.5, 1e6), (30, 30)]),
    "gammainc": (lower_gamma, [(0.3, 0.2), (1, 1), (3, 3), (200, 60), (2, 9)]),
    "gammaincinv": (inverse(lower_gamma, "gammaincinv"), [(2.5, 1e-6), (0.7, 0.9)]),
    "betainc": (lower_beta, [(0.4, 3, 0.1), (2, 2, 0.5), (50, 20, 0.3), (3, 0.5, 0.95)]),
    "betaincinv": (inverse(lower_beta, "betaincinv"), [(2, 3.5, 0.2)]),
    "iv": (mp.besseli, [(0.3, 0.5), (2.2, 30), (-1.4, 3)]),
    "kv": (mp.besselk, [(0.3, 1e-3), (2.2, 30)]),
    "jv": (mp.besselj, [(0.3, 0.5), (2.2, 30), (9.5, 9.5), (20.5, 4), (-1.4, 3)]),
    "yv": (mp.bessely, [(0.3, 0.01), (2.2, 30), (9.5, 9.5), (20.5, 4)]),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [(0.2,), (-40,)]),
    "j1": (lambda x: mp.besselj(1, x), [(0,), (-5,)]),
}


@pytest.mark.parametrize("name", POINTS)
def test_derivatives_are_mpmaths(name):
    reference, points = POINTS[name]

    def f(x):
        return getattr(dr.special, name)(*x)

    for point in points:
        x, along = np.array(point, float), np.array([0.7, -0.4, 0.1][: len(point)])
        with mp.workdps(40):
            step = mp.mpf(10) ** -10 * min(abs(p) or 1 for p in point)
            below, at, above = (
                reference(*[mp.mpf(p) + k * step * d for p, d in zip(x, along)]) for k in (-1, 0, 1)
            )
            slope, bend = float((above - below) / (2 * step)), float((above - 2 * at + below) / step**2)
        assert dr.grad(f)(x) @ along == pytest.approx(slope, rel=1e-9, abs=0), point
        assert along @ dr.hessian(f)(x) @ along == pytest.approx(bend, rel=1e-7, abs=1e-18), point


@pytest.mark.parametrize("n", [0, 1, 2, 5])
def test_polygamma(n):
    x = np.array([-3.3, -0.2, 0.01, 4, 1e6])
    expected = [float(mp.psi(n, each)) for each in x]
    np.testing.assert_allclose(dr.special.polygamma(n, x), expected, rtol=1e-12)


def test_weighted_logsumexp():
    a, b = np.array([[1.0, 900, -inf], [2, 1, 0]]), np.array([[2.0, 0, 1], [-1, 1, 0]])
    found = dr.special.logsumexp(a, 1, b, return_sign=True)
    np.testing.assert_allclose(found, scipy.special.logsumexp(a, 1, b, return_sign=True))
    slopes = dr.grad(lambda b: xp.sum(dr.special.logsumexp(a[1], b=b)))(np.array([1.0, 1, 0]))
    np.testing.assert_allclose(slopes, np.exp(a[1]) / (np.e**2 + np.e))
