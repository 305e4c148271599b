"""Integrals of one fixed rule. Its nodes are constants, so a derivative is taken under the integral sign."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from devicerules.numpy._composing import constant, xp
from devicerules.special._formulas import table

_NODES, _PROBES, _STEP = 64, 28, 0.25
_NEGLIGIBLE = -42  # as a logarithm


@cache
def _legendre() -> tuple[np.ndarray, np.ndarray]:
    points, weights = np.polynomial.legendre.leggauss(_NODES)
    return (points + 1) / 2, weights / 2


def nodes(exponent: Callable[[Any], Any], scale: Any, end: Any = None) -> tuple[Any, Any]:
    """Points from 0 on and their weights, on a last axis, for an integrand that decays as `exp(exponent(u))`.

    That changes over distances of `scale` at first, and ever more slowly, so the points spread geometrically.
    `scale` and `end` have that last axis too, of length 1.
    """
    scale = constant(scale)
    sizes = constant(exponent(scale * table(np.expm1(_STEP * np.arange(_PROBES)), scale)))
    reach = _STEP * xp.sum(sizes - sizes[..., :1] > _NEGLIGIBLE, -1, scale.dtype, keepdims=True)
    if end is not None:
        reach = xp.minimum(reach, xp.log1p(constant(end) / scale))
    points, weights = (table(x, scale) for x in _legendre())
    u = scale * xp.expm1(reach * points)
    return u, (u + scale) * reach * weights


def log_integral(exponent: Callable[[Any], Any], scale: Any) -> Any:
    """`log` of the integral of `exp(exponent(u))` from 0, where that is about 1."""
    u, weights = nodes(exponent, scale)
    return xp.log(xp.sum(xp.exp(exponent(u)) * weights, -1))


def log_around(exponent: Callable[[Any], Any], peak: Any, scale: Any, start: Any = None) -> Any:
    """The same over the whole line, or from `start`, for any integrand that is largest near `peak`."""
    peak = constant(peak)
    top = constant(exponent(peak))
    right, right_weights = nodes(lambda u: exponent(peak + u), scale)
    left, left_weights = nodes(lambda u: exponent(peak - u), scale, None if start is None else peak - start)
    terms = xp.exp(exponent(peak + right) - top) * right_weights
    return top[..., 0] + xp.log(xp.sum(terms + xp.exp(exponent(peak - left) - top) * left_weights, -1))
