#!/usr/bin/env python3
"""How costs grow: loops at n and 10 n, the workloads at scale 10, a new edge count, and the import."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import devicerules as dr
import devicerules.numpy as xp
from engines import DeviceRules
from workloads import WORKLOADS, gatv2


def reads(x: Any) -> Any:
    return sum(xp.sum(xp.sin(row)) for row in x)


def writes(x: Any) -> Any:
    out = xp.zeros_like(x)
    for i in range(len(x)):
        out[i] = xp.sin(x[i])
    return xp.sum(out * out)


def recurrence(x: Any) -> Any:
    state = xp.ones_like(x)
    for t in range(len(x) - 1):
        state[t + 1] = xp.sin(state[t] + x[t])
    return xp.sum(state * state)


def milliseconds(f: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    f(*args)
    return 1000 * (time.perf_counter() - start)


def typical(f: Callable[..., Any], *args: Any) -> float:
    return statistics.median(milliseconds(f, *args) for _ in range(5))


def peak_mb(f: Callable[..., Any], *args: Any) -> float:
    tracemalloc.start()
    f(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compiled_cost(workload: str, scale: int) -> str:
    loss, params, data = WORKLOADS[workload](np.random.default_rng(0), scale)
    step = DeviceRules(compiled=False, gpu=False).step(loss)
    workspace = dr.explain(step, params, *data).workspace
    return f"{typical(dr.compile(step), params, *data):.4g} ms, {workspace / 1e6:.1f} MB"


def main() -> None:
    print("| Eager gradient, rows of 256 | 1,000 rows | 10,000 rows |\n|---|---|---|")
    for loop in (reads, writes, recurrence):
        f, arrays = dr.grad(loop), [np.ones((n, 256), np.float32) for n in (1000, 10_000)]
        print(
            f"| {loop.__name__} | "
            + " | ".join(f"{typical(f, x):.0f} ms, {peak_mb(f, x):.0f} MB" for x in arrays)
            + " |"
        )

    print("\n| Compiled: time, workspace | Scale 1 | Scale 10 |\n|---|---|---|")
    for name in list(WORKLOADS)[1:]:
        print(f"| {name} | {compiled_cost(name, 1)} | {compiled_cost(name, 10)} |")

    fixed_costs()


def fixed_costs() -> None:
    loss, params, (x, source, target) = gatv2(np.random.default_rng(0), 1)
    step = DeviceRules(compiled=True, gpu=False).step(loss)

    def planning(edges: int) -> float:  # few edges, because a call on all of them varies by more than this
        arguments = params, x, source[-edges:], target[-edges:]
        return milliseconds(step, *arguments) - milliseconds(step, *arguments)

    extra = statistics.median(planning(25_000 + more) for more in range(7))
    print(f"\nA new edge count costs compiled gatv2 {extra:.0f} ms extra.")

    code = "import time; start = time.perf_counter(); import devicerules; print(time.perf_counter() - start)"
    with tempfile.TemporaryDirectory() as folder:  # with bytecode cached, as after an installation
        variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        times = [
            float(subprocess.check_output([sys.executable, "-c", code], env=variables)) for _ in range(7)
        ]
    print(f"import devicerules takes {statistics.median(times):.2f} s.")


if __name__ == "__main__":
    main()
