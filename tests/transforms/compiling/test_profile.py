"""`profile`, and the option that flushes subnormal numbers. No test here depends on a speed."""

import linecache
import pickle

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import moved, normal


def loss(w, x):
    hidden = x @ w
    bent = xp.tanh(hidden)
    return xp.sum(bent)


def sources(kernels):
    return {linecache.getline(*line).strip() for kernel in kernels for line in kernel.lines}


def test_a_gradients_kernels_name_the_lines_of_the_forward_pass():
    profile = dr.profile(dr.grad(loss), normal(30, 20), normal(40, 30))
    products = [x for x in profile.kernels if x.name.startswith("matmul")]
    assert [sources([x]) for x in products] == [{"hidden = x @ w"}] * 2
    assert [x.operations for x in products] == [2 * 40 * 30 * 20] * 2
    assert "bent = xp.tanh(hidden)" in sources(profile.kernels) and "bent = xp.tanh(hidden)" in str(profile)
    seconds = [x.seconds for x in profile.kernels]
    assert seconds == sorted(seconds, reverse=True) and min(seconds) >= 0 and profile.seconds > 0


def test_what_must_move_and_be_computed():
    x, y = normal(300, 400, dtype="f"), normal(400, dtype="f")
    profile = dr.profile(lambda x, y, unused: x * y + 1, x, y, unused=x)
    (kernel,) = profile.kernels
    assert kernel.bytes == profile.bytes == 2 * x.nbytes + y.nbytes
    assert kernel.operations == profile.operations == 2 * x.size
    assert profile.limit == max(profile.bytes / profile.bandwidth, profile.operations / profile.peak)
    assert dr.profile(lambda x: x[0] * 2, x).bytes == 2 * y.nbytes


@pytest.mark.parametrize("shape", [(3,), (300, 300)])
def test_the_kernels_of_a_loop_run_once_a_turn(shape):
    def step(x, _):
        return xp.sin(x), None

    profile = dr.profile(dr.grad(lambda x: dr.scan(step, x, None, length=7)[0].sum()), normal(*shape))
    inside = [x for x in profile.kernels if "return xp.sin(x), None" in sources([x])]
    assert len(inside) >= 2 and {x.runs for x in inside} == {7}
    assert profile.operations >= 7 * 2 * 16 * np.prod(shape)


def test_an_unrolled_loop_and_a_call_of_numpy_have_a_row_each():
    def f(a):
        for _ in range(5):
            a = xp.linalg.qr(a + 1)[0]
        return a

    assert [x.runs for x in dr.profile(f, normal(20, 20)).kernels if "unfused" in x.name] == [5]


def test_it_leaves_the_arguments_and_the_state_alone():
    x, state = np.ones(5), {"total": np.zeros(5)}

    def f(x, rate):
        x[0] = rate
        state["total"] = x + state["total"]
        return x.sum()

    assert dr.profile(f, x, 3.0).kernels
    assert (x == 1).all() and not state["total"].any()


def test_on_any_device(device):
    profile = dr.profile(dr.compile(dr.grad(loss)), *moved((normal(3, 2), normal(4, 3)), device))
    assert "hidden = x @ w" in sources(profile.kernels)
    assert (profile.limit is None) == (device != "cpu") and "GFLOPS" in str(profile)


def test_bad_calls():
    with pytest.raises(TypeError, match="profile: expected a function"):
        dr.profile(np.ones(3))
    with pytest.raises(ValueError, match="inside a transform"):
        dr.grad(lambda x: dr.profile(xp.sum, x).seconds * x)(1.0)
    with pytest.raises(IndexError, match="index 9"):
        dr.profile(lambda x, i: x[i], np.ones(3), np.array([9]))
    with pytest.raises(TypeError, match="True or False"):
        dr.compile(xp.sum, "yes")
    assert dr.profile(lambda: None).kernels == []


def halved(x):
    return x * 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [3, 1 << 21])
def test_subnormal_numbers_are_flushed_only_when_asked(dtype, size):
    x = np.full(size, np.finfo(dtype).tiny, dtype)
    flushing = pickle.loads(pickle.dumps(dr.compile(halved, flush_subnormals=True)))
    assert not flushing(x).any() and (flushing(4 * x) == 2 * x).all()
    assert (x * 0.5).all() and (dr.compile(halved)(x) == x * 0.5).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_take_a_flushed_number_for_zero(dtype):
    x = np.full(20, np.finfo(dtype).tiny / 4, dtype)
    logarithm, power, root = dr.compile(lambda x: (xp.log(x), x**0.3, xp.cbrt(x)), flush_subnormals=True)(x)
    assert (logarithm == -np.inf).all() and not power.any() and not root.any()
