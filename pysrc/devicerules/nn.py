"""Activation functions."""

from math import pi, sqrt
from typing import Any

import numpy as np

from devicerules.numpy._composing import composition, floating, one_of, xp
from devicerules.numpy._operands import conformed, operands, promoted
from devicerules.special import erfc, expit, require_real
from devicerules.tracer import wrap
from devicerules.vocabulary import op

__all__ = ["elu", "gelu", "leaky_relu", "relu", "silu", "softplus"]


def _activation(name: str, *arguments: Any) -> Any:
    given = operands(name, arguments)
    dtype = given.device.nearest(np.result_type(promoted(given), 1.0))
    require_real(name, dtype)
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


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))` without overflow."""
    return xp.logaddexp(x, 0.0)


# The next two are `x` times a gate, which is exactly 0 or 1 beyond a bound. There `inf * 0` must not arise.


@composition
def silu(x: Any) -> Any:
    """`x * expit(x)`."""
    x = floating(x)
    bounded = xp.clip(x, -800, 800)
    return xp.where(x > 800, x, bounded * expit(bounded))


@composition
def gelu(x: Any, approximate: str = "none") -> Any:
    """`x` times the normal distribution function; with `approximate="tanh"`, the usual stand-in for that."""
    one_of("approximate", approximate, "none", "tanh")
    x = floating(x)
    bounded = xp.clip(x, -40, 40)
    if approximate == "tanh":
        gate = expit(sqrt(8 / pi) * bounded * (1 + 0.044715 * bounded * bounded))
    else:
        gate = erfc(bounded * -sqrt(0.5)) * 0.5
    return xp.where(x > 40, x, bounded * gate)
