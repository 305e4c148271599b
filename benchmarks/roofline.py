#!/usr/bin/env python3
"""How far each program is from this machine's limit. With names as arguments, it prints their profiles.

The limit is the longer of two times: that of copying the arguments and results once, and that of the
arithmetic at the processor's peak. It knows nothing of sequential steps, or of gathers that miss the cache.
"""

import sys
from collections.abc import Iterator

import numpy as np

import devicerules as dr
from engines import DeviceRules
from losses import LOSSES, Problem, ours
from workloads import WORKLOADS


def problems(wanted: list[str]) -> Iterator[tuple[str, Problem]]:
    for name in wanted or [*WORKLOADS, *LOSSES]:
        rng = np.random.default_rng(0)
        if name in LOSSES:
            yield name, LOSSES[name](ours(), rng, 1)
        else:
            loss, params, data = WORKLOADS[name](rng, 1)
            yield name, (DeviceRules(compiled=False, gpu=False).step(loss), (params, *data))


def main(wanted: list[str]) -> None:
    if not wanted:
        print("| | MB | GB/s of a copy | Million operations | GFLOPS at the peak | Limit, ms | ms | Ratio |")
        print("|---" * 8 + "|")
    for name, (f, arguments) in problems(wanted):
        p = dr.profile(f, *arguments)
        limits = (
            f"{p.bytes / 1e6:.2g} | {p.bandwidth / 1e9:.0f} | {p.operations / 1e6:.4g} | {p.peak / 1e9:.0f}"
        )
        times = f"{1e3 * p.limit:.2g} | {1e3 * p.seconds:.3g} | {p.seconds / p.limit:.1f}"
        print(f"{name}: {p}" if wanted else f"| {name} | {limits} | {times} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
