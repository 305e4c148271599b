"""Each ufunc and reduction gives NumPy's values at zeros, infinities, NaN and the ends of each range."""

import itertools

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import host, moved, nearest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UFUNCS = sorted({f.__name__ for name in xp.__all__ if isinstance(f := getattr(np, name, None), np.ufunc)})
UFUNCS = [name for name in UFUNCS if not getattr(np, name).signature and getattr(np, name).nout == 1]
UFUNCS.remove("logaddexp2")  # it is no device's function, and has no relative accuracy where it is near 0
DIVISIONS = ["floor_divide", "remainder", "fmod"]
UNSIGNED_ZERO = {"sin", "maximum", "minimum", "fmax", "fmin", "logaddexp"}
"""The sign of their zero is MLX's, or depends on the processor."""


def edges(dtype):
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([0, 1, 2, 7, high, *([-1, -2, -7, low] if low else [])], dtype)
    largest = float(np.finfo(dtype).max)
    sizes = [0.0, 1e-3, 0.1, 0.2, 0.5, 1, 1.5, 2, 6, 27, 1e4, 2 * largest**0.5, largest, np.inf]
    return np.array([*sizes, *[-size for size in sizes], np.nan], dtype)


def operands(name, dtype):
    grids = [x.ravel() for x in np.meshgrid(*[edges(dtype)] * getattr(np, name).nin)]
    has_a_domain = dtype.kind == "i" and name == "power"
    return [x[grids[1] >= 0] for x in grids] if has_a_domain else grids


def assert_same(found, expected, name, epsilons=16):
    assert found.dtype == expected.dtype, name
    if expected.dtype.kind not in "fc":
        return np.testing.assert_array_equal(found, expected, name)
    limits = np.finfo(expected.dtype)
    np.testing.assert_allclose(
        found, expected, epsilons * float(limits.eps), float(limits.tiny), err_msg=name
    )
    if expected.dtype.kind == "f" and name not in UNSIGNED_ZERO:
        zero = (found == 0) & (expected == 0)
        np.testing.assert_array_equal(np.signbit(found[zero]), np.signbit(expected[zero]), name)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", "u4"])
def test_ufuncs(device, dtype):
    for name in UFUNCS:
        given = operands(name, nearest(dtype, device))
        try:
            expected = getattr(np, name)(*given)
        except TypeError:
            continue
        if nearest(expected.dtype, device) == expected.dtype:
            assert_same(host(getattr(xp, name)(*moved(given, device))), expected, name)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4"])
@pytest.mark.parametrize("name", DIVISIONS)
def test_division_is_exact(device, mode, name, dtype):
    x, y = operands(name, nearest(dtype, device))
    ours, numpys = getattr(xp, name), getattr(np, name)
    assert_same(host(mode(ours)(*moved([x, y], device))), numpys(x, y), name, 0)
    for number in (0, -1, 3) if dtype == "i4" else (0.1, -np.inf, 0.0):
        found = mode(lambda x, number=number: [ours(x, number), ours(number, x)])(moved(x, device))
        for each, expected in zip(host(found), [numpys(x, number), numpys(number, x)]):
            assert_same(each, expected, name, 0)


def test_a_python_integer_may_be_any_uint64(device, mode):
    def f(xp, x):
        return [xp.multiply(x, 0x9E3779B97F4A7C15), xp.remainder(x, 2**63 + 1), xp.clip(x, 1, None)]

    x = edges(np.dtype(np.uint64))
    np.testing.assert_array_equal(host(mode(lambda x: f(xp, x))(moved(x, device))), f(np, x))


def test_the_divisors_gradient_is_the_floor(device, mode):
    x, y = np.float32([1, 6, 7.5]), np.float32([0.1, 0.2, -2])
    gradient = mode(dr.grad(lambda y, x: xp.sum(x % y)))(*moved([y, x], device))
    assert host(gradient).tolist() == [-9, -29, 4]


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "any", "all", "argmax", "argmin", "cumsum"])
def test_reductions(device, name):
    values = [0.0, 1, -2.5, np.inf, -np.inf, np.nan]
    for dtype in ("f2", "f4", "c8")[: 3 if name.startswith("arg") else 2]:
        x = np.array(list(itertools.product(values, repeat=3)), dtype)
        assert_same(host(getattr(xp, name)(moved(x, device), 1)), getattr(np, name)(x, 1), name)


@pytest.mark.parametrize("shape", [(1000,), (70_001,), (3, 20_000)])
def test_a_mean_of_halves_fits_though_their_sum_does_not(device, mode, shape):
    found = host(mode(lambda x: xp.mean(x, -1))(moved(np.full(shape, 100, np.float16), device)))
    assert found.dtype == np.float16 and (found == 100).all()


@pytest.mark.parametrize(
    ("shape", "axis"), [((1 << 21,), None), ((2, 1_000_003), 1), ((2, 999, 1001), (1, 2))]
)
def test_a_long_sum_keeps_its_digits(device, shape, axis):
    x = np.full(shape, 0.1, np.float32)
    for name in ("sum", "mean"):
        found = host(getattr(xp, name)(moved(x, device), axis))
        np.testing.assert_allclose(found, getattr(np, name)(x.astype(float), axis), 5e-5)


def test_a_complex_zero_to_the_power_of_zero_is_one(device, mode):
    z = moved(np.array([0, 2j], np.complex64), device)
    np.testing.assert_allclose(host(mode(lambda z: [xp.power(z, 0), xp.power(z, z * 0)])(z)), 1, atol=1e-6)
    np.testing.assert_allclose(host(mode(dr.grad(lambda z: xp.sum(xp.real(z**1))))(z)), 1, atol=1e-6)


@pytest.mark.mlx_kernels
def test_compiling_keeps_constants_exact(device):
    def f(xp, x, z, index):
        return [
            xp.arctan2(x * -0.0, -x),
            1 / xp.where(x > 1, -0.0, x),
            1 / (xp.full_like(x, -0.0) * x),
            z * 1.0000001 - z,
            xp.where(x > 1, z, complex(np.inf, np.nan)),
            z[index],
        ]

    given = [np.float32([1, 2]), np.complex64([1, 2j]), np.array([1, 0, 1])]
    found = host(dr.compile(lambda *arrays: f(xp, *arrays))(*moved(given, device)))
    for each, expected in zip(found, f(np, *given), strict=True):
        np.testing.assert_allclose(each, expected, 1e-6)
