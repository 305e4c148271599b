#!/usr/bin/env python3
"""A step of Adam on `mlx.nn` modules under `dr.compile`, beside MLX's own compiled step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim

import devicerules as dr
from timing import in_turns


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers, self.out = nn.TransformerEncoder(2, 64, 4, dropout=0.1), nn.Linear(64, 10)

    def __call__(self, x: mx.array) -> mx.array:
        return self.out(self.layers(x, None).mean(1))


def perceptron(*widths: int) -> nn.Module:
    hidden = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], 10))


def convolutional() -> nn.Module:
    blocks = [
        layer
        for channels in [(1, 16), (16, 32)]
        for layer in (nn.Conv2d(*channels, 3, padding=1), nn.BatchNorm(channels[1]), nn.relu, nn.MaxPool2d(2))
    ]
    return nn.Sequential(*blocks, partial(mx.flatten, start_axis=1), nn.Linear(32 * 4 * 4, 10))


MODELS = {
    "perceptron, 32 x 32 x 32": (partial(perceptron, 32, 32), (32, 32)),
    "perceptron, 128 x 784 x 256 x 256": (partial(perceptron, 784, 256, 256), (128, 784)),
    "convolutions, 32 x 16 x 16": (convolutional, (32, 16, 16, 1)),
    "transformer, 8 x 32 x 64": (Encoder, (8, 32, 64)),
}


def loss(model: nn.Module, x: mx.array, labels: mx.array) -> mx.array:
    return nn.losses.cross_entropy(model(x), labels, reduction="mean")


def training(build: Callable[[], nn.Module], shape: tuple[int, ...], is_ours: bool) -> Callable[[], Any]:
    mx.random.seed(0)
    model, optimiser = build(), optim.Adam(1e-4)
    batch = mx.random.normal(shape), mx.random.randint(0, 10, shape[:1])
    differentiated = dr.value_and_grad(loss) if is_ours else nn.value_and_grad(model, loss)

    def step(*batch: mx.array) -> mx.array:
        value, gradients = differentiated(model, *batch)
        optimiser.update(model, gradients)
        return value

    state = [model.state, optimiser.state, mx.random.state]
    compiled = dr.compile(step) if is_ours else mx.compile(step, state, state)

    def train() -> float:
        mx.eval(value := compiled(*batch), state)
        return value.item()

    return train


if __name__ == "__main__":
    for title, problem in MODELS.items():
        calls, losses = {}, []
        for name in ("mx.compile", "dr.compile"):
            calls[name] = training(*problem, name == "dr.compile")
            losses.append([calls[name]() for _ in range(3)])
        assert mx.allclose(*map(mx.array, losses), rtol=1e-3)
        in_turns(title, calls)
