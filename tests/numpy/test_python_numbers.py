"""A float argument is traced, and still does all that a Python float does."""

import logging

import numpy as np
import pytest

import devicerules as dr
from alone import TRANSFORMS, assert_as_alone, assert_same, lines, program

X = np.array([1, 2, 3], np.float32)

ANYWHERE = lines("""
    x * 0.1 ** ((t > 1) + (t > 2))
    x * ((t > 1) - (t > 9)), x * -(t > 1), x * ~(t > 1), x * +(t > 1), x * abs(t > 1)
    (t > 1) * (t > 2), (t > 1) & (t > 9), (t > 1) | False, (t > 1) ^ True, (t > 1) / 2, (t > 1) << 3, (t > 1) + True
    x * (0.5 * (t > 1)), x * sum([t > 1, t > 2, t > 3]), x.astype(np.int8) + ((t > 1) + 1)
    x * 2 ** -(t > 1), x * 2 ** (t > 1), ((t > 1) + 1) ** -1
    x.astype(np.int8) < (t > 1) * 300
    x * round(t, 1), x * round(t), x * round(t * 100, -1), x[round(t) - 1], x.astype(np.int8) * round(t)
    x * abs(-t), x * (t // 1), x * (t % 1), x * divmod(t, 2)[0], x * divmod(7, t)[1], x * t**2, x * 2**t
    x * copy.copy(t), x * copy.deepcopy([t])[0], x * t.real, x + t.imag, x * t.conjugate(), x * np.real(t)
    x * (t * 1j), x * (t + 1j).imag, x * abs(t + 1j), x * (t + 1j).conjugate()
    x * t.is_integer(), x * ((t - t).is_integer() + (t > 1))
    x.astype(np.result_type(x, t)), x.astype(np.result_type(t)), x.astype(np.result_type(x, t * 1j))
    x * np.sqrt(t), x * (np.float32(2) * t), x * (t + np.float64(1)), x * np.round(t, 1), x * np.copy(t)
    np.where(x > 1, x, t), np.clip(x, 0, t), np.clip(t, x, 9), np.maximum(x, t), np.full_like(x, t)
    np.hstack([x, t]), np.append(x, t), np.dot(x, t), np.outer(x, t), np.stack([x[0], t]), np.kron(x, t)
    np.concatenate([x, t], axis=None), np.multiply.outer(x, t), np.einsum('i,->i', x, t), np.linspace(x, t, 3)
    u = t; u += 1; u *= x; t, u
    x *= t; x[0] = t; x
    x * dr.stop_gradient(t), x * dr.checkpoint(lambda t: t * (t > 1))(t)
    isinstance(t, float), isinstance(t, numbers.Real), isinstance(t > 1, bool), isinstance(t, np.ndarray), np.isscalar(t)
    hasattr(t, '__len__'), hasattr(x[0], '__len__'), hasattr(x, '__len__'), np.iterable(t)
    x * (np.allclose(x, x) + np.array_equal(x, x))
""")  # noqa: E501

WITH_ITS_VALUE = lines("""
    x * int(t), x * math.floor(t), x * math.ceil(-t), x * math.trunc(-t), x * min(t, 9.0), x * max(t, 1)
    x * (-t) ** 0.5, x * (-2) ** t, x * (-t) ** 2.0
    [x, -x][t > 1], sum(range(round(t))), [1, 2] * (t > 1), [0] * ((t > 1) + 1), float(round(t * 1e30))
    f'{t}', f'{t:.1f}', f'{t > 1}', str(t), repr(t), '%.3f and %d' % (t, t), '%s' % t, '{:8.2e}'.format(t)
""")


@pytest.mark.parametrize("body", ANYWHERE)
def test_under_every_transform(body):
    assert_as_alone(body, x=X, t=2.66)


@pytest.mark.parametrize("body", WITH_ITS_VALUE)
def test_where_its_value_is_known(body):
    assert_as_alone(body, ["reverse", "forward"], x=X, t=2.66)


def test_a_complex_argument_adapts_too():
    assert_as_alone("x * z, x * z.real, x * (z * z).imag", x=X, z=1 + 2j)


def test_on_every_device(device, mode):
    f = program("x * 0.5 ** ((t > 1) + (t > 2)) * round(t, 1) * round(t)", "x", "t")
    found = mode(dr.grad(lambda x, t: f(x, t).sum(), (0, 1)))(dr.to_device(X, device), 2.66)
    assert_same(dr.to_device(found[0], "cpu"), f(np.ones_like(X), 2.66))


@pytest.mark.parametrize("digits", [-2, -1, 0, 1, 2, 3, 20, 400, -400])
def test_round_decides_halves_as_python_does(digits):
    rounded = dr.compile(lambda t: round(t, digits))
    for t in [*(k / 1000 for k in range(-2995, 3000, 5)), 25.0, 35.0, 250.0, 1e300, 2.0**53 + 2, np.inf]:
        assert rounded(t) == pytest.approx(round(t, digits), rel=1e-15, abs=0)


def test_a_compiled_function_returns_pythons_types():
    found = dr.compile(lambda t: (t * 2, t > 1, (t > 1) + 1, round(t), t * 1j))(2.66)
    assert list(map(type, found)) == [float, bool, int, int, complex]


def test_a_whole_part_carries_no_gradient():
    def ramp(t):
        return (t - int(t)) * np.floor(t) + round(t) + round(t, 1)

    assert dr.grad(ramp)(2.25) == 2


def test_a_loss_can_be_logged(caplog):
    with caplog.at_level(logging.INFO):
        dr.grad(lambda x: logging.info("loss %.1f", x.sum()) or x.sum())(X)
    assert "loss 6.0" in caplog.text


@pytest.mark.parametrize("body", ["{t: 1}", "t.hex()", "float(t) % 2", "math.fmod(t, 2)", "complex(t)"])
def test_a_use_that_would_drop_its_gradient(body):
    with pytest.raises(dr.Error, match="drop the gradient"):
        TRANSFORMS["reverse"](program(body, "t"), 2.66)
