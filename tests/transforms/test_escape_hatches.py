"""host_callback, checkpoint and debug."""

import functools
import gc
import tracemalloc

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, check_against_numpy, finite_differences, host, moved, normal


def test_a_callback_picks_indices_in_mid_step(device, mode):
    seen = []

    def largest(scores, count):
        assert type(scores["x"]) is np.ndarray
        return {"best": np.argsort(scores["x"])[-count:]}

    def loss(x):
        dr.host_callback(lambda total: seen.append(float(total)), xp.sum(x))
        best = dr.host_callback(largest, {"x": x * x}, 2, like={"best": np.zeros(2, np.int32)})["best"]
        return xp.sum(x[best] ** 2)

    step = mode(dr.grad(loss))
    for x, expected in (([1.0, -5, 3], [0, -10, 6]), ([4.0, 2, 1], [8, 4, 0])):
        assert host(step(moved(np.array(x), device))).tolist() == expected
    assert seen == [-1, 7]


def test_a_callback_cannot_drop_a_gradient_or_change_its_input(mode):
    with pytest.raises(dr.Error, match="gradient would be lost"):
        mode(dr.grad(lambda x: xp.sum(dr.host_callback(np.exp, x, like=x))))(np.ones(2))

    def loss(x):
        return xp.sum(x * dr.host_callback(lambda a: np.exp(a, out=a), dr.stop_gradient(x), like=x))

    value, gradient = mode(dr.value_and_grad(loss))(np.ones(2))
    assert_close(gradient, [np.e, np.e])
    assert_close(value, 2 * np.e)


def test_a_compiled_callback_must_describe_its_result():
    assert dr.host_callback(np.argsort, np.array([2.0, 1.0])).tolist() == [1, 0]
    for like in (None, np.zeros(3)):
        with pytest.raises(ValueError, match="like="):
            dr.compile(lambda x, like=like: dr.host_callback(np.exp, x, like=like))(np.ones(2))


def layers(xp, wrap, x, w):
    def block(x, scale):
        return {"x": xp.tanh(x @ w) * scale, "size": xp.sum(x * x), "same": x, "best": xp.argmax(x)}

    total, w = 0.0, w.T  # a view, first read inside the checkpoint
    for scale in (1.0, 2.0):
        out = wrap(lambda x, scale: wrap(block)(xp.sin(x), scale))(x, scale)
        x, total = out["x"] + out["same"], total + out["size"]
    return xp.sum(x) * total


def test_checkpoint_changes_no_derivative(device, mode):
    x, w = normal(3), normal(3, 3, seed=1)
    args = moved([x, w], device)
    gx, gw = mode(dr.grad(lambda x, w: layers(xp, dr.checkpoint, x, w), (0, 1)))(*args)
    assert_close(gx, finite_differences(lambda x: layers(np, lambda f: f, x, w), x), rtol=1e-5)
    assert_close(gw, finite_differences(lambda w: layers(np, lambda f: f, x, w), w), rtol=1e-5)
    plain, saving = (
        mode(dr.hessian(lambda x, w, f=f: layers(xp, f, x, w)))(*args) for f in (lambda f: f, dr.checkpoint)
    )
    assert_close(saving, host(plain))
    along = mode(lambda x, w: dr.hvp(lambda x: layers(xp, dr.checkpoint, x, w), (x,), (x,)))(*args)
    assert_close(along, host(plain) @ x)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_checkpoint_saves_memory():
    def block(x):
        for _ in range(20):
            x = xp.sin(x)
        return x

    def deep(wrap):
        def loss(x):
            for _ in range(10):
                x = wrap(block)(x)
            return xp.sum(x)

        return dr.grad(loss)

    x = np.ones(20_000)
    assert peak_bytes(lambda: deep(dr.checkpoint)(x)) < peak_bytes(lambda: deep(lambda f: f)(x)) / 4


FACTORS = {
    "values": lambda a: a * xp.linalg.eigh(a + a.T)[0] / 9,
    "vectors": lambda a: xp.linalg.eigh(a + a.T)[1] ** 2,
    "both": lambda a: (usv := xp.linalg.svd(a))[0] ** 2 * usv[1],
}


@pytest.mark.parametrize("factor", FACTORS.values(), ids=FACTORS)
def test_checkpoint_forgets_an_operation_with_several_results(factor, mode):
    def block(a, depth=2, inner=dr.checkpoint):
        given = a
        for k in range(depth):
            a = (inner if k % 2 else lambda f: f)(factor)(a + given)
        return a

    def loss(a):
        return xp.sum(xp.sin(dr.checkpoint(block)(a)))

    a = normal(3, 3)
    assert_close(mode(dr.grad(loss))(a), finite_differences(loss, a), rtol=1e-4, atol=1e-6)
    large = normal(100, 100) / 100
    held = [
        peak_bytes(lambda wrap=wrap: dr.vjp(wrap(lambda a: block(a, 40, lambda f: f)), large))
        for wrap in (dr.checkpoint, lambda f: f)
    ]
    assert held[0] < held[1] / 4


