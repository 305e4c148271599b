#!/usr/bin/env python3
"""Compiled trace_large at scale 16 against a plain copy on the GPU. Each reads and writes the matrix once."""

import statistics

import cupy
import numpy as np
from cupyx.profiler import benchmark

from engines import DeviceRules
from workloads import trace_large

if __name__ == "__main__":
    loss, (x,), _ = trace_large(np.random.default_rng(0), 16)
    x, step = cupy.asarray(x), DeviceRules(compiled=True, gpu=True).step(loss)
    calls = x.copy, lambda: step([x])
    copy, ours = (statistics.median(benchmark(call, n_repeat=50).gpu_times[0]) for call in calls)
    print(f"copy {2 * x.nbytes / copy / 1e9:.0f} GB/s; trace_large reaches {copy / ours:.0%} of that")
