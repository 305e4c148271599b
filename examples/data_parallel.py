"""An MLP learns from a data set that is made on Dask's workers, and never leaves them.

With no --scheduler, the workers are processes on this machine.
"""

from typing import Any

import dask
import numpy as np
from distributed import Client
from tqdm import trange

import common
import devicerules as dr
import devicerules.numpy as xp
from devicerules.distributed import value_and_grad

SHARDS, ROWS = 4, 2000


def load(seed: int, device: str) -> Any:
    """One shard. A real program would read a file here."""
    x = np.random.default_rng(seed).standard_normal((ROWS, 8), np.float32)
    return dr.to_device((x, np.sin(x[:, :1]) * x[:, 1:2]), device)


def loss(params: list[Any], shard: Any) -> Any:
    """This shard's part of the mean squared error."""
    (w1, b1, w2, b2), (x, y) = params, shard
    return xp.sum((dr.nn.relu(x @ w1 + b1) @ w2 + b2 - y) ** 2) / (SHARDS * ROWS)


def main(steps: int, device: str, scheduler: str | None = None) -> list[float]:
    """Train by descent with momentum, and return each loss."""
    shards = [dask.delayed(load)(seed, device) for seed in range(SHARDS)]
    step = value_and_grad(loss, shards, Client(scheduler) if scheduler else None)

    rng = np.random.default_rng(0)
    params = [common.weight(rng, *shape) for shape in [(8, 64), (1, 64), (64, 1), (1, 1)]]
    velocities, losses = [np.zeros_like(p) for p in params], []
    for _ in (progress := trange(steps)):
        value, gradients = step(params)
        for p, velocity, g in zip(params, velocities, gradients):
            velocity += g - 0.1 * velocity
            p -= 0.02 * velocity
        losses.append(float(value))
        progress.set_postfix(loss=f"{value:.4f}", refresh=False)
    return losses


if __name__ == "__main__":
    options = common.parser(__doc__, steps=100)
    options.add_argument("--scheduler", help="the address of a running Dask scheduler")
    losses = main(**vars(options.parse_args()))
    print(f"The mean squared error fell from {losses[0]:.3f} to {losses[-1]:.3f}")
