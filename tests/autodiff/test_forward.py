"""jvp, jacobian, hessian, hvp and custom_rule."""

import itertools
import math

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, host, moved, normal


def forward(f):
    return lambda x: dr.jvp(f, (x,), (xp.ones_like(x),))[1]


def rosenbrock(x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("modes", list(itertools.product([forward, dr.grad, dr.jacobian], repeat=3))[::2])
def test_modes_nest_in_any_order(modes, device, mode):
    a, b, c = modes
    assert_close(mode(a(b(c(lambda x: x**2 * xp.exp(x)))))(moved(np.array(1.0), device)), 13 * np.e)


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product([forward, dr.grad], repeat=2)))
def test_levels_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(3.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(3.0) == 6


def test_jvp_of_trees(device, mode):
    def f(tree, n):
        return {"y": tree["a"] * tree["b"] ** n, "best": xp.argmax(tree["a"]), "constant": xp.ones(1)}

    a, b = moved([np.array([1.0, 2.0]), np.array([3.0, 4.0])], device)
    value, slope = host(
        mode(lambda a, b: dr.jvp(f, ({"a": a, "b": b}, 2), ({"a": None, "b": a}, None)))(a, b)
    )
    assert value["y"].tolist() == [9, 32] and slope["y"].tolist() == [6, 32]
    assert slope["best"] is None and slope["constant"].tolist() == [0]


def test_jvp_checks_its_tangents():
    x = np.ones(2)
    for tangents, words in (
        ((np.ones(3),), r"shape \(3,\)"),
        ((x, x), "structure"),
        ((x * 1j,), "complex"),
        (x, "tuples"),
        (dr.to_device((x,), "strict"), "devices"),
    ):
        with pytest.raises(dr.Error, match=words):
            dr.jvp(xp.exp, (x,), tangents)


def test_jacobian_has_jaxs_layout(device, mode):
    a, v = normal(2, 3), normal(3, seed=1)
    blocks = mode(dr.jacobian(lambda a, v: {"y": a @ v}, (0, 1)))(*moved([a, v], device))
    assert_close(blocks["y"][0], np.eye(2)[:, :, None] * v)
    assert_close(blocks["y"][1], a)
    assert_close(mode(dr.jacobian(xp.sqrt))(moved(np.array([0.0, 4.0]), device)), [[np.inf, 0], [0, 0.25]])


def test_hessian_and_hvp_agree_with_scipy(device, mode):
    x, v = normal(4), normal(4, seed=1)
    args = moved([x, v], device)
    assert_close(mode(dr.hessian(rosenbrock))(args[0]), scipy.optimize.rosen_hess(x))
    assert_close(
        mode(lambda x, v: dr.hvp(rosenbrock, (x,), (v,)))(*args), scipy.optimize.rosen_hess_prod(x, v)
    )


def test_a_custom_rule_replaces_the_derivative(device, mode):
    clipped = dr.custom_rule(
        lambda x, limit: x, lambda delta, y, x, limit: (xp.clip(delta, -limit, limit), None)
    )
    x = moved(np.array([0.25, -3.0]), device)
    assert host(mode(dr.grad(lambda x: xp.sum(clipped(x, 1) ** 2)))(x)).tolist() == [0.5, -1]


@pytest.mark.parametrize("with_pushforward", [False, True])
def test_a_custom_rule_works_in_both_modes_to_any_order(with_pushforward, device, mode):
    def pullback(delta, result, x):
        return (delta["sin"] * result["cos"] - delta["cos"] * result["sin"],)

    def pushforward(tangents, result, x):
        return {"sin": tangents[0] * result["cos"], "cos": -tangents[0] * result["sin"]}

    both = dr.custom_rule(
        lambda x: {"sin": xp.sin(x), "cos": xp.cos(x)}, pullback, pushforward if with_pushforward else None
    )
    x = moved(np.array(0.3), device)
    for outer, inner in itertools.product([forward, dr.grad], repeat=2):
        assert_close(mode(outer(inner(lambda x: both(x)["sin"])))(x), -np.sin(0.3))


def test_a_custom_rule_may_wrap_code_that_cannot_be_traced():
    j0 = dr.custom_rule(scipy.special.j0, lambda delta, y, x: (-delta * scipy.special.j1(x),))
    x = normal(3)
    assert_close(
        dr.grad(lambda x: xp.sum(j0(x)))(x), (scipy.special.j0(x + 1e-6) - scipy.special.j0(x - 1e-6)) / 2e-6
    )
    assert type(j0(x)) is np.ndarray


@pytest.mark.parametrize(
    ("pullback", "words"),
    [
        (lambda delta, y, x: delta, "tuple of 1"),
        (lambda delta, y, x: (delta[:1],), r"shape \(1,\).*shape \(2,\)"),
        (lambda delta, y, x: (np.ones(2),), "strict and cpu"),
    ],
)
def test_what_a_custom_rule_returns_is_checked(pullback, words):
    with pytest.raises(dr.Error, match=words):
        dr.grad(lambda x: xp.sum(dr.custom_rule(xp.exp, pullback)(x)))(dr.to_device(np.ones(2), "strict"))


def test_a_custom_rule_may_return_a_python_number():
    sine = dr.custom_rule(math.sin, lambda delta, y, x: (delta * math.cos(x),))
    assert dr.grad(lambda x: sine(x) * x)(1.0) == pytest.approx(math.sin(1) + math.cos(1))
    assert dr.jvp(sine, (1.0,), (2.0,))[1] == pytest.approx(2 * math.cos(1))
    length = dr.custom_rule(lambda x: math.hypot(*x), lambda delta, y, x: (delta * x / y,))
    assert_close(dr.grad(length)(np.array([3.0, 4.0])), [0.6, 0.8])
    turned = dr.custom_rule(lambda x: complex(0, x), lambda delta, y, x: (delta.imag,))
    assert dr.grad(lambda x: xp.imag(turned(x)) ** 2)(3.0) == 6


def test_a_number_from_a_custom_rule_joins_the_device(device):
    def total(x):
        return float(host(x).sum())

    summed = dr.custom_rule(total, lambda delta, y, x: (xp.ones_like(x) * delta,))
    assert_close(dr.grad(lambda x: summed(x) ** 2)(dr.to_device(np.ones(2, np.float32), device)), [4, 4])


@pytest.mark.parametrize("f", [round, lambda x: scipy.sparse.csr_array([[x]])])
def test_a_result_that_can_carry_no_gradient_is_refused(f):
    with pytest.raises(dr.Error, match="custom_rule: .* returned"):
        dr.grad(lambda x: 1.0 * dr.custom_rule(f, lambda delta, y, x: (delta,))(x))(1.5)


@pytest.mark.parametrize(
    "wrap", [dr.checkpoint, lambda f: dr.custom_rule(f, lambda delta, y, s: (2 * delta,))]
)
def test_a_python_float_does_not_widen_the_arrays_that_it_meets(wrap, mode):
    step = mode(dr.value_and_grad(lambda s, x: xp.sum(wrap(lambda s: 2 * s)(s) * x)))
    value, slope = step(0.5, np.ones(3, np.float32))
    assert (value.dtype, value, slope) == (np.float32, 3, 6)


def test_a_custom_rule_cannot_capture_a_traced_array():
    with pytest.raises(dr.Error, match="not among its arguments"):
        dr.grad(lambda x: dr.custom_rule(lambda y: x * y, lambda delta, z, y: (delta,))(x))(1.0)


PRODUCTS = {"prod": xp.prod, "scatter": lambda x: dr.scatter(x, [0, 0, 0], size=1, reduce="prod")[0]}


@pytest.mark.parametrize("factors", [(1.6e-8, 1.3, 1.04), (1e-6, 1, 1e6), (1e-7, 3e-7, 2), (0, 1e-8, 2)])
@pytest.mark.parametrize("product", PRODUCTS)
def test_a_product_with_a_tiny_factor_keeps_its_second_derivatives(product, factors, device, mode):
    a, b, c = factors
    x, f = dr.to_device(np.float32(factors), device), PRODUCTS[product]
    backward = mode(dr.grad(lambda x: xp.sum(dr.grad(f)(x))))
    forward = mode(lambda x: dr.hvp(f, (x,), (xp.ones_like(x),)))
    for found in (backward(x), forward(x)):
        assert_close(found, [b + c, a + c, a + b], rtol=1e-5, atol=0)
