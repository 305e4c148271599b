"""Rewrites for products, complex numbers, padding and carries: what they give, and that they happen."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, defined, finite_differences, normal


def plan(f, *arguments):
    return "\n".join(dr.explain(f, *arguments).steps)


@pytest.mark.parametrize(
    "call", ["a @ v", "u @ a", "a.T @ u", "v @ a.T", "xp.stack([a, 2 * a]) @ v[:, None]"]
)
def test_a_product_with_a_vector_is_a_kernel(call):
    f, arrays = eval(f"lambda a, u, v: {call}"), (normal(150, 130), normal(150, seed=1), normal(130, seed=2))
    assert_close(dr.compile(f)(*arrays), f(*arrays), 1e-12, 1e-12)
    assert "matmul" not in plan(f, *arrays)


def test_the_gradient_of_a_summed_product_multiplies_no_matrices():
    a, b, w = normal(40, 50), normal(50, 30, seed=1), normal(30, seed=2)
    f = dr.grad(lambda a, b: xp.sum(3 * (a @ b) * w), (0, 1))
    for found, expected in zip(dr.compile(f)(a, b), (3 * np.tile(b @ w, (40, 1)), 3 * np.outer(a.sum(0), w))):
        assert_close(found, expected, 1e-12, 1e-12)
    assert "matmul over 40" not in plan(f, a, b) and "matmul over 50" not in plan(f, a, b)


@settings(max_examples=25)
@given(st.lists(st.booleans(), min_size=6, max_size=6))
def test_products_of_broadcasts(repeats):
    shapes = (2, 30, 40), (2, 40, 20)
    lengths = [1 if is_repeated else n for is_repeated, n in zip(repeats, sum(shapes, ()))]

    def f(a, b):
        return (xp.broadcast_to(a, shapes[0]) + 1) @ xp.broadcast_to(b.mT, (2, 20, 40)).mT

    a, b = normal(*lengths[:3]), normal(*lengths[3:], seed=1)
    assert_close(dr.compile(f)(a, b), f(a, b), 1e-12, 1e-12)


@pytest.mark.parametrize(
    "call",
    """z * w; z / w; 2 / z; z / x; x - z; xp.exp(z); abs(z); z.conj() ** 2; z == w; z != 0; z.astype(bool)
    z @ w.T; x @ z.T; xp.where(x > 0, z, 1); xp.where(x > 0, 1j, x); xp.concatenate([z, x])
    z[[2, 0]].sum(0); xp.log(z * w) + 1j; z.astype(xp.complex64) * 2j; z * xp.full(4, 1 + 2j)""".replace(
        "\n    ", "; "
    ).split("; "),
)
def test_complex_arithmetic_is_numpys(call):
    f = eval(f"lambda x, z, w: {call}")
    x, z, w = normal(3, 4), normal(3, 4, seed=1) + 1j * normal(3, 4, seed=2), normal(3, 4, seed=3) + 1j
    z[0, 0], w[0, 1], w[1, 1] = 0, 0, 1e200 + 1e200j
    found, expected = dr.compile(f)(x, z, w), f(x, z, w)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=1e-6 if "64" in call else 1e-14)


def test_a_complex_loop_needs_no_python():
    def f(x):
        return abs(dr.fori_loop(0, 20, lambda k, z: z * z / 2 + x[k % 3] * 0.3j, x + 0.1j)).sum()

    x = normal(3) / 2
    assert_close(dr.compile(dr.grad(f))(x), finite_differences(f, x))
    assert "multiply, unfused" not in plan(dr.grad(f), x)


@pytest.mark.parametrize(
    "step",
    [
        "y[i:] += a[i, i:] * y[:i].sum() / 40",
        "y[i] = a[i, i:] @ y[i:] / 9",
        "y[i:] = np.sin(a[:, i] @ a[:, i:] + y[: 40 - i])",
        "y[: 40 - i] += np.cos(y[i:][::-1])",
        "y[i + 1 :] -= np.tanh(a[i + 1 :, : i + 1] @ y[: i + 1])",
        "y[i] = y[i:].max() + a[i, i:].argmax() / 9",
        "y[i:-1] = (y[i + 1 :] + y[i:-1]) / 2",
    ],
)
def test_slices_that_keep_their_place(step):
    f = defined(
        f"def f(a):\n    y = a[0].copy()\n    for i in range(39):\n        {step}\n    return y @ y\n",
        {"np": np},
    )
    a, step = normal(40, 40), dr.value_and_grad(dr.differentiable(f))
    value, gradient = dr.compile(step)(a)
    assert value == pytest.approx(f(a), rel=1e-10)
    assert_close(gradient, step(a)[1], 1e-8, 1e-10)
    assert not dr.explain(step, a).unrolled


@pytest.mark.parametrize(
    "turn",
    [
        lambda a, b: (a * 0.9 + b, b),
        lambda a, b: (a + b, a),
        lambda a, b: (a[::-1] * 0.5 + a, b + a),
        lambda a, b: (a - a[0], b * 0.5 + a.sum()),
        lambda a, b: (xp.sin(a), xp.sin(a) + a),
        lambda a, b: (a + 1, a[::-1]),
    ],
)
def test_carries_that_are_computed_in_place(turn):
    def f(a, b):
        return dr.fori_loop(0, 5, lambda k, pair: turn(*pair), (a, b))

    arrays = normal(300), normal(300, seed=1)
    assert_close(np.stack(dr.compile(f)(*arrays)), np.stack(f(*arrays)), 1e-12, 1e-12)


def swapped_after_a_write(u):
    u, v = u * 1, u * 0.5
    for _ in range(4):
        u[0] = 0
        w = 2 * v
        w[1] = 1
        u, v = w, u
    return np.sin(u + 2 * v).sum()


def leapfrog(u):
    v = u * 0.5
    for _ in range(4):
        w = 2 * u - v + 0.1 * np.roll(u, 1)
        w[0] = 0
        u, v = w, u
    return np.sin(u).sum()


def written_in_a_branch(u):
    v = u * 0.5
    for k in range(4):
        u, v = np.sin(v), np.cos(u)
        if u[k] > 0:
            u[:5] = v[5:10]
    return np.sin(u).sum() + v.sum()


@pytest.mark.parametrize("f", [swapped_after_a_write, leapfrog, written_in_a_branch])
def test_a_carry_that_a_write_has_taken_over_is_not_overwritten(f):
    u = normal(300)
    value, gradient = dr.compile(dr.value_and_grad(dr.differentiable(f)))(u)
    assert value == pytest.approx(f(u), rel=1e-12)
    assert_close(gradient, finite_differences(f, u), 1e-5, 1e-6)
