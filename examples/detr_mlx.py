"""A small DETR as a plain `mlx.nn` module, with the Hungarian matcher inside its compiled step.

Each image has one to three rectangles, whose colour is their class. The targets are padded to three.
"""

import argparse

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
from tqdm import trange

import devicerules as dr

IMAGES, SIDE, OBJECTS, CLASSES, QUERIES, WIDTH = 16, 16, 3, 3, 6, 32


class Detr(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(CLASSES, WIDTH, 4, stride=4), nn.BatchNorm(WIDTH), nn.ReLU())
        self.positions = nn.Linear(2, WIDTH)
        self.queries = mx.random.normal((QUERIES, WIDTH))
        self.transformer = nn.Transformer(WIDTH, 4, 1, 1, 2 * WIDTH, dropout=0.02)
        self.classes, self.boxes = nn.Linear(WIDTH, CLASSES + 1), nn.Linear(WIDTH, 4)

    def __call__(self, images: mx.array) -> tuple[mx.array, mx.array]:
        grid = mx.stack(mx.meshgrid(*[mx.linspace(-1.5, 1.5, SIDE // 4)] * 2), axis=-1)
        patches = (self.backbone(images) + self.positions(grid)).flatten(1, 2)
        queries = mx.broadcast_to(self.queries, (len(images), QUERIES, WIDTH))
        found = self.transformer(patches, queries, None, None, None)
        return self.classes(found), mx.sigmoid(self.boxes(found))


def giou(a: mx.array, b: mx.array) -> mx.array:
    """The generalised intersection over union of boxes given as centre and size."""
    a_low, a_high, b_low, b_high = (x[..., :2] + side * x[..., 2:] for x in (a, b) for side in (-0.5, 0.5))
    overlap = nn.relu(mx.minimum(a_high, b_high) - mx.maximum(a_low, b_low))
    hull = mx.maximum(a_high, b_high) - mx.minimum(a_low, b_low)
    overlap, hull, first, second = (x[..., -2] * x[..., -1] for x in (overlap, hull, a, b))
    union = first + second - overlap
    return overlap / union - (hull - union) / hull


def loss(model: Detr, images: mx.array, labels: mx.array, boxes: mx.array) -> mx.array:
    logits, predicted = model(images)
    image, present = mx.arange(len(images))[:, None], labels < CLASSES

    # Every object against every query. Padding costs the same everywhere, so it takes no object's query.
    wanted, offered = boxes[:, :, None], predicted[:, None]
    box_cost = 5 * mx.abs(wanted - offered).sum(-1) + 2 * (1 - giou(wanted, offered))
    chances = mx.softmax(logits, axis=-1).swapaxes(1, 2)[image, labels]
    objects, queries = dr.linear_sum_assignment(mx.where(present[..., None], box_cost - chances, 0))

    targets = mx.full((len(images), QUERIES), CLASSES)  # "no object"
    targets[image, queries] = labels
    box_loss = mx.where(present, box_cost[image, objects, queries], 0).sum() / present.sum()
    return nn.losses.cross_entropy(logits, targets, reduction="mean") + box_loss


@dr.compile
def step(model: Detr, optimiser: optim.Optimizer, *batch: mx.array) -> mx.array:
    value, gradients = dr.value_and_grad(loss)(model, *batch)
    optimiser.update(model, gradients)
    return value


def batch(rng: np.random.Generator) -> list[mx.array]:
    images = np.zeros((IMAGES, SIDE, SIDE, CLASSES), np.float32)
    labels = rng.permuted(np.tile(np.arange(CLASSES, dtype=np.int32), (IMAGES, 1)), axis=1)
    labels[np.arange(OBJECTS) > rng.integers(OBJECTS, size=(IMAGES, 1))] = CLASSES
    sizes = rng.integers(4, 9, (IMAGES, OBJECTS, 2))
    corners = rng.integers(SIDE + 1 - sizes)
    for k, j in np.argwhere(labels < CLASSES):
        (top, left), (height, width) = corners[k, j], sizes[k, j]
        images[k, top : top + height, left : left + width, labels[k, j]] = 1
    boxes = np.concatenate([corners + sizes / 2, sizes], axis=2) / SIDE
    return [mx.array(images), mx.array(labels), mx.array(boxes, mx.float32)]


def main(steps: int) -> list[float]:
    """Train, and return each step's loss."""
    mx.random.seed(0)
    model, optimiser, rng = Detr(), optim.AdamW(optim.cosine_decay(2e-3, steps)), np.random.default_rng(0)
    losses = []
    for _ in (progress := trange(steps)):
        value = step(model, optimiser, *batch(rng))
        mx.eval(value, model.state, optimiser.state)
        losses.append(value.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    losses = main(**vars(parser.parse_args()))
    print(f"The loss fell from {losses[0]:.2f} to {np.mean(losses[-10:]):.2f}")
