"""Small results that a difference of two numbers near 1 would lose. Closed forms give the answers."""

import numpy as np
import pytest
from scipy import special

import devicerules as dr
import devicerules.numpy as xp
from support import assert_digits, moved, slopes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def _logistic_slope(x):
    return special.expit(x) * special.expit(-x)


TAILS = {
    "tanh": (xp.tanh, [8, -11, 35], lambda x: np.cosh(x) ** -2),
    "expit": (dr.special.expit, [18, -18, 70], _logistic_slope),
    "expm1": (xp.expm1, [-18, -70], np.exp),
    "elu": (dr.nn.elu, [-18, -70], np.exp),
    "softplus": (dr.nn.softplus, [-18, -70, 200], special.expit),
    "silu": (dr.nn.silu, [-18, -70], lambda x: special.expit(x) + x * _logistic_slope(x)),
    "gelu": (dr.nn.gelu, [-6, -11], lambda x: special.ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
    "erf": (dr.special.erf, [5, -8], lambda x: 2 / np.sqrt(np.pi) * np.exp(-x * x)),
    "logaddexp2": (lambda x: xp.logaddexp2(x, 0), [-30, -100], lambda x: 1 / (1 + 2**-x)),
    "arcsinh": (xp.arcsinh, [1e25, -1e30], lambda x: 1 / abs(x)),
    "arccosh": (xp.arccosh, [1e25, 1 + 2**-20], lambda x: 1 / np.sqrt(x * x - 1)),
    "arcsin": (xp.arcsin, [1 - 2**-13, 2**-20 - 1], lambda x: 1 / np.sqrt(1 - x * x)),
    "sinc": (xp.sinc, [1e-4, -1e-6, 1e-20], lambda x: -(np.pi**2) * x / 3),
}


@pytest.mark.parametrize("name", TAILS)
def test_slope(name, device, mode):
    f, points, exact = TAILS[name]
    x = np.float32(points)
    for found in mode(slopes(f))(moved(x, device)):
        assert_digits(found, exact(x.astype(float)))


def test_curvature_of_tanh(device, mode):
    x = np.array([1e-9, 12.0, -25.0])
    for found in mode(slopes(lambda x: slopes(xp.tanh)(x)[0]))(moved(np.float32(x), device)):
        assert_digits(found, -2 * np.sinh(x) / np.cosh(x) ** 3)


LOGITS, SMALL = np.float32([-3, 22, 0]), np.exp([-25.0, -22.0])


def test_cross_entropy_of_a_confident_prediction(device, mode):
    value, gradient = mode(dr.value_and_grad(lambda x: -dr.special.log_softmax(x)[1]))(moved(LOGITS, device))
    assert_digits(value, SMALL.sum())
    assert_digits(gradient, [SMALL[0], -SMALL.sum(), SMALL[1]])


@pytest.mark.parametrize(
    "softmax",
    [dr.special.softmax, lambda x: dr.segment_softmax(x, xp.zeros(3, int), size=1)],
    ids=["softmax", "segment_softmax"],
)
def test_gradient_of_a_weight_near_one(softmax, device, mode):
    gradient = mode(dr.grad(lambda x: softmax(x)[1]))(moved(LOGITS, device))
    assert_digits(gradient, [-SMALL[0], SMALL.sum(), -SMALL[1]])


def test_logsumexp_keeps_the_small_terms(device, mode):
    assert_digits(mode(dr.special.logsumexp)(moved(LOGITS - 22, device)), SMALL.sum())


def test_logaddexp2_of_large_numbers_keeps_their_gap(device, mode):
    gradient = mode(dr.grad(lambda x: xp.logaddexp2(x[0], x[1])))
    assert_digits(gradient(moved(np.float32([1e7, 1e7 + 2]), device)), [0.2, 0.8])


def test_an_infinite_term_takes_the_gradient_of_logsumexp(device, mode):
    x = np.float32([[np.inf, 1, 0], [0, -np.inf, 0]])
    gradient = mode(dr.grad(lambda x: xp.sum(dr.special.logsumexp(x, 1))))(moved(x, device))
    assert_digits(gradient, [[1, 0, 0], [0.5, 0, 0.5]])


@pytest.mark.parametrize("name", ["arcsin", "arccos", "arctanh"])
def test_a_derivative_on_a_branch_cut_follows_the_value(name, device, mode):
    def height(x):
        return xp.imag(getattr(xp, name)(xp.astype(x, np.complex64)))

    x, step = np.float32([1.25, -4]), np.float32(2**-7)
    above, below = (dr.to_device(mode(height)(moved(x + h, device)), "cpu") for h in (step, -step))
    for found in mode(slopes(height))(moved(x, device)):
        assert_digits(found, (above - below) / (2 * step), digits=2)
