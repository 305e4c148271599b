#!/usr/bin/env python3
"""Compiled float16 and bfloat16 beside float32. Arguments choose the programs whose names contain them."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import optree

import devicerules as dr
import devicerules.numpy as xp
import loops
from engines import DeviceRules
from timing import in_turns
from workloads import WORKLOADS

Program = tuple[Callable[..., Any], tuple[Any, ...]]
rng = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def on_normals(f: Callable[..., Any], *shapes: tuple[int, ...]) -> Callable[[], Program]:
    return lambda: (f, tuple(normal(*shape) for shape in shapes))


def on_rows(f: Callable[..., Any], count: int, *row: int) -> Callable[[], Program]:
    """`f` gets a table, indices into it, and a row for each index."""
    return lambda: (f, (normal(count // 4, *row), rng.integers(count // 4, size=count), normal(count, *row)))


def workload(name: str) -> Program:
    loss, params, data = WORKLOADS[name](rng, 1)
    return DeviceRules(compiled=False, gpu=False).step(loss), (params, *data)


def total(f: Callable[..., Any]) -> Callable[..., Any]:
    """The gradients of the sum of squares of `f`."""
    return lambda *xs: dr.grad(lambda xs: xp.sum(f(*xs) ** 2))(xs)


def polynomial(x: Any) -> Any:
    y = x
    for k in range(12):
        y = y * x + 1 / (k + 2)
    return y


def added_at(table: Any, index: Any, rows: Any) -> Any:
    table = table.copy()
    xp.add.at(table, index, rows)
    return table


SQUARE, CACHED = (1024, 1024), (128, 128)
PROGRAMS: dict[str, Callable[[], Program]] = {
    "elementwise, a x + y": on_normals(lambda x, y: 2.5 * x + y, SQUARE, SQUARE),
    "elementwise, in the cache": on_normals(lambda x, y: (x - y) * (x + y) - x / 3, CACHED, CACHED),
    "elementwise, polynomial": on_normals(polynomial, CACHED),
    "elementwise, gelu": on_normals(total(dr.nn.gelu), SQUARE),
    "elementwise, transposed": on_normals(lambda x: x + x.T, SQUARE),
    "reduction, sum": on_normals(xp.sum, SQUARE),
    "reduction, columns": on_normals(lambda x: xp.mean(x, 0), SQUARE),
    "reduction, max": on_normals(lambda x: (xp.max(x, 0), xp.argmax(x, 1)), SQUARE),
    "reduction, variance": on_normals(lambda x: xp.var(x, 1), SQUARE),
    "reduction, softmax": on_normals(total(dr.special.softmax), SQUARE),
    "reduction, cumsum": on_normals(lambda x: xp.cumsum(x, 1), SQUARE),
    "sort": on_normals(xp.sort, CACHED),
    "product, matrices": on_normals(xp.matmul, (512, 512), (512, 512)),
    "product, batch": on_normals(xp.matmul, (256, 32, 32), (256, 32, 32)),
    "product, few rows": on_normals(xp.matmul, (4, 1024), SQUARE),
    "product, matrix and vector": on_normals(xp.matmul, SQUARE, (1024,)),
    "product, vector and matrix": on_normals(xp.matmul, (1024,), SQUARE),
    "product, in the cache": on_normals(xp.matmul, (256, 256), (256,)),
    "gather, elements": on_rows(lambda table, index, rows: table[index] * rows, 1 << 18),
    "gather, rows": on_rows(lambda table, index, rows: table[index] * rows, 1 << 14, 64),
    "scatter, elements": on_rows(added_at, 1 << 18),
    "scatter, rows": on_rows(added_at, 1 << 14, 64),
    "scatter, max": on_rows(
        lambda table, index, rows: dr.scatter(rows, index, size=len(table), reduce="max"), 1 << 18
    ),
    "layer, convolution": on_normals(total(dr.nn.conv2d), (32, 16, 16, 16), (32, 16, 3, 3)),
    "layer, pool": on_normals(total(lambda x: dr.nn.max_pool2d(x, 2)), (32, 16, 32, 32)),
    "layer, attention": on_normals(total(dr.nn.scaled_dot_product_attention), *[(4, 4, 128, 32)] * 3),
    "loop, LSTM": lambda: (
        dr.grad(partial(loops.lstm, xp, dr.scan)),
        (normal(96, 256) / 10, normal(200, 16, 32)),
    ),
    "loop, Runge-Kutta": lambda: (
        dr.grad(partial(loops.runge_kutta, xp, dr.scan)),
        (np.array([[1.1, -0.4], [-0.4, 0.1]], np.float32), normal(10_000, 2)),
    ),
    "loop, Cholesky": lambda: (
        dr.grad(loops.cholesky),
        (normal(*CACHED) / 100 + np.eye(128, dtype=np.float32),),
    ),
    "loop, Gauss-Seidel": on_normals(dr.grad(loops.gauss_seidel), CACHED),
    "loop, recurrence": on_normals(lambda xs: dr.scan(lambda s, x: (0.9 * s + x, s), xs[0], xs), (100_000,)),
    **{f"workload, {name}": partial(workload, name) for name in WORKLOADS},
}


def calls(f: Callable[..., Any], arguments: tuple[Any, ...]) -> dict[str, Callable[[], Any]]:
    def in_dtype(dtype: type) -> Callable[[], Any]:
        given = optree.tree_map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, arguments)
        return partial(dr.compile(f), *given)

    return {dtype.__name__: in_dtype(dtype) for dtype in (xp.float32, xp.float16, xp.bfloat16)}


if __name__ == "__main__":
    for title, build in PROGRAMS.items():
        if any(word in title for word in sys.argv[1:] or [""]):
            in_turns(title, calls(*build()))
