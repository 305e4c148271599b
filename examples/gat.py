"""Two layers of graph attention, GAT or GATv2, find the communities of random graphs.

Each step has a new graph with another number of edges. Dropout masks are inputs.
"""

from functools import partial
from typing import Any

import numpy as np

import common
import devicerules as dr
import devicerules.numpy as xp

NODES, CLASSES, FEATURES, HEADS, WIDTH = 200, 4, 12, 8, 8


def attend(version: int, weights: list[Any], x: Any, source: Any, target: Any, keep: Any) -> Any:
    w_source, w_target, attention = weights
    sent = (x @ w_source).reshape(NODES, HEADS, -1)[source]
    pair = sent + (x @ w_target).reshape(NODES, HEADS, -1)[target]
    if version == 1:
        scores = dr.nn.leaky_relu(xp.sum(pair * attention, axis=2), 0.2)
    else:
        scores = xp.sum(dr.nn.leaky_relu(pair, 0.2) * attention, axis=2)
    alpha = dr.segment_softmax(scores, target, size=NODES) * keep
    return dr.scatter(sent * alpha[:, :, None], target, size=NODES)


def predict(version: int, params: list[Any], x: Any, source: Any, target: Any, keep: Any) -> Any:
    hidden = dr.nn.elu(attend(version, params[:3], x, source, target, keep[0])).reshape(NODES, -1)
    return xp.mean(attend(version, params[3:], hidden, source, target, keep[1]), axis=1)


def loss(version: int, params: list[Any], labels: Any, *graph: Any) -> Any:
    return -xp.mean(
        dr.special.log_softmax(predict(version, params, *graph), axis=1)[xp.arange(NODES), labels]
    )


def random_graph(rng: np.random.Generator, dropout: float) -> tuple[np.ndarray, ...]:
    """Most edges stay inside a community. A node's own features tell its community only half of the time."""
    labels = rng.integers(CLASSES, size=NODES)
    x = (np.eye(CLASSES, FEATURES)[labels] + rng.standard_normal((NODES, FEATURES))).astype(np.float32)
    linked = rng.random((NODES, NODES)) < np.where(labels[:, None] == labels, 0.15, 0.005)
    source, target = np.nonzero(linked | np.eye(NODES, dtype=bool))
    keep = ((rng.random((2, len(source), HEADS)) >= dropout) / (1 - dropout)).astype(np.float32)
    return labels, x, source, target, keep


def trained(rng: np.random.Generator, steps: int, device: str, version: int) -> list[Any]:
    params = []
    for inputs, width in ((FEATURES, WIDTH), (HEADS * WIDTH, CLASSES)):
        params += [common.weight(rng, *shape) for shape in [(inputs, HEADS * width)] * 2 + [(HEADS, width)]]
    batch = partial(random_graph, rng, dropout=0.2)
    return common.train(partial(loss, version), params, batch, steps, device, rate=0.01)[0]


def main(steps: int, device: str, version: int) -> float:
    """Train, and return the accuracy on a new graph."""
    params = trained(rng := np.random.default_rng(0), steps, device, version)
    labels, *graph = random_graph(rng, dropout=0)
    logits = dr.compile(predict)(version, params, *dr.to_device(graph, device))
    return float(np.mean(dr.to_device(logits, "cpu").argmax(axis=1) == labels))


if __name__ == "__main__":
    parser = common.parser(__doc__, steps=100)
    parser.add_argument("--version", type=int, choices=[1, 2], default=2)
    print(f"Accuracy on a new graph: {main(**vars(parser.parse_args())):.0%}")
