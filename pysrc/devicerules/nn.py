"""Activation functions."""

from typing import Any

import numpy as np

from devicerules.numpy._operands import conformed, operands, promoted
from devicerules.tracer import wrap
from devicerules.vocabulary import op

__all__ = ["elu", "leaky_relu", "relu"]


def _activation(name: str, *arguments: Any) -> Any:
    given = operands(name, arguments)
    dtype = given.device.nearest(np.result_type(promoted(given), 1.0))
    return wrap(getattr(op, name)(*conformed(name, given, [dtype] * len(arguments))))


def relu(x: Any) -> Any:
    """`max(x, 0)`, with gradient 0 at 0."""
    return _activation("relu", x)


def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return _activation("leaky_relu", x, negative_slope)


def elu(x: Any, alpha: Any = 1.0) -> Any:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _activation("elu", x, alpha)
