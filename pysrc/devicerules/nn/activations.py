"""Activation functions."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import numpy as np

from devicerules.autodiff.quick import remembered
from devicerules.core.tracer import read, wrap
from devicerules.numpy._composing import composition, floating, one_of, xp
from devicerules.numpy._operands import conformed, operands, promoted
from devicerules.rules.vocabulary import op, widened
from devicerules.special._words import erfc, expit, require_real


def _activation(name: str, *arguments: Any) -> Any:
    given = operands(name, arguments)
    dtype = given.device.nearest(np.result_type(promoted(given), 1.0))
    require_real(name, dtype)
    return wrap(getattr(op, name)(*conformed(name, given, [dtype] * len(arguments))))


@remembered
def relu(x: Any) -> Any:
    """`max(x, 0)`, with gradient 0 at 0."""
    return _activation("relu", x)


@remembered
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return _activation("leaky_relu", x, negative_slope)


@remembered
def elu(x: Any, alpha: Any = 1.0) -> Any:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _activation("elu", x, alpha)


@remembered
def softplus(x: Any) -> Any:
    """`log(1 + exp(x))` without overflow."""
    return xp.logaddexp(x, 0.0)


def _gated(x: Any, bound: float, gate: Callable[[Any], Any]) -> Any:
    """`x` times a gate that is exactly 0 or 1 beyond the bound. There `inf * 0` must not arise."""
    x = floating(x)
    wide = wrap(widened(read(x)))
    bounded = xp.clip(wide, -bound, bound)
    result = xp.where(wide > bound, wide, bounded * gate(bounded))
    return wrap(op.cast(read(result), x.dtype))


@remembered
@composition
def silu(x: Any) -> Any:
    """`x * expit(x)`."""
    return _gated(x, 800, expit)


@remembered
@composition
def gelu(x: Any, approximate: str = "none") -> Any:
    """`x` times the normal distribution function; with `approximate="tanh"`, the usual stand-in for that."""
    one_of("approximate", approximate, "none", "tanh")
    if approximate == "tanh":
        return _gated(x, 40, lambda x: expit(sqrt(8 / pi) * x * (1 + 0.044715 * x * x)))
    return _gated(x, 40, lambda x: erfc(x * -sqrt(0.5)) * 0.5)
