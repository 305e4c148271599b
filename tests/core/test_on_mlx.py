"""A traced MLX array answers to MLX's dtypes, and warns where its views part from MLX's copies."""

import warnings

import numpy as np
import pytest

import devicerules as dr
from alone import lines, program

mx = pytest.importorskip("mlx.core", reason="MLX is not installed")

pytestmark = pytest.mark.parametrize("device", ["mlx"], indirect=True)

ALIKE = lines("""
    x[0] += 1; x[1:] *= x[:-1]; x[:, 0] -= x[:, 1]; x
    x[0] = x[1] * 2; x[1] = x[0] + x[2]; x[2, 0] = 1; x
    row = x[0]; x[1] = 0; x + row
    row = x[0]; row += 1; row[0] = 5; row
    row = x[0]; row *= 2; x[0] = row; x
    y = (x * 2).reshape(-1); y[0] = 0; y
    k = xp.argmax(x[:, 0]); x[k] += 1; x[k] *= x[0]; x
    x[x > 3] = 0; x[x > 1] = 1; x
    head = xp.copy(x[:2]); head[0] = 0; x
    y = x.T * 2; y[0] = 0; y += 1; y[1] += y[0]; y
""")
DIFFERENT = lines("""
    head = x[:2]; head[0] = 0; x
    row = x[1]; row += 1; x
    x[0][1] = 9; x
    x[0][1] += 9; x[0]
    x.reshape(-1)[0] = 9; x.T[1] = 8; x
    row = x[1]; x[:, 0] = 9; row
    x[0], x[1] = x[1], x[0]; x[1]
    row = x[xp.argmax(x[:, 0])]; row += 1; x
    row = x[xp.argmax(x[:, 0])]; x += 1; row
    a, b = x[:2], x[1:]; a += 1; b
""")


@pytest.mark.parametrize("body", ALIKE + DIFFERENT)
def test_a_view_warns_once_if_it_changes_the_result(body, device, mode):
    f, x = program(body, "x"), np.arange(1, 7, dtype=np.float32).reshape(3, 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = mode(dr.value_and_grad(lambda x: f(x).sum()))(mx.array(x))[0].item()
    assert found == f(x.copy()).sum()
    assert (found != f(mx.array(x)).sum().item()) == (body in DIFFERENT)
    assert ["view" in str(warning.message) for warning in caught] == [True] * (body in DIFFERENT)


def test_the_warning_names_the_write(device):
    def loss(x):
        head = x[:2]
        head[0] = 0.0
        return x.sum()

    with pytest.warns(UserWarning, match=r"test_on_mlx.py:\d+: head\[0\] = 0.0") as caught:
        dr.grad(loss)(mx.ones(3))
    assert caught[0].filename == __file__


def test_dtypes_and_types(device, mode):
    def answers(x):
        dtype = x.dtype
        return [
            *(dtype == mx.float32, mx.float32 == dtype, dtype != mx.float32, mx.float16 != dtype),  # noqa: SIM300
            *(dtype in (mx.float16, mx.float32), dtype in {mx.float32}, (x > 0).dtype == mx.bool_),
            *(dtype == mx.bfloat16, dtype == (x * 2).dtype, x.astype(dtype).dtype == dtype, dtype.size),
            *(str(dtype), isinstance(x, mx.array), isinstance(x, np.ndarray)),
        ]

    def loss(x):
        assert answers(x) == expected
        assert x.dtype == np.float32 and x.dtype.kind == "f" and np.finfo(x.dtype).bits == 32
        return (x + dr.numpy.ones(2, x.dtype) + dr.numpy.arange(2, dtype=x.dtype)).sum()

    expected = answers(mx.ones(2))
    assert mode(dr.grad(loss))(mx.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    "call",
    [lambda t: mx.linspace(0, t, 3), lambda t: mx.arange(0, 3, t), lambda t: mx.random.uniform(0, t, (2,))],
)
def test_mlx_cannot_take_a_traced_float_for_an_integer(call, device):
    with pytest.raises((TypeError, ValueError)):
        dr.grad(lambda x: (x[0] * call(x[1])).sum())(mx.array([1.0, 1.5]))


def test_the_methods_of_mlxs_arrays(device):
    def f(x):
        return (x.square().flatten(1).logsumexp(1) + x.exp().rsqrt().moveaxis(0, 2).sum((0, 1))).sum()

    x = mx.arange(12.0).reshape(2, 3, 2) / 9
    np.testing.assert_allclose(dr.grad(f)(x), mx.grad(f)(x), rtol=1e-4, atol=1e-6)
