"""The names of an array's parts, and arithmetic on shapes and axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from devicerules_gpu.errors import ArgumentError

Array = Any
"""An array of any library."""

DType = np.dtype[Any]
Shape = tuple[int, ...]
Axes = tuple[int, ...] | None
"""What a reduction runs over: sorted axes, which stay with length 1, or None for a 0-d result."""


def broadcast(operation: str, shapes: Sequence[Shape]) -> Shape:
    result = shapes[0]
    for shape in shapes:
        if shape == result or not shape:
            continue
        rank = max(len(shape), len(result))
        pairs = list(zip(padded(result, rank), padded(shape, rank)))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            raise ArgumentError(
                f"{operation}: shapes {' and '.join(map(str, shapes))} do not broadcast together.",
                "Counted from the last, each pair of axes must be equal or have a 1; x[:, None] adds one.",
            )
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def fits(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to `target`."""
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1]))


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def reduced(shape: Shape, axes: Axes) -> Shape:
    return () if axes is None else tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def row_major(shape: Shape) -> tuple[int, ...]:
    """The strides, in elements, of a C-ordered array."""
    strides, step = [], 1
    for n in reversed(shape):
        strides.append(step)
        step *= n
    return tuple(reversed(strides))


def batch(a: Shape, b: Shape) -> Shape:
    """The axes before two batches of matrices."""
    return broadcast("matmul", [a[:-2], b[:-2]])
