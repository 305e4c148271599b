"""A result that fits its dtype is not lost because a square, a sum or a partial product does not."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_digits, finite_differences, moved, slopes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

V = np.array([1.0, -4.0, 8.0, 0.5])

# The gradient of each does not depend on the scale, so differences at scale 1 give it.
HOMOGENEOUS = {
    "norm": lambda xp, x: xp.linalg.norm(x),
    "norms of rows": lambda xp, x: xp.sum(xp.linalg.norm(x.reshape(2, 2), axis=1)),
    "Frobenius norm": lambda xp, x: xp.linalg.norm(x.reshape(2, 2), "fro"),
    "3-norm": lambda xp, x: xp.linalg.norm(x, 3),
    "norm of order -2": lambda xp, x: xp.linalg.vector_norm(x, ord=-2),
    "std": lambda xp, x: xp.std(x),
    "std of a sample": lambda xp, x: xp.std(x, ddof=1),
    "nanstd": lambda xp, x: xp.nanstd(x),
    "hypot": lambda xp, x: xp.sum(xp.hypot(x[:2], x[2:])),
    "modulus": lambda xp, x: xp.sum(abs(x[:2] + 1j * x[2:])),
}


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f", 2.0**80), ("f", 2.0**-90), ("e", 2.0**9), ("e", 2.0**-12)], ids=str
)
@pytest.mark.parametrize("name", HOMOGENEOUS)
def test_gradient_of_a_length(name, dtype, scale, device, mode):
    f = HOMOGENEOUS[name]
    gradient = mode(dr.grad(lambda x: f(xp, x)))(moved((scale * V).astype(dtype), device))
    assert_digits(gradient, finite_differences(lambda x: f(np, x), V), digits=2 if dtype == "e" else 4)


def test_norm_of_a_high_order(device, mode):
    v = np.array([7.0, -7.25, 6.75])
    gradient = mode(dr.grad(lambda x: xp.linalg.norm(x, 50)))(moved(np.float32(v), device))
    assert_digits(gradient, np.sign(v) * (abs(v) / np.linalg.norm(v, 50)) ** 49, digits=3)


def test_arctan_in_half_precision(device, mode):
    x = np.array([300.0, -512.0])
    gradient = mode(dr.grad(lambda x: xp.sum(2048 * xp.arctan(x))))(moved(np.float16(x), device))
    assert_digits(gradient, 2048 / (1 + x * x), digits=2)


def test_a_long_segment_in_half_precision(device, mode):
    n = 70_000
    weights = mode(lambda x: dr.segment_softmax(x, xp.zeros_like(x, int), size=1))(
        moved(np.ones(n, np.float16), device)
    )
    assert_digits(weights, np.full(n, 1 / n), digits=2)


@pytest.mark.parametrize("scale", [2.0**-50, 2.0**50])
def test_pinv_far_from_unit_scale(scale, device, mode):
    a = np.array([[1.0, -2.0], [3.0, 1.0], [0.5, 2.0]])
    gradient = mode(dr.grad(lambda a: xp.sum(xp.linalg.pinv(a))))(moved(np.float32(scale * a), device))
    assert_digits(gradient, finite_differences(lambda a: np.linalg.pinv(a).sum(), a) / scale**2, digits=3)


PRODUCTS = {
    "prod": xp.prod,
    "cumprod": lambda x: xp.cumprod(x)[-1],
    "scatter": lambda x: dr.scatter(x, xp.zeros(3, int), size=1, reduce="prod")[0],
}


@pytest.mark.parametrize("factors", [[3.0, 1e-24, 5e-24], [1e-28, 1e18, 1e-29], [2.0, 0.0, -3.0]], ids=str)
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_factor_gets_the_product_of_the_others(name, factors, device, mode):
    others = [np.prod(np.delete(factors, k)) for k in range(3)]
    gradient = mode(dr.grad(PRODUCTS[name]))(moved(np.float32(factors), device))
    assert_digits(gradient, np.float32(others))


@pytest.mark.parametrize(
    "factors", [[2, 0, *range(50, 120)], [1e-32, 1e25, 1e25, 1e-12]], ids=["zero", "wide"]
)
def test_cumprod_forms_no_product_of_an_inner_stretch(factors, device, mode):
    found = mode(lambda x: dr.vjp(xp.cumprod, x)[0])(moved(np.float32(factors), device))
    assert_digits(found, np.cumprod(np.float64(factors)))


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_tangent_ignores_the_overflow_of_a_factor_at_rest(name, device, mode):
    x, v = np.float32([1e30, 1e30, 2]), np.float32([1, 0, 0])
    assert_digits(mode(lambda x, v: dr.jvp(PRODUCTS[name], (x,), (v,))[1])(*moved((x, v), device)), 2e30)


def test_third_derivative_at_three_zero_factors(device, mode):
    def mixed(x):
        return dr.grad(lambda x: dr.grad(lambda x: dr.grad(xp.prod)(x)[0])(x)[1])(x)

    assert_digits(mode(mixed)(moved(np.float32([0, 0, 0, 5]), device)), [0, 0, 5, 0])


def test_angle_far_from_unit_scale(device, mode):
    x = np.array([1e25, 1e-25])
    for found in mode(slopes(lambda x: xp.angle(x + 1j * dr.stop_gradient(x))))(moved(np.float32(x), device)):
        assert_digits(found, -0.5 / x)


def test_a_sum_is_taken_in_the_precision_of_out(device, mode):
    def total(x):
        return xp.sum(x, 0, out=xp.zeros_like(x[0], np.float32))

    assert_digits(mode(total)(moved(np.full((3, 1), 60_000, np.float16), device)), [180_000])
    with pytest.raises(ValueError, match="does not fit out="):
        mode(lambda x: xp.sum(x, out=xp.zeros_like(x)))(moved(np.float32(V), device))


def test_convolve_multiplies_no_padding_by_an_infinity(device, mode):
    x, kernel = np.float32([1, 2, 3]), np.float32([np.inf, 2])
    assert_digits(mode(xp.convolve)(*moved((x, kernel), device)), [np.inf, np.inf, np.inf, 6])
