"""The shape and dtype of a primitive's result, found without its data."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from devicerules.core.primitive import NUMBERS, Rule, Value
from devicerules_gpu import shapes
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.base import SPECIAL, Spec, spec
from devicerules_gpu.shapes import DType

REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "max", "all": "min"}
"""Each reduction, and the kind of update that it repeats."""

_BOOL = np.dtype(bool)


def signature(name: str, operands: Sequence[Value]) -> tuple[DType, ...]:
    """The dtypes that an elementwise primitive computes in, and last that of its result."""
    kinds: list[Any] = [x.like.dtype if type(x) not in NUMBERS else type(x) for x in operands]
    return _signature(name, *[_BOOL if kind is bool else kind for kind in kinds])


@lru_cache(maxsize=4096, typed=True)
def _signature(name: str, *kinds: Any) -> tuple[DType, ...]:
    if name == "where":
        dtype = np.result_type(*[kind() if isinstance(kind, type) else kind for kind in kinds[1:]])
        return (_BOOL, dtype, dtype, dtype)
    if name in SPECIAL:
        return (kinds[-1],) * (len(kinds) + 1)
    if name in ("real", "imag"):
        return (kinds[0], np.empty(0, kinds[0]).real.dtype)
    return getattr(np, "conjugate" if name == "conj" else name).resolve_dtypes((*kinds, None))


def elementwise(name: str, operands: Sequence[Value]) -> Spec:
    likes = [x.like for x in operands if type(x) not in NUMBERS]
    device = likes[0].device
    shape = shapes.broadcast(name, [like.shape for like in likes])
    return spec(shape, device.nearest(signature(name, operands)[-1]), device)


def general(rule: Rule, operands: Sequence[Value], statics: Sequence[Any]) -> Spec:
    name, like = rule.name, operands[0].like
    if name in REDUCTIONS or name == "mean":
        return like.with_shape(shapes.reduced(like.shape, statics[0]))
    if name == "matmul":
        a, b = (x.like.shape for x in operands)
        return like.with_shape((*shapes.broadcast(name, [a[:-2], b[:-2]]), a[-2], b[-1]))
    if name == "concatenate":
        axis = statics[0]
        length = sum(x.like.shape[axis] for x in operands)
        return like.with_shape((*like.shape[:axis], length, *like.shape[axis + 1 :]))
    if name == "assignment":
        return spec((2, *like.shape[:-2], min(like.shape[-2:])), np.dtype(np.int64), like.device)
    if name == "cumsum":
        return like
    if name == "argsort":
        return like.with_dtype(np.int64)
    # Any other primitive tells by example, so that a new rule needs no entry here.
    with np.errstate(all="ignore"):
        result = rule.native(CPU)(
            *[x if type(x) in NUMBERS else _example(x.like) for x in operands], *statics
        )
    return spec(result.shape, like.device.nearest(result.dtype), like.device)


def _example(like: Spec) -> np.ndarray:
    """Identity matrices suit any factorisation."""
    matrix = np.eye(*like.shape[-2:], dtype=like.dtype) if len(like.shape) > 1 else np.ones((), like.dtype)
    return np.broadcast_to(matrix, like.shape)
