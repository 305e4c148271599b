"""Jacobians come in batches of rows or of columns, and are the same either way."""

import functools
import tracemalloc

import numpy as np
import pytest
import scipy.special

import devicerules as dr
import devicerules.numpy as xp
from devicerules.autodiff import linearised
from devicerules_gpu.devices.strict import counting
from support import assert_close, finite_differences, host, moved, normal


def filled(x, times):
    out = xp.zeros((len(times), 2))
    for k in range(2):
        out[:, k] = xp.where(times > 0, xp.exp(x[k] * times), dr.special.logsumexp(x))
    return out


def launches(f, x):
    with counting() as counts:
        f(moved(x, "strict"))
    return counts.launches


@pytest.mark.parametrize("inputs, times", [(3, 2), (3, 40), (30, 2)])
@pytest.mark.parametrize("most", [1, 700, linearised.MOST_ELEMENTS])
def test_any_shape_in_any_chunks(inputs, times, most, device, mode, monkeypatch):
    monkeypatch.setattr(linearised, "MOST_ELEMENTS", most)
    x, t = normal(inputs), np.linspace(-1, 1, times)
    found = mode(dr.jacobian(filled))(*moved([x, t], device))
    expected = [finite_differences(lambda x, at=at: filled(x, t)[at], x) for at in np.ndindex(times, 2)]
    assert_close(found, np.reshape(expected, (times, 2, inputs)))


def test_columns_for_trees_with_parts_that_are_not_reached(mode):
    def f(p):
        return p["a"] * np.arange(50.0), xp.ones(2), xp.sin(p["b"]) * np.ones((20, 1), "f"), 3

    p = {"a": 2.0, "b": np.float32([1, 2]), "unused": np.ones(1), "count": 1}
    first, constant, last, count = mode(dr.jacobian(f))(p)
    assert_close(first["a"], np.arange(50.0))
    assert_close(last["b"], [np.diag(np.cos(p["b"]))] * 20)
    assert last["b"].dtype == np.float32 and count is None and first["count"] is None
    assert first["b"].shape == (50, 2) and last["unused"].shape == (20, 2, 1)
    assert not any(x.any() for x in (first["b"], last["a"], last["unused"], constant["b"]))


@pytest.mark.parametrize("f", [xp.cumsum, lambda x: x[:2].sum() * xp.arange(8 * len(x))])
def test_the_launches_do_not_grow(f):
    assert launches(dr.jacobian(f), normal(4)) == launches(dr.jacobian(f), normal(100))


def test_a_tall_one_takes_as_few_walks_as_a_short_one(monkeypatch):
    walks, real = [], linearised.Linearised._pulled
    monkeypatch.setattr(linearised, "MOST_ELEMENTS", 1)
    monkeypatch.setattr(linearised.Linearised, "_pulled", lambda *call: walks.append(1) or real(*call))
    assert_close(dr.jacobian(lambda x: xp.sin(x * xp.arange(1000)))(0.0), np.arange(1000))
    assert len(walks) == 2


def test_a_tall_one_keeps_what_a_checkpoint_saves():
    def f(x, results):
        x = x * np.ones(20_000)
        for _ in range(20):
            x = dr.checkpoint(lambda x: functools.reduce(lambda x, _: xp.sin(x), range(10), x))(x)
        return x[:results]

    def peak(results):
        tracemalloc.start()
        dr.jacobian(f)(1.0, results)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(5) < 1.5 * peak(4)


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(linearised, "MOST_ELEMENTS", 1 << 18)
    f, x = dr.jacobian(lambda x: xp.sin(xp.outer(x, xp.arange(100.0))).sum(1)), normal(200)
    tracemalloc.start()
    f(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 200 * 100 * 8 / 4  # the cotangent of all rows at once


@pytest.mark.parametrize("copies", [1, 9])
def test_an_infinite_slope_stays_in_its_place(copies, mode):
    found = mode(dr.jacobian(lambda x: xp.tile(xp.sqrt(x), copies)))(np.array([0.0, 4.0]))
    assert found.tolist() == [[np.inf, 0], [0, 0.25]] * copies


def test_a_tall_one_is_finite_wherever_its_rows_are(device, mode):
    data, times = np.arange(20.0).reshape(10, 2), np.linspace(80, 88, 5, dtype="f")
    data[0, 0] = np.nan
    assert host(mode(dr.jacobian(lambda w, data: data @ w))(*moved([np.ones(2), data], device)))[0, 1] == 1
    found = mode(dr.jacobian(lambda x: xp.tile(xp.sqrt(xp.cumsum(x)), 9)))(
        moved(np.array([0.0, 4.0]), device)
    )
    assert host(found)[:2].tolist() == [[np.inf, 0], [0.25, 0.25]]
    found = mode(dr.jacobian(lambda w: xp.log1p(xp.exp(w * times))))(np.float32(1))
    assert_close(found[:4], times[:4], rtol=1e-5)


def test_a_tall_one_does_not_underflow_in_half_precision():
    found = dr.jacobian(lambda w: xp.tile((w * 1e-8).astype("f2").astype("f4") * 1e4, 5))(np.array([1e6]))
    assert_close(found, np.full((5, 1), 1e-4), rtol=1e-3)


@pytest.mark.parametrize("size", [3, 30])
def test_a_pullback_that_needs_plain_arrays_gets_them(size):
    def pullback(g, y, x):
        assert type(g) is np.ndarray
        return (g * scipy.special.j1(x) * -1,)

    times = np.linspace(1, 2, size)
    found = dr.jacobian(lambda x: dr.custom_rule(scipy.special.j0, pullback)(x * times))(1.5)
    assert_close(found, -scipy.special.j1(1.5 * times) * times)


def test_they_nest(device, mode):
    def f(x):
        return xp.sin(x[0] * x[1] * xp.arange(12.0))

    x = np.array([0.3, 0.7])
    found = host(mode(dr.jacobian(dr.jacobian(f)))(moved(x, device)))
    expected = [finite_differences(lambda x, at=at: dr.jacobian(f)(x)[at], x) for at in np.ndindex(12, 2)]
    assert_close(found, np.reshape(expected, (12, 2, 2)), 1e-5, 1e-6)
    assert_close(mode(dr.vmap(dr.jacobian(f)))(moved(np.stack([x, x]), device))[1], dr.jacobian(f)(x))
