"""The transforms of a function that is given a module, against a twin written in NumPy."""

import operator

import numpy as np
import pytest
import scipy.special

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, assert_same_tree, finite_differences, normal

mx = pytest.importorskip("mlx.core")
nn = pytest.importorskip("mlx.nn")
pytestmark = [pytest.mark.parametrize("device", ["mlx"], indirect=True), pytest.mark.usefixtures("device")]

W, X = normal(4, 3, dtype="f"), normal(5, 3, seed=1, dtype="f")
SEGMENTS = np.array([1, 0, 1, 1, 0])


def linear(weight=W):
    layer = nn.Linear(3, len(weight), bias=False)
    layer.weight = mx.array(weight)
    return layer


def written(y, where, what):
    y = y * 1
    y[where] = what
    return y


def by_argmax(y):
    return y[y.argmax(0)]


def looped(xp, fori_loop, y):
    return fori_loop(0, 3, lambda k, total: xp.sin(total + y[k]), y[4])


def in_python(lower, upper, body, carry):
    for k in range(lower, upper):
        carry = body(k, carry)
    return carry


def segments(f, y):
    return [f(y[k == SEGMENTS]) for k in (0, 1)]


def softmax_in_segments(y):
    return np.exp(y) / np.stack(segments(lambda rows: np.exp(rows).sum(0), y))[SEGMENTS]


# What follows the layer, on MLX and in NumPy.
MIXES = {
    "our functions": (
        lambda y: mx.tanh(xp.cumsum(nn.silu(y), 0)),
        lambda y: np.tanh(np.cumsum(y / (1 + np.exp(-y)), 0)),
    ),
    "NumPy's names": (lambda y: np.sum(np.exp(y), axis=0), lambda y: np.sum(np.exp(y), axis=0)),
    "SciPy's names": (scipy.special.erf, scipy.special.erf),
    "an inverse": (
        lambda y: xp.linalg.inv(y.T @ y + xp.eye(4, dtype="f")),
        lambda y: np.linalg.inv(y.T @ y + np.eye(4)),
    ),
    "scatter_max": (
        lambda y: dr.scatter_max(y, mx.array(SEGMENTS), size=2)[0],
        lambda y: np.stack(segments(lambda rows: rows.max(0), y)),
    ),
    "segment_softmax": (lambda y: dr.segment_softmax(y, mx.array(SEGMENTS), size=2), softmax_in_segments),
    "our layers": (
        lambda y: dr.nn.max_pool2d(dr.nn.rms_norm(y, 4)[None], 2),
        lambda y: (y / np.sqrt((y * y).mean(1, keepdims=True)))[:4].reshape(1, 2, 2, 2, 2).max((2, 4)),
    ),
    "a computed index": (by_argmax, by_argmax),
    "a write at a computed index": (lambda y: written(y, y[:, 0].argmax(), y[0] ** 2),) * 2,
    "repeated writes": (
        lambda y: written(y, mx.array([1, 1, 3]), y[:3] ** 2),
        lambda y: written(y, [1, 1, 3], y[:3] ** 2),
    ),
    "a masked write": (lambda y: written(y, y > 0.5, 0.25),) * 2,
    "a new array of ours": (
        lambda y: written(xp.zeros((2, 4), "f"), 1, y[2]),
        lambda y: written(np.zeros((2, 4)), 1, y[2]),
    ),
    "fori_loop": (lambda y: looped(xp, dr.fori_loop, y), lambda y: looped(np, in_python, y)),
    "scan": (lambda y: dr.scan(lambda c, x: (c * x, c * x), y[0] * 0 + 1, y)[1], lambda y: np.cumprod(y, 0)),
    "checkpoint": (dr.checkpoint(lambda y: mx.exp(y)), np.exp),
    "compile": (dr.compile(lambda y: mx.exp(y)), np.exp),
    "our gradient": (dr.grad(lambda y: xp.sum(xp.sin(y))), np.cos),
    "our vmap": (dr.vmap(lambda row: xp.outer(row, row)), lambda y: y[:, :, None] * y[:, None]),
}


@pytest.mark.parametrize("name", MIXES)
def test_a_mix(name, mode):
    ours, plain = MIXES[name]
    value, gradient = mode(dr.value_and_grad(lambda layer, x: mx.sin(ours(layer(x))).sum()))(
        linear(), mx.array(X)
    )

    def twin(w):
        return np.sin(plain(X @ w.T)).sum()

    assert_close(value, twin(W), 1e-4, 1e-4)
    assert_close(gradient["weight"], finite_differences(twin, W.astype(float)), 1e-3, 1e-3)


@pytest.mark.parametrize("stop", [mx.stop_gradient, dr.stop_gradient])
def test_stopping_a_gradient(stop, mode):
    gradient = mode(dr.grad(lambda layer: mx.sum(stop(layer.weight) * layer.weight)))(linear())
    assert_same_tree(gradient, {"weight": W})


def test_a_custom_rule(mode):
    rounded = dr.custom_rule(mx.round, lambda cotangent, result, x: (cotangent,))
    gradient = mode(dr.grad(lambda layer: mx.sum(rounded(layer.weight) ** 2)))(linear())
    assert_same_tree(gradient, {"weight": 2 * np.rint(W)})


def squares(layer, x):
    return mx.sum(layer(x) ** 2)


