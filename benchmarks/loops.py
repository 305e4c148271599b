#!/usr/bin/env python3
"""Gradients of loops that are traced once: two scans beside JAX, and three scalar nests beside C."""

import ctypes
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import devicerules as dr
import devicerules.numpy as xp
from timing import side_by_side

Function = Callable[..., Any]
rng = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def lstm(xp: Any, scan: Function, w: Any, xs: Any) -> Any:
    width = w.shape[1] // 4

    def cell(state: Any, x: Any) -> Any:
        h, c = state
        z = xp.concatenate([x, h], axis=1) @ w
        i, f, o = (1 / (1 + xp.exp(-z[:, k * width : (k + 1) * width])) for k in range(3))
        c = f * c + i * xp.tanh(z[:, 3 * width :])
        h = o * xp.tanh(c)
        return (h, c), h

    zeros = xp.zeros((xs.shape[1], width), xs.dtype)
    return xp.mean(scan(cell, (zeros, zeros), xs)[1] ** 2)


def runge_kutta(xp: Any, scan: Function, rates: Any, seen: Any) -> Any:
    """Predators and their prey."""

    def slope(y: Any) -> Any:
        return y * (rates[0] + rates[1] * y[::-1])

    def step(y: Any, target: Any, dt: float = 0.005) -> Any:
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + dt * k3))
        return y, xp.sum((y - target) ** 2)

    return xp.mean(scan(step, xp.ones(2, seen.dtype), seen)[1])


def cholesky(a: Any) -> Any:
    def entry(i: Any, j: Any, a: Any) -> Any:
        rest = dr.fori_loop(0, j, lambda k, s: s - a[i, k] * a[j, k], a[i, j])
        a[i, j] = dr.cond(i == j, lambda: xp.sqrt(rest), lambda: rest / a[j, j])
        return a

    return xp.sum(dr.fori_loop(0, len(a), lambda i, a: dr.fori_loop(0, i + 1, partial(entry, i), a), a))


def gauss_seidel(u: Any) -> Any:
    def point(i: Any, j: Any, u: Any) -> Any:
        u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
        return u

    def sweep(_: Any, u: Any) -> Any:
        return dr.fori_loop(1, len(u) - 1, lambda i, u: dr.fori_loop(1, len(u) - 1, partial(point, i), u), u)

    return xp.sum(dr.fori_loop(0, 10, sweep, u))


def soft_warping(cost: Any) -> Any:
    def cell(i: Any, j: Any, r: Any) -> Any:
        a, b, c = r[i, j], r[i, j + 1], r[i + 1, j]
        least = xp.minimum(a, xp.minimum(b, c))
        r[i + 1, j + 1] = (
            cost[i, j] + least - xp.log(xp.exp(least - a) + xp.exp(least - b) + xp.exp(least - c))
        )
        return r

    n = len(cost)
    r = xp.full((n + 1, n + 1), 1e9)
    r[0, 0] = 0
    return dr.fori_loop(0, n, lambda i, r: dr.fori_loop(0, n, partial(cell, i), r), r)[n, n]


def scans() -> None:
    w, rates = normal(96, 256) / 10, np.array([[1.1, -0.4], [-0.4, 0.1]], np.float32)
    for steps in (100, 100_000):
        with tempfile.TemporaryDirectory() as cache:
            first = subprocess.check_output(
                [sys.executable, __file__, str(steps)], env=os.environ | {"DEVICERULES_CACHE_DIR": cache}
            )
        print(f"LSTM, {steps:,} steps: the first call takes {float(first):.2f} s more than the second")
    for title, f, arguments in [
        ("LSTM, 1,000 steps of 16 x 64", lstm, (w, normal(1000, 16, 32))),
        ("Runge-Kutta, 10,000 steps", runge_kutta, (rates, normal(10_000, 2))),
    ]:
        engines = {
            "jax.jit": jax.jit(jax.grad(partial(f, jax.numpy, jax.lax.scan))),
            "dr.compile": dr.compile(dr.grad(partial(f, xp, dr.scan))),
        }
        side_by_side(title, arguments, engines)


def first_call(steps: int) -> None:
    gradient = partial(
        dr.compile(dr.grad(partial(lstm, xp, dr.scan))), normal(96, 256) / 10, normal(steps, 1, 32)
    )
    first, second = timeit.repeat(gradient, number=1, repeat=2)
    print(first - second)


def nests() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_call(
            ["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-lm", "-o", f"{folder}/c.so"]
        )
        library = ctypes.CDLL(f"{folder}/c.so")
    x = rng.random((128, 128))
    print("128 x 128, ms     value in C   our value  our gradient   ratio  first call, s")
    for f, a in [(cholesky, x @ x.T + np.eye(128)), (gauss_seidel, x), (soft_warping, x)]:
        native = getattr(library, f.__name__)
        native.restype, native.argtypes = ctypes.c_double, [np.ctypeslib.ndpointer(float), ctypes.c_int]
        calls = [lambda a, native=native: native(a.copy(), len(a)), dr.compile(f), dr.compile(dr.grad(f))]
        first = timeit.timeit(partial(calls[2], a), number=1)
        np.testing.assert_allclose(calls[1](a), calls[0](a))
        c, value, gradient = (
            100 * np.median(timeit.repeat(partial(call, a), number=10, repeat=9)) for call in calls
        )
        print(f"{f.__name__:<16}{c:>12.3f}{value:>12.3f}{gradient:>14.3f}{gradient / c:>8.1f}{first:>15.2f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        first_call(int(sys.argv[1]))
    else:
        scans()
        nests()
