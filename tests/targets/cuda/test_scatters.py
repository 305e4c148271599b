"""Gathers and scatters: repeated and bad indices, the dtypes that CuPy's atomics lack, and a fixed order."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices import named
from devicerules_gpu.indexing import Index
from support import host, normal

UFUNCS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def run(device, mode, f, *args):
    return host(mode(f)(*dr.to_device(args, device)))


def updated(xp, x, index, values):
    """One copy of `x` for each kind of update."""
    results = [xp.array(x) for _ in range(5)]
    for result, name in zip(results, UFUNCS.values()):
        getattr(xp, name).at(result, index, values)
    results[-1][index] = values
    return results


def operands(dtype):
    rng = np.random.default_rng(0)
    x, values = (rng.choice([1, 1, -1, -1, 2, 0], shape).astype(dtype) for shape in [(30, 3), (200, 3)])
    if np.dtype(dtype).kind == "f":
        x[4, 0] = values[7, 1] = np.nan
    if np.dtype(dtype).kind == "c":
        values = values * rng.choice([1, 1j], values.shape).astype(dtype)
    return x, rng.integers(-30, 30, 200), values


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_every_update_on_every_dtype(device, dtype):
    args = operands(dtype)
    found = run(device, dr.compile, lambda *args: updated(xp, *args), *args)
    for kind, result, expected in zip([*UFUNCS, "set"], found, updated(np, *args)):
        np.testing.assert_array_equal(result, expected, err_msg=kind, strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4", "c8"])
def test_cupys_own_gaps_are_filled_without_kernels_too(device, dtype):
    """Eager mode goes this way for complex numbers, and for a few writes to a large array."""
    x, index, values = operands(dtype)
    for kind, expected in zip([*UFUNCS, "set"], updated(np, x, index, values)):
        if dtype == "c8" and kind in ("max", "min"):
            continue
        target, at, new = dr.to_device((x, index, values), device)
        result = named(device).update(kind, target, new, Index((), (at,)))
        np.testing.assert_array_equal(host(result), expected, err_msg=kind, strict=True)


def test_a_complex_gather_has_its_gradient(device, mode):
    x, index = normal(4) + 1j * normal(4, seed=1), np.array([1, 3, 1])
    found = run(device, mode, dr.grad(lambda x, i: xp.sum(abs(x[i]) ** 2)), x, index)
    np.testing.assert_allclose(found, 2 * x * [0, 2, 0, 1])


def test_the_last_write_wins_and_alone_gets_gradient(device, mode):
    rng = np.random.default_rng(1)
    rows, columns, values = rng.integers(6, size=(40, 1)), rng.integers(-5, 5, (40, 20)), normal(40, 20, 2)

    def written(xp, values, rows, columns):
        out = xp.zeros((6, 5, 2))
        out[rows, columns] = values
        return out

    def loss(*args):
        return xp.sum((out := written(xp, *args)) ** 2) / 2, out

    gradient, out = run(device, mode, dr.grad(loss, has_aux=True), values, rows, columns)
    expected = written(np, values, rows, columns)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(gradient, np.where(np.isin(values, expected), values, 0))


@pytest.mark.parametrize("fixed_order", ["0", "1"])
def test_a_bad_index_reads_nan_and_writes_nothing(device, mode, monkeypatch, fixed_order):
    monkeypatch.setenv("DEVICERULES_DETERMINISTIC", fixed_order)
    x, values = normal(5, 2), normal(8, 2, seed=1)
    index = np.array([5, 1, -6, 2**32 + 2, -5, 2**63 - 1, -(2**63), 4])
    good = np.array([1, 4, 7])

    def f(x, index, values):
        return x[index], xp.arange(5)[index], updated(xp, x, index, values)

    def traced(x, index, values):
        return dr.grad(lambda y: (xp.sum(y), f(y, index, values)), has_aux=True)(x)[1]

    read, read_integers, results = run(device, mode, traced, x, index, values)
    np.testing.assert_array_equal(read[good], x[index[good]])
    assert np.isnan(np.delete(read, good, 0)).all()
    assert read_integers.tolist() == [0, 1, 0, 0, 0, 0, 0, 4]
    np.testing.assert_array_equal(results, updated(np, x, index[good], values[good]))


def test_debug_names_a_bad_index(device):
    x, index = dr.to_device((normal(5), np.array([7])), device)
    with pytest.raises(IndexError, match="index 7"), dr.debug():
        dr.grad(lambda x: xp.sum(x[index]))(x)


def segment_sum(values, index):
    return dr.scatter(values, index, size=7)


def spread_values():
    rng = np.random.default_rng(2)
    values = normal(3000, 5, dtype=np.float32) * 10 ** rng.uniform(-3, 3, (3000, 5)).astype(np.float32)
    return values, rng.integers(-7, 7, 3000)


def test_the_deterministic_option_adds_in_numpys_order(device, mode, monkeypatch):
    monkeypatch.setenv("DEVICERULES_DETERMINISTIC", "1")
    (values, index), expected = spread_values(), np.zeros((7, 5), np.float32)
    np.add.at(expected, index, values)
    np.testing.assert_array_equal(run(device, mode, segment_sum, values, index), expected)


def test_a_deterministic_scatter_into_a_reversed_view(device, monkeypatch):
    monkeypatch.setenv("DEVICERULES_DETERMINISTIC", "1")

    def f(xp, values, index):
        out = xp.ones((10, 7), np.float32)
        xp.add.at(out.T[::-1, ::-2], index, values)
        return out

    found = run(device, dr.compile, lambda *args: f(xp, *args), *spread_values())
    np.testing.assert_array_equal(found, f(np, *spread_values()))


def test_without_that_option_the_order_is_open(emulator):
    first, second = (run("strict", dr.compile, segment_sum, *spread_values()) for _ in range(2))
    assert (first != second).any()
    np.testing.assert_allclose(first, second, rtol=1e-3)
