"""A DETR-style set loss, with the matching inside the compiled step.

Each image has between 1 and 4 objects, padded to 4. A query's features are a noisy code of one object, or
of nothing, in random order; two heads learn to read its class and its box.
"""

from functools import partial
from typing import Any

import numpy as np

import common
import devicerules as dr
import devicerules.numpy as xp

IMAGES, QUERIES, OBJECTS, CLASSES, FEATURES = 16, 8, 4, 5, 24


def giou(a: Any, b: Any) -> Any:
    """The generalised intersection over union of boxes given as centre and size."""
    a_low, a_high, b_low, b_high = (x[..., :2] + side * x[..., 2:] for x in (a, b) for side in (-0.5, 0.5))

    def area(sides: Any) -> Any:
        return sides[..., 0] * sides[..., 1]

    overlap = area(xp.maximum(xp.minimum(a_high, b_high) - xp.maximum(a_low, b_low), 0))
    union = area(a[..., 2:]) + area(b[..., 2:]) - overlap
    hull = area(xp.maximum(a_high, b_high) - xp.minimum(a_low, b_low))
    return overlap / union - (hull - union) / hull


def loss(matcher: str, params: list[Any], features: Any, labels: Any, boxes: Any, present: Any) -> Any:
    log_p = dr.special.log_softmax(features @ params[0], axis=2)
    predicted = 1 / (1 + xp.exp(-(features @ params[1])))
    image = xp.arange(IMAGES)[:, None]

    # Every object against every query. Padding costs the same everywhere, so it takes no object's query.
    wanted, offered = boxes[:, :, None], predicted[:, None]
    box_cost = 5 * xp.sum(xp.abs(wanted - offered), axis=3) + 2 * (1 - giou(wanted, offered))
    cost = xp.where(present[..., None], box_cost - xp.exp(xp.swapaxes(log_p, 1, 2)[image, labels]), 0)
    query = xp.argmin(cost, axis=2) if matcher == "argmin" else dr.linear_sum_assignment(cost)[1]

    targets = xp.full((IMAGES, QUERIES + 1), CLASSES)  # "no object", and a spare column for the padding
    targets[image, xp.where(present, query, QUERIES)] = labels
    class_loss = -xp.mean(xp.take_along_axis(log_p, targets[:, :QUERIES, None], axis=2))
    matched = xp.take_along_axis(box_cost, query[..., None], axis=2)[..., 0]
    return class_loss + xp.sum(xp.where(present, matched, 0)) / xp.count_nonzero(present).astype(xp.float32)


def main(steps: int, device: str, matcher: str) -> list[float]:
    """Train, and return each step's loss."""
    rng = np.random.default_rng(0)
    code = np.linalg.qr(rng.standard_normal((FEATURES, CLASSES + 5)))[0].T

    def batch() -> tuple[np.ndarray, ...]:
        present = np.arange(QUERIES) < rng.integers(1, OBJECTS + 1, size=(IMAGES, 1))
        labels = np.where(present, rng.integers(CLASSES, size=present.shape), CLASSES)
        boxes = rng.uniform([0.2, 0.2, 0.1, 0.1], [0.8, 0.8, 0.4, 0.4], (*present.shape, 4))
        facts = np.concatenate([3 * np.eye(CLASSES + 1)[labels], np.log(boxes / (1 - boxes))], axis=2)
        features = facts @ code + 0.02 * rng.standard_normal((IMAGES, QUERIES, FEATURES))
        shuffled = features[:, rng.permutation(QUERIES)].astype(np.float32)
        return shuffled, labels[:, :OBJECTS], boxes[:, :OBJECTS].astype(np.float32), present[:, :OBJECTS]

    params = [common.weight(rng, FEATURES, CLASSES + 1), common.weight(rng, FEATURES, 4)]
    return common.train(partial(loss, matcher), params, batch, steps, device, rate=0.02)[1]


if __name__ == "__main__":
    parser = common.parser(__doc__, steps=400)
    parser.add_argument("--matcher", choices=["argmin", "hungarian"], default="hungarian")
    losses = main(**vars(parser.parse_args()))
    print(f"The loss fell from {losses[0]:.2f} to {np.mean(losses[-10:]):.2f}")
