"""A convolutional network for scikit-learn's handwritten digits. A quarter of them are kept for the test."""

from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import common
import devicerules as dr
import devicerules.numpy as xp
from devicerules import nn, random

Params = dict[str, Any]
BATCH, KEPT = 64, 0.7
SHAPES = {"first": (32, 1, 3, 3), "second": (64, 32, 3, 3), "out": (10, 64 * 4 * 4)}


def initial(key: Any) -> Params:
    params = {}
    for (name, shape), part in zip(SHAPES.items(), random.split(key, len(SHAPES))):
        params[name] = random.normal(part, shape) / float(np.prod(shape[1:])) ** 0.5
        params[f"{name}.bias"] = xp.zeros(shape[0], xp.float32, like=key)
    return params


def logits(p: Params, x: Any, dropout_key: Any = None) -> Any:
    for name in ("first", "second"):
        x = nn.relu(nn.conv2d(x, p[name], p[f"{name}.bias"], padding=1))
    x = nn.max_pool2d(x, 2).reshape(len(x), -1)
    if dropout_key is not None:
        x = xp.where(random.bernoulli(dropout_key, KEPT, x.shape), x / KEPT, 0)
    return x @ p["out"].T + p["out.bias"]


def main(steps: int, device: str) -> float:
    """Train, and return the accuracy on the test set."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    parts = train_test_split(images, digits.target, random_state=0, stratify=digits.target)
    x, test_x, y, test_y = dr.to_device(parts, device)
    optimiser = dr.optim.adamw(lambda step: 5e-3 * (1 - step / steps))

    @dr.compile
    def train(params: Params, state: Any, key: Any, x: Any, y: Any) -> tuple[Any, ...]:
        choice, dropout = random.split(random.fold_in(key, state["step"]))
        batch = random.randint(choice, (BATCH,), 0, len(x))

        def loss(params: Params) -> Any:
            return nn.cross_entropy(logits(params, x[batch], dropout), y[batch], label_smoothing=0.05)

        value, gradients = dr.value_and_grad(loss)(params)
        return value, *optimiser.step(params, gradients, state)

    start, key = random.split(random.key(0, device=device))
    params = initial(start)
    state = optimiser.init(params)
    for _ in (progress := trange(steps)):
        value, params, state = train(params, state, key, x, y)
        progress.set_postfix(loss=f"{float(dr.to_device(value, 'cpu')):.3f}", refresh=False)
    return float(dr.to_device(xp.mean(xp.argmax(logits(params, test_x), 1) == test_y), "cpu"))


if __name__ == "__main__":
    print(f"Test accuracy: {main(**vars(common.parser(__doc__, steps=600).parse_args())):.1%}")
