"""Where finite differences are hard, a right rule still passes and a wrong one still fails."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from devicerules.special import log_softmax, logsumexp, softmax
from devicerules.testing import check_gradients
from support import normal

NUMBERS = ["gradient", "forward mode", "second order"]
PRECISIONS = pytest.mark.parametrize("dtype", [np.float32, np.float64])
FUNCTIONS = [
    (xp.sin, xp.cos),
    (lambda x: x**3, lambda x: 3 * x**2),
    (lambda x: xp.log(x * x), lambda x: 2 / x),
    (lambda x: 1 / x, lambda x: -1 / x**2),
]


@settings(max_examples=40)
@given(
    st.sampled_from(FUNCTIONS),
    st.sampled_from([np.float32, np.float64]),
    st.integers(-4, 3),
    st.integers(0, 99),
)
def test_right_rules_pass_and_slightly_wrong_ones_fail_at_any_scale(functions, dtype, power, seed):
    f, derivative = functions
    x = (np.random.default_rng(seed).uniform(1, 2, 3) * 10.0**power).astype(dtype)
    check_gradients(f, x, only=NUMBERS)
    factor = 1.05 if dtype is np.float32 else 1.0001
    with pytest.raises(AssertionError, match="gradient: wrong value"):
        check_gradients(
            dr.custom_rule(f, lambda g, y, x: (factor * g * derivative(x),)), x, only=["gradient"]
        )


def test_one_wrong_element_of_a_large_argument():
    spoilt = np.ones(2000)
    spoilt[1234] = 1.5
    f = dr.custom_rule(xp.sin, lambda g, y, x: (g * xp.cos(x) * spoilt,))
    with pytest.raises(AssertionError, match="gradient: wrong value"):
        check_gradients(f, np.linspace(0, 1, 2000), only=["gradient"])


@PRECISIONS
@pytest.mark.parametrize("sizes", [[1e-6, 1, 1e6], [1e-8, 1, 1], [1e-8, 1e-8, 1e-8], [1e4, 1e4, 1]])
@pytest.mark.parametrize(
    "f", [xp.log, xp.reciprocal, xp.tanh, xp.sin, dr.special.gammaln, lambda x: xp.sum(x * x)]
)
def test_elements_of_unlike_size(f, sizes, dtype):
    check_gradients(f, (np.array([1.3, 1.7, 1.1]) * sizes).astype(dtype), only=NUMBERS)


@PRECISIONS
@pytest.mark.parametrize("check", NUMBERS)
def test_a_fault_at_the_smallest_element_alone(check, dtype):
    def slope(x, name):
        extra = xp.where(x < 1e-3, x - dr.stop_gradient(x) if name == "second order" else 0.1 * x, 0)
        return 1 / (x + extra) if name == check else 1 / x

    f = dr.custom_rule(
        xp.log,
        lambda g, y, x: (g * slope(x, "second order" if check == "second order" else "gradient"),),
        lambda tangents, y, x: tangents[0] * slope(x, "forward mode"),
    )
    with pytest.raises(AssertionError, match=rf"{check}: wrong value\n.* at \[0\]"):
        check_gradients(f, np.array([1.3e-6, 1.7, 1.1e6], dtype), only=check)


@PRECISIONS
@pytest.mark.parametrize("scale", [0.01, 1, 10])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: xp.sum(softmax(x)),
        lambda x: xp.sum(softmax(x)) - 1,
        lambda x: xp.sum(x - xp.mean(x)),
        lambda x: xp.sin(x) ** 2 + xp.cos(x) ** 2 - 1,
        lambda x: logsumexp(log_softmax(x)),
        lambda x: xp.log(xp.exp(x)) - x,
    ],
)
def test_a_derivative_that_cancels_to_zero(f, scale, dtype):
    x = scale * normal(4, dtype=dtype)
    check_gradients(f, x, only=NUMBERS)
    leak = 0.05 if dtype is np.float32 else 1e-6
    with pytest.raises(AssertionError, match="gradient: wrong value"):
        check_gradients(dr.custom_rule(f, lambda g, y, x: (xp.zeros_like(x) + leak * g,)), x, only="gradient")


@pytest.mark.parametrize("x", [np.float32([8, 0, 1]), np.array([20.0, 0, 1]), 10 * normal(5, seed=3)])
def test_cancellation_inside_the_function(x):
    check_gradients(lambda x: logsumexp(x) - x[0], x)


def test_single_precision_inside_the_function():
    check_gradients(lambda x: xp.exp(x).astype(np.float32).astype(x.dtype), normal(60), only=NUMBERS)
