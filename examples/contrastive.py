"""An MLP and a projection learn to tell an input's own tag from 15 others.

Each candidate's scores are assigned into a buffer, in a plain loop.
"""

from typing import Any

import numpy as np

import common
import devicerules as dr
import devicerules.numpy as xp

BATCH, CANDIDATES = 64, 16


def scores_of(params: list[Any], x: Any, candidates: Any) -> Any:
    w1, w2, projection = params
    code = dr.nn.relu(x @ w1) @ w2
    scores = xp.zeros((CANDIDATES, BATCH), xp.float32, like=x)
    for k, tags in enumerate(candidates):
        scores[k] = xp.sum(code * xp.tanh(tags @ projection), axis=1)
    return scores


def loss(params: list[Any], x: Any, candidates: Any) -> Any:
    """The first candidate is the true one."""
    return -xp.mean(dr.special.log_softmax(scores_of(params, x, candidates), axis=0)[0])


def main(steps: int, device: str) -> float:
    """Train, and return how often the true tag wins on new data."""
    rng = np.random.default_rng(0)
    tagging = common.weight(rng, 20, 8)

    def batch() -> tuple[np.ndarray, np.ndarray]:
        x = rng.standard_normal((BATCH, 20), np.float32)
        return x, np.stack([np.roll(np.sin(x @ tagging), k, axis=0) for k in range(CANDIDATES)])

    params = [common.weight(rng, *shape) for shape in [(20, 64), (64, 16), (8, 16)]]
    params, _ = common.train(loss, params, batch, steps, device, rate=0.01)
    scores = dr.to_device(dr.compile(scores_of)(params, *dr.to_device(batch(), device)), "cpu")
    return float(np.mean(scores.argmax(axis=0) == 0))


if __name__ == "__main__":
    print(f"The true tag wins {main(**vars(common.parser(__doc__, steps=300).parse_args())):.0%} of the time")
