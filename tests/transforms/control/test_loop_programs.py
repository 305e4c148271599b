"""Each program against its plain Python, and its derivatives against finite differences of that."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from loop_programs import PROGRAMS, matrix, ours, plain
from support import assert_close, finite_differences, host, moved

pytestmark = [
    pytest.mark.parametrize("name", PROGRAMS),
    pytest.mark.filterwarnings("error:.*once for each turn"),
]


def loss(f):
    return lambda a: xp.sum(xp.sin(f(a)))


def gradient(name, a, step=1e-6):
    return finite_differences(lambda a: np.sum(np.sin(plain(name)(a))), a, step)


def along(f, a, v, step=1e-6):
    return (f(a + step * v) - f(a - step * v)) / (2 * step)


def test_alone(name):
    a = matrix()
    assert_close(ours(name)(a), plain(name)(a))
    np.testing.assert_array_equal(a, matrix())


def test_value_and_gradient(name, device, mode):
    a = matrix()
    value, found = host(
        mode(lambda a: (dr.vjp(ours(name), a)[0], dr.grad(loss(ours(name)))(a)))(moved(a, device))
    )
    assert_close(value, plain(name)(a))
    assert_close(found, gradient(name, a), 1e-5, 1e-6)


def test_forward_mode(name, mode):
    a, v = matrix(1), matrix(2)
    assert_close(mode(lambda a, v: dr.jvp(ours(name), (a,), (v,))[1])(a, v), along(plain(name), a, v), 1e-5)


def test_inside_a_checkpoint(name):
    a = matrix(1)
    assert_close(dr.compile(dr.grad(dr.checkpoint(loss(ours(name)))))(a), gradient(name, a), 1e-5, 1e-6)


@pytest.mark.parametrize("outer", ["forward", "reverse"])
def test_second_derivatives(name, outer):
    a, v, first = matrix(), matrix(2), dr.grad(loss(ours(name)))
    second = {
        "forward": lambda a: dr.jvp(first, (a,), (v,))[1],
        "reverse": lambda a: dr.vjp(first, a)[1](v)[0],
    }
    expected = along(lambda a: gradient(name, a, 1e-5), a, v, 1e-4)
    assert_close(dr.compile(second[outer])(a), expected, 2e-3, 2e-4)


def test_batches(name, mode):
    batch, f = np.stack([matrix(seed) for seed in range(3)]), loss(ours(name))

    def both(batch):
        return dr.vmap(dr.grad(f))(batch), dr.grad(lambda batch: xp.sum(dr.vmap(f)(batch)))(batch)

    for found in mode(both)(batch):
        assert_close(found, np.stack([gradient(name, a) for a in batch]), 1e-5, 1e-6)
