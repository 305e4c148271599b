"""What the examples share: their options, and a training loop."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm import trange

import devicerules as dr
import devicerules.numpy as xp


def parser(description: str | None, steps: int) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--device", choices=["cpu", "cuda", "mlx", "strict"], default="cpu")
    options.add_argument("--steps", type=int, default=steps)
    return options


def weight(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return (rng.standard_normal((rows, columns)) / rows**0.5).astype(np.float32)


def train(
    loss: Callable[..., Any],
    params: list[Any],
    batch: Callable[[], Any],
    steps: int,
    device: str,
    rate: float,
) -> tuple[list[Any], list[float]]:
    """Minimise `loss(params, *batch())` with Adam. Returns the parameters, on the device, and each loss."""

    @dr.compile
    def step(state: list[list[Any]], data: Any, rate: float) -> Any:
        value, gradients = dr.value_and_grad(loss)(state[0], *data)
        for p, mean, square, g in zip(*state, gradients):
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            p -= rate * mean / (xp.sqrt(square) + 1e-8)
        return value

    state = dr.to_device([[p * scale for p in params] for scale in (1, 0, 0)], device)
    losses = []
    for t in (progress := trange(1, steps + 1)):
        value = step(state, dr.to_device(batch(), device), rate * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t))
        losses.append(float(dr.to_device(value, "cpu")))
        progress.set_postfix(loss=f"{losses[-1]:.4f}", refresh=False)
    return state[0], losses
