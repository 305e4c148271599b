"""Learn which features make points neighbours, through t-SNE's affinities built one row at a time.

Only 2 of 10 features tell the classes apart. Try --points 5000: the cost is that of the rows.
"""

from typing import Any

import numpy as np

import common
import devicerules.numpy as xp


def affinities(x: Any) -> Any:
    norms = xp.sum(x * x, axis=1)
    distances = norms[:, None] + norms - 2 * (x @ x.T)
    p = xp.zeros_like(distances)
    for i, row in enumerate(distances):
        p[i] = xp.exp(-4 * row / xp.std(row))
        p[i, i] = 0
        p[i] /= xp.sum(p[i])
    return (p + p.T) / (2 * len(x))


def loss(params: list[Any], x: Any, labels: Any) -> Any:
    """Low when the affinity lies between points of one class."""
    return -xp.log(xp.sum(xp.where(labels[:, None] == labels, affinities(x * params[0]), 0)))


def main(steps: int, device: str, points: int) -> list[float]:
    """Train, and return each step's loss."""
    rng = np.random.default_rng(0)
    labels, x = rng.integers(4, size=points), rng.standard_normal((points, 10), np.float32)
    x[:, :2] += np.array([[2, 2], [2, -2], [-2, 2], [-2, -2]], np.float32)[labels]
    x[:, 2:] *= 3
    return common.train(loss, [np.ones(10, np.float32)], lambda: (x, labels), steps, device, rate=0.08)[1]


if __name__ == "__main__":
    parser = common.parser(__doc__, steps=30)
    parser.add_argument("--points", type=int, default=900)
    losses = main(**vars(parser.parse_args()))
    print(f"Affinity within classes rose from {np.exp(-losses[0]):.0%} to {np.exp(-losses[-1]):.0%}")