def test_checkpoint_gives_what_its_function_did_the_first_time(mode):
    def late_binding(x):
        def scaled(y):
            return y * k

        for k in (2.0, 3.0):  # noqa: B007
            x = dr.checkpoint(lambda y: scaled(y))(x)
        return xp.sum(x)

    def overwriting(x):
        m = xp.ones(2)
        y = dr.checkpoint(lambda y: y * m)(x)
        m[0] = 5
        return xp.sum(y) + xp.sum(m)

    def writing(x):
        out = xp.zeros(2)
        dr.checkpoint(lambda y: out.__setitem__(..., y * y))(x)
        return xp.sum(out)

    in_place = dr.checkpoint(lambda x: x.__imul__(2)[0])
    for loss, expected in [
        (late_binding, [6, 6]),
        (overwriting, [1, 1]),
        (writing, [2, 2]),
        (in_place, [2, 0]),
    ]:
        assert mode(dr.grad(loss))(np.ones(2)).tolist() == expected


def test_checkpoint_runs_its_function_once():
    rng, calls = np.random.default_rng(0), []

    @dr.checkpoint
    def block(x):
        calls.append(rng.random())
        return xp.sum(xp.sin(x * calls[-1]))

    x = normal(3)
    _, pullback = dr.vjp(block, x)
    (drawn,) = calls
    for _ in range(2):
        assert_close(pullback(1.0)[0], drawn * np.cos(drawn * x))
    assert calls == [drawn]


def test_checkpoint_in_a_loop_that_reads_what_it_fills(device, mode):
    def f(xp, x):
        out = xp.zeros((4, 3))

        def step(i):
            local = xp.cos(x)
            local[0] = out[i - 1, 1] * local[2]
            local[1] *= local[0]
            out[i] = xp.tanh(out[i - 1] * x + local)

        for i in range(1, 4):
            dr.checkpoint(step)(i)
        return out

    check_against_numpy(f, normal(3), device=device, mode=mode)


def test_nested_checkpoints_save_more():
    def block(x):
        return xp.sin(xp.sin(xp.sin(x)))

    def deep(inner):
        outer = dr.checkpoint(lambda x: functools.reduce(lambda x, _: inner(block)(x), range(12), x))
        return lambda: dr.grad(lambda x: xp.sum(outer(x)))(np.ones(20_000))

    assert peak_bytes(deep(dr.checkpoint)) < peak_bytes(deep(lambda f: f)) / 1.5


def test_checkpoint_keeps_the_loop_variable_that_it_saw(mode):
    def loss(x):
        for k in (2.0, 3.0):
            x = dr.checkpoint(lambda y: y * k)(x)  # noqa: B023
        return xp.sum(x)

    assert mode(dr.grad(loss))(np.zeros(2)).tolist() == [6, 6]


def test_debug_names_the_forward_line(device, mode):
    def forward_nan(x):
        y = xp.log(x - 1)
        return xp.sum(y * 2)

    def backward_nan(x):
        y = xp.sqrt(x)
        return xp.sum(y * y)

    x = moved(np.array([0.0, 4.0]), device)
    with dr.debug():
        with pytest.raises(FloatingPointError, match=r"(?s)^log gave NaN.*y = xp.log\(x - 1\)"):
            mode(dr.grad(forward_nan))(x)
        with pytest.raises(FloatingPointError, match=r"(?s)gradient of sqrt gave NaN.*y = xp.sqrt\(x\)"):
            mode(dr.grad(backward_nan))(x)
        assert host(mode(dr.grad(lambda x: xp.sum(xp.where(x > 0, xp.sqrt(x), 0))))(x)).tolist() == [0, 0.25]
    assert np.isnan(host(mode(dr.grad(backward_nan))(x))[0])


@pytest.mark.parametrize("name", ["cpu", "mlx"])
def test_memory_is_flat_over_a_thousand_steps_without_the_collector(name, mode):
    mx = pytest.importorskip("mlx.core") if name == "mlx" else None

    def loss(w, x, index):
        out = xp.zeros((2, 16))
        for i in range(2):
            out[i] = dr.checkpoint(xp.tanh)(x[i] @ w)
        return xp.sum(dr.scatter(out, index, size=2, reduce="max") ** 2)

    step = mode(lambda w, *data: w - 0.01 * dr.grad(loss)(w, *data))
    w, *data = dr.to_device([normal(16, 16), normal(2, 16), np.array([1, 1])], name)
    used = []
    gc.disable()
    try:
        for k in range(1000):
            w = step(w, *data)
            if mx:
                mx.eval(w)
            if k in (199, 999):
                used.append((len(gc.get_objects()), mx.get_active_memory() if mx else 0))
    finally:
        gc.enable()
    # A cycle for each step would leave at least 800 objects behind.
    assert used[1][0] - used[0][0] < 100 and used[1][1] <= used[0][1]
