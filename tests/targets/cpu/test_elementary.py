"""The polynomials, against NumPy in higher precision."""

import numpy as np
import pytest
import scipy.special

import devicerules as dr
import devicerules.numpy as xp

MOST_ULPS = {"exp": 1.5, "log": 1, "tanh": 3, "expm1": 2.5, "log1p": 2, "sin": 2, "cos": 2}
DTYPES = [np.float32, np.float64]


def samples(dtype):
    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    any_bits = np.frombuffer(rng.bytes(200_000 * size), dtype)
    subnormal = rng.integers(1, 1 << np.finfo(dtype).nmant, 1000).astype(f"i{size}").view(dtype)
    limit = 1.2 * np.log(np.finfo(dtype).max)
    near = [rng.uniform(-limit, limit, 200_000), rng.uniform(-3, 3, 200_000), 1 + rng.normal(0, 1e-3, 10_000)]
    zeros = np.arange(1, 20_000) * (np.pi / 2)
    return np.concatenate([any_bits[np.isfinite(any_bits)], subnormal, -subnormal, *near, zeros]).astype(
        dtype
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", MOST_ULPS)
def test_accuracy_in_ulps(name, dtype):
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("this platform has no wider float to check against")
    x = samples(dtype)
    found, exact = dr.compile(getattr(xp, name))(x), getattr(np, name)(x.astype(np.longdouble))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    ulps = np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert ulps.max() <= MOST_ULPS[name]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", MOST_ULPS)
def test_special_values(name, dtype):
    info = np.finfo(dtype)
    x = np.array([0, np.inf, np.nan, 1, info.max, info.tiny, info.smallest_subnormal], dtype)
    x = np.concatenate([x, -x])
    found, expected = dr.compile(getattr(xp, name))(x), getattr(np, name)(x)
    np.testing.assert_allclose(found, expected, rtol=4 * info.eps, atol=0)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name, most_ulps", [("hypot", 1.5), ("arctan2", 3)])
def test_functions_of_two_numbers(name, most_ulps, dtype):
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("this platform has no wider float to check against")
    edges = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, np.finfo(dtype).max], dtype)
    x, y = (np.append(np.roll(samples(dtype), k), grid) for k, grid in enumerate(np.meshgrid(edges, edges)))
    found, exact = dr.compile(getattr(xp, name))(x, y), getattr(np, name)(x.astype(np.longdouble), y)
    finite = np.isfinite(rounded := exact.astype(dtype))
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(found[finite]), np.signbit(rounded[finite]))
    assert np.max(np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))) <= most_ulps


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("exponent", [-2.5, -1.5, -0.5, 1.5, 2.5, 0.3, -7.7, None])
def test_powers(exponent, dtype):
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("this platform has no wider float to check against")
    x = np.append(samples(dtype)[::7], np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], dtype))
    y = np.roll(x, 1) if exponent is None else dtype(exponent)
    found = dr.compile(lambda x, y: x ** (y if exponent is None else exponent))(x, y)
    exact = x.astype(np.longdouble) ** y
    finite = np.isfinite(rounded := exact.astype(dtype))
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert np.max(np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))) <= 3


@pytest.mark.parametrize("name, most_ulps", [("erf", 3), ("erfc", 5)])
def test_error_functions(name, most_ulps):
    x = np.concatenate([samples(np.float32), np.linspace(-11, 11, 100_001), [0, np.inf, -np.inf]], dtype="f")
    f, exact = dr.compile(getattr(dr.special, name)), getattr(scipy.special, name)(x.astype(float))
    assert np.max(abs(f(x) - exact) / np.spacing(abs(exact).astype("f"))) <= most_ulps
    assert np.isnan(f(np.array([np.nan], "f"))).all()


@pytest.mark.parametrize(
    ("shape", "axis"), [((10**8,), None), ((10**7, 10), 0), ((25 * 10**6, 4), 0), ((2, 5 * 10**7), 1)]
)
def test_long_sums_stay_accurate(shape, axis):
    tenth = np.float32(0.1)
    found = dr.compile(lambda x: xp.sum(x, axis))(np.full(shape, tenth))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, float(tenth) * 10**8 / found.size, rtol=2e-7)
