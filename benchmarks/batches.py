#!/usr/bin/env python3
"""Per-example gradients of the MLP, and a 500 x 100 Jacobian, beside JAX and PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

import devicerules as dr
from timing import side_by_side

Function = Callable[..., Any]
rng = np.random.default_rng(0)


def weights(*widths: int) -> list[np.ndarray]:
    return [rng.standard_normal((m, n), np.float32) / np.float32(m**0.5) for m, n in zip(widths, widths[1:])]


def network(xp: Any, params: list[Any], x: Any) -> Any:
    for w in params[:-1]:
        x = xp.tanh(x @ w)
    return x @ params[-1]


def loss(xp: Any, params: list[Any], x: Any, one_hot: Any) -> Any:
    logits = network(xp, params, x)
    return xp.log(xp.sum(xp.exp(logits))) - xp.sum(logits * one_hot)


def per_example(xp: Any, vmap: Function, grad: Function) -> Function:
    return vmap(grad(partial(loss, xp)), (None, 0, 0))


def main() -> None:
    one_hot = np.eye(10, dtype=np.float32)[rng.integers(10, size=64)]
    ours = per_example(dr.numpy, dr.vmap, dr.grad)
    side_by_side(
        "Per-example gradients, 64 examples",
        (weights(784, 512, 512, 10), rng.standard_normal((64, 784), np.float32), one_hot),
        {
            "jax.jit": jax.jit(per_example(jax.numpy, jax.vmap, jax.grad)),
            "torch": per_example(torch, torch.func.vmap, torch.func.grad),
            "dr": ours,
            "dr.compile": dr.compile(ours),
        },
    )
    ours = dr.jacobian(partial(network, dr.numpy), 1)
    side_by_side(
        "Jacobian, 500 x 100",
        (weights(100, 256, 500), rng.standard_normal(100, np.float32)),
        {
            "jax.jit": jax.jit(jax.jacrev(partial(network, jax.numpy), 1)),
            "torch": torch.func.jacrev(partial(network, torch), 1),
            "dr": ours,
            "dr.compile": dr.compile(ours),
        },
    )


if __name__ == "__main__":
    main()
