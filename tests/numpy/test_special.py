"""Special functions and activations: accuracy over the whole line, and the limits at infinity."""

import numpy as np
import pytest
import scipy.special

import devicerules as dr
import devicerules.numpy as xp
from devicerules.rules.vocabulary import op
from support import host, moved, nearest, tolerances

inf = np.inf
WIDE = np.concatenate([sign * np.geomspace(1e-30, 1e30, 121) for sign in (1, -1)])
LINE = np.concatenate(
    [np.linspace(-26.03, 26.03, 400), WIDE[np.abs(WIDE) < 1], WIDE[WIDE > 1], [0, 1, 2, inf]]
)


def slopes(f):
    return dr.grad(lambda x: xp.sum(f(x)))


@pytest.mark.parametrize("name", ["expit", "erf", "erfc", "gammaln", "digamma"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_are_scipys(name, dtype, device):
    dtype = nearest(dtype, device)
    x, epsilon = LINE.astype(dtype), np.finfo(dtype).eps
    found = host(getattr(dr.special, name)(moved(x, device)))
    assert found.dtype == dtype
    expected = getattr(scipy.special, name)(x.astype(float))
    # The gamma functions have zeros. The others magnify the rounding of an exponent up to 26 or 26².
    rtol, atol = {"expit": (26, 0), "erf": (8, 0), "erfc": (400, 0)}.get(name, (50, 50))
    np.testing.assert_allclose(found, expected, rtol * epsilon, atol * epsilon + np.finfo(dtype).tiny * 4)


@pytest.mark.parametrize("order", [2, 3, 5])
def test_the_formula_behind_higher_derivatives_of_digamma(order):
    x = np.geomspace(1e-3, 1e6, 50)
    np.testing.assert_allclose(
        op.rules["hurwitz"].fallback(order, x), scipy.special.zeta(order, x), rtol=1e-13
    )


def test_digamma_to_third_order(device):
    x, f = np.array([-2.3, -0.5, 0.1, 4.0, 1e4]), dr.special.digamma
    for order in (1, 2, 3):
        f = slopes(f)
        shifted = scipy.special.polygamma(order, x + 3)
        steps = sum((-1) ** order * scipy.special.factorial(order) / (x + k) ** (order + 1) for k in range(3))
        np.testing.assert_allclose(host(f(moved(x, device))), shifted - steps, *tolerances(1e-11))


@pytest.mark.parametrize(
    ("f", "values", "first"),
    [
        (dr.special.expit, (0, 1), (0, 0)),
        (dr.special.erf, (-1, 1), (0, 0)),
        (dr.special.erfc, (2, 0), (0, 0)),
        (dr.nn.softplus, (0, None), (0, 1)),
        (dr.nn.silu, (0, None), (0, 1)),
        (dr.nn.gelu, (0, None), (0, 1)),
        (lambda x: dr.nn.gelu(x, "tanh"), (0, None), (0, 1)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_limits(f, values, first, dtype, device):
    x = np.array([[-size, size] for size in (1e4, 1e37, inf)], nearest(dtype, device))
    there = moved(x, device)
    assert host(f(there)).tolist() == [[values[0], row[1] if values[1] is None else values[1]] for row in x]
    assert host(slopes(f)(there)).tolist() == [list(first)] * 3
    assert host(dr.jvp(f, (there,), (xp.ones_like(there),))[1]).tolist() == [list(first)] * 3
    assert not host(slopes(slopes(f))(there)).any()


@pytest.mark.needs_double
def test_tails_keep_their_digits(device):
    x = moved(np.array([-50.0, 50.0]), device)
    np.testing.assert_allclose(host(slopes(dr.special.expit)(x)), np.exp(-50), rtol=1e-14)
    np.testing.assert_allclose(host(dr.nn.gelu(x / 5))[0], -10 * scipy.special.ndtr(-10), rtol=1e-12)
    assert host(slopes(dr.special.digamma)(moved(np.array([inf, 1e300]), device))) == pytest.approx(
        [0, 1e-300]
    )


@pytest.mark.needs_double
def test_logit(device):
    x = np.array([0, 1e-300, 0.3, 0.5, 0.5 + 1e-12, 1 - 1e-16, 1, 1.5])
    np.testing.assert_allclose(host(dr.special.logit(moved(x, device))), scipy.special.logit(x), rtol=1e-14)


def test_xlogy_at_zero(device, mode):
    x, y = np.array([0, 0, 0, 0, 1.0]), np.array([0, inf, np.nan, 2, 0])
    found = mode(dr.special.xlogy)(*moved((x, y), device))
    np.testing.assert_array_equal(host(found), scipy.special.xlogy(x, y))
    entropy = mode(slopes(lambda p: dr.special.xlogy(p, p)))
    np.testing.assert_allclose(host(entropy(moved(np.array([0, 0.5]), device))), [0, 1 + np.log(0.5)])


@pytest.mark.parametrize("name", ["expit", "logit", "erf", "erfc", "gammaln", "digamma", "xlogy"])
def test_scipys_ufuncs_dispatch(name, device, mode):
    ufunc, x = getattr(scipy.special, name), np.array([0.2, 0.7])

    def f(x):
        return ufunc(*[x] * ufunc.nin)

    found = host(mode(slopes(f))(moved(x, device)))
    np.testing.assert_allclose(found, (f(x + 1e-6) - f(x - 1e-6)) / 2e-6, *tolerances(1e-7))


def test_what_has_no_rule_raises():
    with pytest.raises(dr.Error, match="real numbers only"):
        dr.special.erf(np.array([1j]))
    with pytest.raises(dr.Error, match="spence has no rule"):
        slopes(scipy.special.spence)(np.array([0.2]))


@pytest.mark.needs_double
def test_bessel_and_sinc_over_their_range(device):
    x = np.concatenate([np.linspace(-60, 60, 241), [1e-9, 700]])
    there = moved(x, device)
    np.testing.assert_allclose(host(xp.i0(there)), scipy.special.i0(x), rtol=2e-14)
    np.testing.assert_allclose(host(slopes(xp.i0)(there)), scipy.special.i1(x), rtol=1e-13)
    expected = -np.pi * scipy.special.spherical_jn(1, np.pi * np.abs(x)) * np.sign(x)
    np.testing.assert_allclose(host(slopes(xp.sinc)(there)), expected, rtol=1e-12)


@pytest.mark.parametrize("f", [dr.special.logsumexp, dr.special.softmax, dr.special.log_softmax, dr.nn.relu])
def test_complex_arguments_are_refused(f):
    with pytest.raises(dr.Error, match="real numbers only"):
        f(np.array([1j, 0]))


def test_half_precision_is_summed_in_single():
    x = np.full(70_000, 0.5, np.float16)
    found = [
        xp.mean(x, where=x > 0),
        dr.special.logsumexp(x),
        dr.special.log_softmax(x)[0],
        xp.median(x[:2] * 4e4 * 2),
    ]
    assert all(each.dtype == np.float16 for each in found)
    np.testing.assert_allclose(np.array(found, float), [0.5, 0.5 + np.log(7e4), -np.log(7e4), 4e4], rtol=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp: xp.interp([0.0, 1, 2.5], [0.0, 1, 2, 3], [1, 2, -np.inf, -np.inf]),
        lambda xp: xp.gradient(np.array([1, np.nan, 3])),
        lambda xp: xp.var(np.array([1j, -1j]), dtype=float),
        lambda xp: xp.polysub([3.0, 3.0], np.ones(2, np.uint8)),
    ],
)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_awkward_values_give_numpys_result(call):
    np.testing.assert_array_equal(call(xp), call(np))