def test_the_gradient_of_every_argument(mode):
    def f(parts, x, scale, count):
        return scale * count * squares(parts["layer"], x + parts["shift"])

    found = mode(lambda *args: dr.gradient(f, *args))(
        {"layer": linear(), "shift": mx.zeros(3)}, mx.array(X), 0.5, 2
    )
    y = X @ W.T
    parts = {"layer": {"weight": 2 * y.T @ X}, "shift": 2 * (y @ W).sum(0)}
    assert_same_tree(found, (parts, 2 * y @ W, 2 * np.sum(y * y), None))


def test_an_auxiliary_result_and_another_argument(mode):
    f = dr.grad(lambda layer, x: (squares(layer, x), {"y": layer(x), "name": "mine"}), 1, has_aux=True)
    gradient, aux = mode(f)(linear(), mx.array(X))
    assert aux.pop("name") == "mine"
    assert_same_tree((gradient, aux), (2 * X @ W.T @ W, {"y": X @ W.T}))


def test_forward_mode_and_second_order(mode):
    v, x = {"weight": mx.array(W[::-1].copy())}, mx.array(X)
    slope = mode(lambda layer: dr.jvp(lambda layer: layer(x), (layer,), (v,))[1])(linear())
    curvature = mode(lambda layer: dr.hvp(lambda layer: squares(layer, x), (layer,), (v,)))(linear())
    assert_same_tree((slope, curvature), (X @ W[::-1].T, {"weight": 2 * W[::-1] @ X.T @ X}))


def test_a_gradient_for_each_example(mode):
    found = mode(dr.vmap(dr.grad(squares), (None, 0)))(layer := linear(), mx.array(X))
    assert_same_tree(found, {"weight": 2 * (X @ W.T)[:, :, None] * X[:, None]})
    assert_close(layer.weight, W)


def test_our_convolution_for_each_example(mode):
    def f(w, x):
        return xp.sum(dr.nn.conv1d(x, w[:, None], padding=1) ** 2)

    found = mode(dr.vmap(dr.grad(lambda layer, x: f(layer.weight, x)), (None, 0)))(
        linear(), mx.array(X[:, None])
    )
    expected = [finite_differences(lambda w, x=x: f(w, x[None]), W.astype(float)) for x in X]
    assert_close(found["weight"], expected, 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["and_", "or_", "xor", "lshift", "rshift", "iand", "ilshift", "ne"])
def test_bits_of_a_constant_and_of_each_example(name, mode):
    def f(layer, constant, x):
        return getattr(operator, name)(constant * 1, x), getattr(operator, name)(x * 1, constant)

    constant, xs = np.array([2, 5], "i"), np.arange(6, dtype="i").reshape(3, 2)
    found = mode(dr.vmap(f, (None, None, 0)))(linear(), mx.array(constant), mx.array(xs))
    assert_same_tree(found, tuple(map(np.stack, zip(*[f(None, constant, x) for x in xs]))))


def test_bits_are_still_right_after_an_inner_transform():
    def f(layer, x):
        dr.grad(xp.sum)(layer.weight)
        return mx.array([6, 3]) & x

    before, xs = dict(vars(mx.array)), np.arange(6, dtype="i").reshape(3, 2)
    assert_same_tree(dr.vmap(f, (None, 0))(linear(), mx.array(xs)), np.array([6, 3], "i") & xs)
    assert dict(vars(mx.array)) == before


def test_a_penalty_on_a_gradient(mode):
    def penalty(layer, x):
        return mx.sum(dr.grad(squares, 1)(layer, x) ** 2)

    expected = finite_differences(lambda w: np.sum((2 * X @ w.T @ w) ** 2), W.astype(float))
    assert_close(mode(dr.grad(penalty))(linear(), mx.array(X))["weight"], expected, 1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(dtype, mode):
    layer, x = linear(), mx.array(X).astype(getattr(mx, dtype))
    layer.set_dtype(x.dtype)
    found = mode(lambda layer, x, scale: dr.grad(lambda layer: xp.sum(layer(x) * scale))(layer))(
        layer, x, 0.5
    )
    assert found["weight"].dtype == x.dtype
    assert_close(found["weight"].astype(mx.float32), np.tile(X.sum(0) / 2, (4, 1)), 0.02, 0.02)


def test_mlx_is_left_as_it_was():
    before = dict(vars(mx.array)), mx.take
    with pytest.raises(ZeroDivisionError):
        dr.grad(lambda layer: 1 / 0)(linear())
    assert (dict(vars(mx.array)), mx.take) == before


def captured():
    layer = nn.LayerNorm(3)
    return dr.grad(lambda x: layer(x).sum())(mx.array(X))


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: dr.grad(lambda layer: layer.weight)(linear()), "real scalar"),
        (lambda: dr.grad(squares)(linear().freeze(), mx.array(X)), "nothing to differentiate"),
        (lambda: dr.gradient(squares, linear(), X), "cpu"),
        (lambda: dr.compile(squares)(linear(), X), "cpu"),
        (lambda: dr.gradient(lambda a, b: mx.sum(a.weight * b.weight), *[linear()] * 2), "two arguments"),
        (lambda: dr.vjp(lambda layer: squares(layer, mx.array(X)), linear()), "vjp, jacobian and hessian"),
        (lambda: dr.vmap(nn.BatchNorm(3))(mx.ones((2, 5, 3))), "BatchNorm"),
        (lambda: dr.explain(squares, linear(), mx.array(X)), "MLX itself"),
        (lambda: dr.grad(lambda layer: np.unwrap(layer.weight, period=np.i0).sum())(linear()), "unwrap"),
        (captured, "as an argument"),
    ],
)
def test_what_is_refused(call, words):
    with pytest.raises(dr.Error, match=words):
        call()
