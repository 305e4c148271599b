"""Limits the length of a whole gradient."""

from math import inf
from typing import Any

import numpy as np

from devicerules.compiler.eager import at_once
from devicerules.core import objects, scope
from devicerules.core.primitive import Value, spec_of
from devicerules.core.tracer import is_array
from devicerules.numpy._operands import as_array, joined, operands
from devicerules.optim._options import checked
from devicerules.rules.vocabulary import op
from devicerules.transforms import boundary
from devicerules.transforms.leafwise import has_gradient
from devicerules_gpu.dtypes import wide
from devicerules_gpu.shapes import DType

_SHRINK = 2.0**-80


def clip_by_global_norm(grads: Any, max_norm: Any) -> Any:
    """The tree, scaled down if need be so that the norm of all its floating leaves is at most `max_norm`."""
    name = "clip_by_global_norm"
    max_norm = checked(name, "max_norm", max_norm, below=None)
    leaves, structure = objects.flatten(grads, is_array)
    floating = {k: x for k, x in enumerate(leaves) if has_gradient(x)}
    if not floating:
        return structure.unflatten(leaves)
    device = scope.device_of(floating.values())
    limit, *given = operands(name, [max_norm, *floating.values()], device).values
    values = [
        boundary.scalar(leaf, boundary.scalar_spec(leaf, device)) if scope.is_scalar(leaf) else x
        for leaf, x in zip(floating.values(), given)
    ]
    widest = device.nearest(np.dtype(float))
    with np.errstate(over="ignore", under="ignore"):
        sums = [at_once(_squares, device, x, widest) for x in values]
        plain, shrunk = (op.sum(joined(each, 0), None) for each in zip(*sums))
    total = op.where(plain < inf, op.sqrt(plain), op.sqrt(shrunk) / _SHRINK)
    limit = as_array(limit, device, widest)
    is_short = total <= limit
    factor = op.where(is_short, 1, limit / op.where(is_short, 1, total))
    for k, x in zip(floating, values):
        leaves[k] = boundary.like_input(at_once(_scaled, device, x, factor), leaves[k])
    return structure.unflatten(leaves)


def _squares(x: Value, dtype: DType) -> tuple[Value, ...]:
    """Their sum, and one that still serves when an exploding gradient makes that overflow."""
    x = op.cast(x, wide(spec_of(x).dtype))
    return tuple([op.reshape(op.cast(op.sum(op.abs2(y), None), dtype), (1,)) for y in (x, x * _SHRINK)])


def _scaled(x: Value, factor: Value) -> Value:
    dtype = spec_of(x).dtype
    return op.cast(op.cast(x, wide(dtype)) * op.cast(factor, wide(dtype)), dtype)
