"""How many passes over memory a plan takes, and what it stores. Each is checked against plain NumPy too."""

import re

import numpy as np
import pytest
import scipy.special

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.targets.cpu import jit, tiles
from losses import LOSSES, jaxs, ours
from support import assert_close, normal

with_guards = pytest.mark.skipif(not jit.host().vectors.has_masked_moves, reason="no loads with masks")


def passes(f, *args, least):
    """The launches over so many elements. The later stages of a pipeline do not count."""
    found = [re.match(r" *(?:kernel \d+|matmul) over ([\d x]*\d)", x) for x in dr.explain(f, *args).steps]
    return sum(np.prod(list(map(int, x[1].split(" x ")))) >= least for x in found if x)


def in_loop(f, *args):
    return [line for line in dr.explain(f, *args).steps if line.startswith("  ")]


@with_guards
def test_a_stencils_gradient_takes_one_pass():
    def f(u, w):
        return xp.sum(w * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]))

    u, w = normal(60, 70), normal(58, 68)
    w[0, 0] = np.inf
    assert len(dr.explain(dr.grad(f), u, w).steps) == 1
    padded = np.pad(w, 2)
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    assert_close(dr.compile(dr.grad(f))(u, w), around - 4 * padded[1:-1, 1:-1])


@with_guards
def test_rolls_need_no_copies():
    def f(xp, u):
        return xp.roll(u, 1, 0) + xp.roll(u, -1, 1) - 2 * u

    u = normal(60, 70)
    assert not dr.explain(lambda u: f(xp, u), u).buffers
    assert_close(dr.compile(lambda u: f(xp, u))(u), f(np, u))


@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_reductions_of_rows_take_one_pass(name):
    def f(x):
        return getattr(dr.special, name)(x, axis=1)

    x = normal(900, 700, dtype="f")
    assert passes(f, x, least=x.size) == 1
    assert_close(dr.compile(f)(x), getattr(scipy.special, name)(x, axis=1), 1e-5)


def test_a_product_and_what_follows_it_take_one_pass(monkeypatch):
    monkeypatch.setattr(tiles, "beats_blas", lambda *_: True)
    x, w = normal(2048, 60), normal(60, 90)
    assert passes(lambda x, w: xp.tanh(x @ w + 1), x, w, least=2048) == 1
    assert_close(dr.compile(lambda x, w: xp.tanh(x @ w + 1))(x, w), np.tanh(x @ w + 1))


@pytest.mark.parametrize("by_tiles", [False, True])
def test_a_product_adds_into_a_carry(monkeypatch, by_tiles):
    monkeypatch.setattr(tiles, "beats_blas", lambda *_: by_tiles)

    def f(a):
        return dr.scan(lambda total, x: (total + x.T @ x, None), xp.ones((40, 40)), a)[0]

    a = normal(5, 300, 40)
    assert not any("1600" in line for line in in_loop(f, a))
    assert_close(dr.compile(f)(a), 1 + (a.mT @ a).sum(0))


def test_what_no_turn_changes_is_computed_once():
    def f(x, w):
        return dr.fori_loop(0, 5, lambda _, x: x * 0.5 + xp.exp(w @ w), x)

    x, w = normal(30, 30), normal(30, 30) / 9
    assert not any("exp" in line or "matmul" in line for line in in_loop(f, x, w))
    assert_close(dr.compile(f)(x, w), x / 32 + np.exp(w @ w) * 31 / 16)


def test_a_loop_that_never_runs_raises_nothing():
    def f(x, i, n):
        return dr.fori_loop(0, n, lambda _, y: y + xp.exp(x[i]) + i**-i, x)

    assert_close(dr.compile(f)(np.ones(2), np.array([5, 5]), np.array(0)), np.ones(2))


def read_and_then_scaled(xp, x, b):
    y = xp.tanh(x + b)
    b *= 0.5
    return y


def scaled_by_other_rows(xp, x, b):
    x /= xp.exp(x[::-1]).sum(axis=1, keepdims=True)
    return b


def stepped(xp, x, b):
    force = xp.sum(xp.sin(x[:, None, :3] - x[:, :3]), axis=1)
    x[:, :3] += 0.1 * force
    x *= xp.max(abs(xp.roll(x, 1, 0) - x), axis=1, keepdims=True)
    b -= xp.mean(x, axis=0)
    return force


@pytest.mark.parametrize("f", [read_and_then_scaled, scaled_by_other_rows, stepped])
def test_a_pipeline_reads_an_argument_before_it_is_overwritten(f):
    given, plain = ([normal(400, 400), normal(400)] for _ in range(2))
    assert_close(dr.compile(lambda x, b: f(xp, x, b))(*given), f(np, *plain))
    for x, y in zip(given, plain):
        assert_close(x, y)


def test_a_pipeline_that_fails_leaves_the_arguments_alone():
    @dr.compile
    def f(x, table, index):
        x += xp.sum(xp.exp(table[index]), axis=1, keepdims=True)

    x, index = np.zeros((9000, 40)), np.zeros(9000, int)
    index[4000] = 7
    with pytest.raises(IndexError):
        f(x, np.ones((3, 50)), index)
    assert not x.any()


def test_a_loop_saves_the_vectors_that_a_matrix_follows_from():
    def f(cost, repeat=dr.fori_loop):
        return repeat(0, 30, lambda _, u: dr.special.logsumexp(u - cost, axis=1) / 2, cost[0]).sum()

    def unrolled(start, stop, body, u):
        for k in range(start, stop):
            u = body(k, u)
        return u

    cost = normal(100, 100)
    assert dr.explain(dr.grad(f), cost).workspace < 5 * cost.nbytes
    assert_close(dr.compile(dr.grad(f))(cost), dr.grad(f)(cost, unrolled))


def test_a_transpose_of_a_row_that_a_counter_picks():
    def f(a):
        return dr.scan(lambda total, x: (total * 2 - x.T, None), xp.zeros((50, 70)), a)[0]

    a = normal(3, 70, 50)
    assert_close(dr.compile(f)(a), -(4 * a[0] + 2 * a[1] + a[2]).T)


def test_short_rows_are_scattered_from_vectors_along_the_long_axis():
    def f(x, i, j):
        return xp.sum((x[i] - x[j]) ** 2)

    x, (i, j) = normal(500, 3), np.random.default_rng(0).integers(500, size=(2, 20_000))
    assert [x for x in dr.explain(dr.grad(f), x, i, j).steps if "scatter" in x][0].count("scatter add") == 6
    expected = np.zeros_like(x)
    np.add.at(expected, np.r_[i, j], 2 * np.r_[x[i] - x[j], x[j] - x[i]])
    assert_close(dr.compile(dr.grad(f))(x, i, j), expected, 1e-9, 1e-9)


@pytest.mark.parametrize("name", LOSSES)
def test_the_losses_of_other_fields_agree_with_jax(name):
    jax = pytest.importorskip("jax")
    (f, arguments), (theirs, _) = (LOSSES[name](x, np.random.default_rng(0), 1) for x in (ours(), jaxs()))
    found, expected = dr.compile(f)(*arguments), jax.jit(theirs)(*arguments)
    for x, y in zip(jax.tree.leaves(found), map(np.asarray, jax.tree.leaves(expected)), strict=True):
        assert_close(x, y, 1e-3, 1e-3 * abs(y).max())
