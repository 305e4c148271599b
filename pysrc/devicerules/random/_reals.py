"""Floating random numbers. Every dtype draws the same numbers, to its own precision."""

from math import sqrt
from typing import Any

import ml_dtypes
import numpy as np

from devicerules.core.primitive import NUMBERS, Value, spec_of
from devicerules.core.tracer import wrap
from devicerules.numpy._calls import explaining
from devicerules.numpy._operands import as_array
from devicerules.random._arguments import dtype_of_kind, keyed, require_kind, shape_for
from devicerules.random._streams import bits, drawn, more_bits, spread
from devicerules.random._variates import gaussian, rounded_product, unit
from devicerules.rules.vocabulary import op
from devicerules_gpu.dtypes import is_half, wide
from devicerules_gpu.shapes import DType, Shape


@explaining
def uniform(key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0) -> Any:
    """Uniform in `[minval, maxval)`, and float32 by default. Gradients reach both bounds."""
    key, bounds, device = keyed("uniform", key, minval, maxval)
    dtype = dtype_of_kind("uniform", dtype, np.float32, "f", device)
    for name, x in zip(("minval", "maxval"), bounds):
        require_kind("uniform", name, x, "biuf")
    is_standard = all(type(x) in NUMBERS for x in bounds) and bounds == [0, 1]
    if is_standard and not is_half(dtype):
        return wrap(drawn(_unit, key, shape_for("uniform", shape), dtype))
    low, high = (as_array(x, device, dtype) for x in bounds)
    lengths = shape_for("uniform", shape, minval=low.shape, maxval=high.shape)
    return wrap(drawn(_between, key, lengths, low, high))


@explaining
def normal(key: Any, shape: Any = (), dtype: Any = None) -> Any:
    """Normal with mean 0 and variance 1, and float32 by default. Each part of a complex one has half."""
    key, _, device = keyed("normal", key)
    dtype = dtype_of_kind("normal", dtype, np.float32, "fc", device)
    lengths = shape_for("normal", shape)
    if dtype.kind != "c":
        return wrap(drawn(_normal, key, lengths, dtype))
    real, imaginary = (drawn(_part, key, lengths, np.finfo(dtype).dtype, each) for each in (False, True))
    return wrap(op.cast(real, dtype) + op.cast(imaginary, dtype) * 1j)


def _unit(key: Value, shape: Shape, dtype: DType) -> Value:
    return unit(bits(key, shape), dtype)


def _between(key: Value, shape: Shape, *bounds: Value) -> Value:
    dtype = spec_of(bounds[0]).dtype
    low, high = (op.cast(spread(x, shape), wide(dtype)) for x in bounds)
    width = op.where(high < low, 0, high - low)
    # Rounding could give `high` itself. Between a half and one and a half steps down lies the number before.
    step = rounded_product(op.abs(high), 0.625 * _epsilon(dtype), wide(dtype))
    last = op.maximum(high - step, low)
    found = low + rounded_product(_unit(key, shape, wide(dtype)), width, wide(dtype))
    return op.cast(op.minimum(found, last), dtype)


def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


def _normal(key: Value, shape: Shape, dtype: DType) -> Value:
    return op.cast(gaussian(bits(key, shape), wide(dtype)), dtype)


def _part(key: Value, shape: Shape, dtype: DType, is_imaginary: bool) -> Value:
    return gaussian((more_bits if is_imaginary else bits)(key, shape), dtype) * sqrt(0.5)
