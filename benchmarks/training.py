#!/usr/bin/env python3
"""A whole step of Adam on a convolutional network and on a transformer, beside PyTorch."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import devicerules as dr
from timing import side_by_side

Params = dict[str, Any]
Loss = Callable[..., Any]
HEADS, LAYERS, RATE = 4, 2, 1e-3
rng = np.random.default_rng(0)


def weight(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)


def linear(p: Params, name: str, x: Any) -> Any:
    if isinstance(x, torch.Tensor):  # which adds the bias inside the product
        return torch.nn.functional.linear(x, p[name], p[f"{name}.bias"])
    return x @ p[name].T + p[f"{name}.bias"]


def with_biases(**shapes: tuple[int, ...]) -> Params:
    biases = {f"{name}.bias": np.zeros(shape[0], np.float32) for name, shape in shapes.items()}
    return {name: weight(*shape) for name, shape in shapes.items()} | biases


def convolutional(nn: Any, p: Params, images: Any, labels: Any) -> Any:
    x = images
    for name in ("first", "second"):
        x = nn.max_pool2d(nn.relu(nn.conv2d(x, p[name], p[f"{name}.bias"], padding=1)), 2)
    x = nn.relu(linear(p, "hidden", x.reshape(len(x), -1)))
    return nn.cross_entropy(linear(p, "out", x), labels)


def convolutional_problem(channels: int, side: int) -> tuple[Loss, Params, tuple[Any, ...]]:
    params = with_biases(
        first=(32, channels, 3, 3), second=(64, 32, 3, 3), hidden=(128, 4 * side**2), out=(10, 128)
    )
    images = rng.standard_normal((64, channels, side, side), np.float32)
    return convolutional, params, (images, rng.integers(10, size=64))


def transformer(nn: Any, p: Params, tokens: Any, following: Any) -> Any:
    def normed(name: str, x: Any) -> Any:
        return nn.layer_norm(x, x.shape[-1:], p[f"{name}.gain"], p[f"{name}.shift"])

    x = nn.embedding(tokens, p["tokens"]) + p["positions"]
    for n in range(LAYERS):
        y = normed(f"qkv{n}", x)
        q, k, v = (
            linear(p, f"{part}{n}", y).reshape(*tokens.shape, HEADS, -1).swapaxes(1, 2) for part in "qkv"
        )
        seen = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(p, f"mix{n}", seen.swapaxes(1, 2).reshape(x.shape))
        x = x + linear(p, f"down{n}", nn.gelu(linear(p, f"up{n}", normed(f"up{n}", x))))
    logits = linear(p, "out", normed("out", x))
    return nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), following.reshape(-1))


def transformer_problem(length: int, width: int, words: int) -> tuple[Loss, Params, tuple[Any, ...]]:
    params = with_biases(out=(words, width))
    params |= {"tokens": weight(words, width), "positions": weight(length, width)}
    for n in range(LAYERS):
        square = {f"{name}{n}": (width, width) for name in ("q", "k", "v", "mix")}
        params |= with_biases(**square, **{f"up{n}": (4 * width, width), f"down{n}": (width, 4 * width)})
    for name in ["out", *[f"{part}{n}" for part in ("qkv", "up") for n in range(LAYERS)]]:
        params |= {f"{name}.gain": np.ones(width, np.float32), f"{name}.shift": np.zeros(width, np.float32)}
    return transformer, params, tuple(rng.integers(words, size=(2, 16, length)))


PROBLEMS = {
    "convolutions, 64 x 1 x 28 x 28": partial(convolutional_problem, 1, 28),
    "convolutions, 64 x 3 x 32 x 32": partial(convolutional_problem, 3, 32),
    "transformer, 16 x 128 tokens": partial(transformer_problem, 128, 128, 1000),
}


def ours(loss: Loss, params: Params, mode: Callable[[Loss], Loss]) -> Loss:
    optimiser = dr.optim.adam(RATE)

    @mode
    def step(params: Params, state: Any, *batch: Any) -> Any:
        value, gradient = dr.value_and_grad(partial(loss, dr.nn))(params, *batch)
        return value, *optimiser.step(params, gradient, state)

    trained = [params, optimiser.init(params)]

    def train(*batch: Any) -> Any:
        value, *trained[:] = step(*trained, *batch)
        return value

    return train


def theirs(loss: Loss, params: Params, mode: Callable[[Loss], Loss]) -> Loss:
    tensors = {name: torch.tensor(x, requires_grad=True) for name, x in params.items()}
    optimiser = torch.optim.Adam(tensors.values(), RATE, fused=True)
    forward = mode(partial(loss, torch.nn.functional))

    def train(*batch: Any) -> Any:
        optimiser.zero_grad()
        (value := forward(tensors, *batch)).backward()
        optimiser.step()
        return value.detach()

    return train


def main(wanted: str = "") -> None:
    for title, problem in PROBLEMS.items():
        if wanted in title:
            loss, params, batch = problem()
            engines = {
                "torch": theirs(loss, params, lambda f: f),
                "torch.compile": theirs(loss, params, partial(torch.compile, dynamic=False)),
                "dr": ours(loss, params, lambda f: f),
                "dr.compile": ours(loss, params, dr.compile),
            }
            side_by_side(title, batch, engines)


if __name__ == "__main__":
    main(*sys.argv[1:])
