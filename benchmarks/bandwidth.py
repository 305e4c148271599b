#!/usr/bin/env python3
"""Compiled trace_large at scale 16 against a plain copy on the GPU. Each reads and writes the matrix once."""

import sys
import time
from collections.abc import Callable

import cupy
import numpy as np

from engines import DeviceRules
from workloads import trace_large

TARGET, CALLS = 0.8, 200


def seconds(call: Callable[[], object]) -> float:
    """The calls are queued back to back, so that Python's part of each overlaps the GPU's of the last."""
    call()
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    cupy.cuda.Device().synchronize()
    return (time.perf_counter() - start) / CALLS


if __name__ == "__main__":
    loss, (x,), _ = trace_large(np.random.default_rng(0), 16)
    x, step = cupy.asarray(x), DeviceRules(compiled=True, gpu=True).step(loss)
    copy, ours = (min(seconds(call) for _ in range(3)) for call in (x.copy, lambda: step([x])))
    met = copy / ours >= TARGET
    print(f"copy {2 * x.nbytes / copy / 1e9:.0f} GB/s; trace_large reaches {copy / ours:.0%} of that")
    print(f"The target of {TARGET:.0%} is {'met' if met else 'MISSED'}.")
    sys.exit(not met)
