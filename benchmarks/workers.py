#!/usr/bin/env python3
"""Time a data-parallel gradient of an MLP on one worker and on more, and in a single process.

Every process has one thread. The clusters take turns, and each result must equal the single process's.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

for variable in ("DEVICERULES_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ[variable] = "1"  # before NumPy loads its BLAS

import numpy as np  # noqa: E402

import devicerules as dr  # noqa: E402
import devicerules.numpy as xp  # noqa: E402
from devicerules.distributed._cluster import local_client  # noqa: E402

SIZES = [(64, 256), (256, 256), (256, 1)]


def loss(params: list[Any], shard: Any) -> Any:
    (w1, w2, w3), (x, y) = params, shard
    return xp.sum((xp.tanh(xp.tanh(x @ w1) @ w2) @ w3 - y) ** 2)


def single_process(shards: list[Any]) -> Callable[[Any], Any]:
    compiled = dr.compile(dr.value_and_grad(loss))

    def step(params: list[Any]) -> Any:
        values, gradients = zip(*[compiled(params, shard) for shard in shards])
        return sum(values), list(map(sum, zip(*gradients)))

    return step


def main(workers: list[int], rows: list[int], shards: int, rounds: int) -> None:
    rng = np.random.default_rng(0)
    params = [rng.standard_normal(size, np.float32) / size[0] ** 0.5 for size in SIZES]
    print("| Rows | No Dask |", " | ".join(f"{n} worker{'s' * (n > 1)}" for n in workers), "| Speed-up |")
    print("|---:" * (len(workers) + 3) + "|")
    with ExitStack() as clusters:
        clients = [
            clusters.enter_context(local_client(n_workers=n, threads_per_worker=1, set_as_default=False))
            for n in workers
        ]
        for count in rows:
            x = rng.standard_normal((count, SIZES[0][0]), np.float32)
            data = list(zip(np.array_split(x, shards), np.array_split(np.sin(x[:, :1]), shards)))
            steps = [single_process(data), *[dr.distributed.value_and_grad(loss, data, c) for c in clients]]
            (value, gradients), *others = [step(params) for step in steps]
            for found in others:
                for ours, expected in zip([found[0], *found[1]], [value, *gradients]):
                    np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max())
            times = [[milliseconds(step, params) for step in steps] for _ in range(rounds)]
            medians = list(map(statistics.median, zip(*times)))
            cells = " | ".join(f"{median:.0f} ms" for median in medians)
            print(f"| {count:,} | {cells} | {medians[1] / medians[-1]:.2f} |", flush=True)


def milliseconds(step: Callable[[Any], Any], params: list[Any]) -> float:
    start = time.perf_counter()
    step(params)
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    options.add_argument("--rows", type=int, nargs="+", default=[4_000, 40_000, 200_000])
    options.add_argument("--shards", type=int, default=4)
    options.add_argument("--rounds", type=int, default=9)
    main(**vars(options.parse_args()))
