"""Normalisations, with the arguments and layouts of `torch.nn.functional`."""

from typing import Any

import numpy as np

from devicerules.nn._precision import in_single
from devicerules.nn._sliding import per_axis
from devicerules.numpy._composing import composition, require, traced, xp
from devicerules.numpy._operands import shape_of
from devicerules_gpu.shapes import DType, Shape


def _last_axes(x: Any, normalized_shape: Any) -> tuple[int, ...]:
    shape = shape_of(normalized_shape)
    require(
        shape and x.shape[-len(shape) :] == shape,
        f"the input's shape {x.shape} does not end with normalized_shape {shape}.",
    )
    return tuple(range(x.ndim - len(shape), x.ndim))


def _scaled(x: Any, axes: tuple[int, ...], eps: Any) -> Any:
    return x * (1 / xp.sqrt(xp.mean(x * x, axes, keepdims=True) + eps))


def _standardised(x: Any, axes: tuple[int, ...], eps: Any) -> Any:
    return _scaled(x - xp.mean(x, axes, keepdims=True), axes, eps)


def _affine(y: Any, dtype: DType, shape: Shape, weight: Any, bias: Any, trailing: int = 0) -> Any:
    """The result has the input's dtype, so that parameters in float32 do not widen it."""
    for name, given, join in (("weight", weight, xp.multiply), ("bias", bias, xp.add)):
        if given is not None:
            given = traced(given)
            require(given.shape == shape, f"{name} must have shape {shape}, not {given.shape}.")
            y = join(y, in_single(given)[0].reshape(shape + (1,) * trailing))
    return y.astype(dtype, copy=False)


@composition
def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Any:
    """Mean 0 and variance 1 over the last axes, which have this shape; then times `weight`, plus `bias`."""
    x, dtype = in_single(input)
    axes = _last_axes(x, normalized_shape)
    return _affine(_standardised(x, axes, eps), dtype, x.shape[axes[0] :], weight, bias)


@composition
def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    """A mean square of 1 over the last axes; then times `weight`.

    `eps` defaults to the machine epsilon of the input's dtype, or of float32 if that is narrower.
    """
    x, dtype = in_single(input)
    axes = _last_axes(x, normalized_shape)
    y = _scaled(x, axes, float(np.finfo(x.dtype).eps) if eps is None else eps)
    return _affine(y, dtype, x.shape[axes[0] :], weight, None)


@composition
def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    """`layer_norm` over each group of channels in (examples, channels, ...), with parameters by channel."""
    (x, dtype), (groups,) = in_single(input), per_axis("num_groups", num_groups, 1)
    require(x.ndim > 1, f"needs an input of shape (examples, channels, ...), not {x.shape}.")
    require(x.shape[1] % groups == 0, f"{x.shape[1]} channels do not divide into {groups} groups.")
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    y = _standardised(grouped, tuple(range(2, grouped.ndim)), eps).reshape(x.shape)
    return _affine(y, dtype, x.shape[1:2], weight, bias, x.ndim - 2)
