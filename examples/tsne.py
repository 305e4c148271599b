"""Exact t-SNE of scikit-learn's 1,797 handwritten digits, with a compiled gradient.

The digits are the test set of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI).
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from tqdm import trange

import common
import devicerules as dr
import devicerules.numpy as xp


def affinities(x: np.ndarray, perplexity: float = 30) -> np.ndarray:
    """The joint probabilities. Each point's Gaussian is as wide as gives it this perplexity."""
    distances = cdist(x, x, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    distances -= distances.min(axis=1, keepdims=True)
    np.fill_diagonal(distances, 0)
    low, high = np.full((len(x), 1), -25.0), np.full((len(x), 1), 25.0)
    for _ in range(25):  # bisection on the logarithm of the precision
        precision = np.exp((low + high) / 2)
        p = np.exp(-precision * distances)
        np.fill_diagonal(p, 0)
        total = p.sum(axis=1, keepdims=True)
        p /= total
        too_wide = np.log(total) + precision * np.sum(p * distances, axis=1, keepdims=True) > np.log(
            perplexity
        )
        low, high = np.where(too_wide, np.log(precision), low), np.where(too_wide, high, np.log(precision))
    return ((p + p.T) / (2 * len(x))).astype(np.float32)


def divergence(y: Any, p: Any, exaggeration: float = 1.0) -> Any:
    """KL(p || q), less the constant entropy of p. Exaggeration strengthens the attraction alone."""
    difference = y[:, None, :] - y[None, :, :]
    spread = 1 + xp.sum(difference * difference, axis=2)
    points = xp.arange(len(y))
    kernel = xp.where(points[:, None] == points, 0, 1 / spread)
    return exaggeration * xp.sum(p * xp.log(spread)) + xp.log(xp.sum(kernel))


@dr.compile
def step(y: Any, velocity: Any, gains: Any, p: Any, exaggeration: float, momentum: float, rate: float) -> Any:
    value, gradient = dr.value_and_grad(divergence)(y, p, exaggeration)
    gains[...] = xp.maximum(xp.where(velocity * gradient < 0, gains + 0.2, gains * 0.8), 0.01)
    velocity[...] = momentum * velocity - rate * gains * gradient
    y += velocity
    return value


def embed(x: np.ndarray, steps: int, device: str) -> np.ndarray:
    p = affinities(x)
    entropy = -np.sum(p[p > 0] * np.log(p[p > 0]))
    y = 1e-4 * np.random.default_rng(0).standard_normal((len(x), 2), np.float32)
    y, velocity, gains, p = dr.to_device([y, np.zeros_like(y), np.ones_like(y), p], device)
    for t in (progress := trange(steps)):
        early = t < steps // 4
        value = step(
            y, velocity, gains, p, 12.0 if early else 1.0, 0.5 if early else 0.8, max(len(x) / 48, 50.0)
        )
        if t % 25 == 0 and not early:
            progress.set_postfix(KL=f"{dr.to_device(value, 'cpu') - entropy:.3f}")
    return dr.to_device(y, "cpu")


def draw(y: np.ndarray, labels: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(6, 5), layout="tight")
    axes = figure.subplots()
    axes.scatter(*y.T, c=labels, cmap="tab10", s=6)
    for digit in range(10):
        axes.annotate(str(digit), np.median(y[labels == digit], axis=0), size=16, weight="bold")
    axes.set_axis_off()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = common.parser(__doc__, steps=1000)
    parser.add_argument("--picture", type=Path, default=Path("tsne.png"))
    options = parser.parse_args()
    if not options.picture.parent.is_dir():
        parser.error(f"there is no folder {options.picture.parent}")
    digits, labels = load_digits(return_X_y=True)
    draw(embed(digits, options.steps, options.device), labels, options.picture)
    print(f"Saved {options.picture}")
