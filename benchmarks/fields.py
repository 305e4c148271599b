#!/usr/bin/env python3
"""The programs of losses.py under dr.compile and jax.jit. Arguments name some of them."""

import statistics
import sys

import jax
import numpy as np

import devicerules as dr
from losses import LOSSES, jaxs, ours
from timing import side_by_side


def speedup(name: str) -> float:
    (theirs, arguments), (f, _) = (LOSSES[name](x, np.random.default_rng(0), 1) for x in (jaxs(), ours()))
    seconds = side_by_side(name, arguments, {"jax.jit": jax.jit(theirs), "dr.compile": dr.compile(f)})
    return seconds["jax.jit"] / seconds["dr.compile"]


if __name__ == "__main__":
    ratios = {name: speedup(name) for name in sys.argv[1:] or LOSSES}
    print("Speed-ups:", ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items()))
    print(
        f"Geometric mean {statistics.geometric_mean(ratios.values()):.2f}, least {min(ratios.values()):.2f}"
    )
