"""Polynomials as vectors of coefficients, the highest first. Leading zeros stay: no shape depends on data."""

from typing import Any

import numpy as np

from devicerules.numpy._composing import common, composition, floating, require, traced, xp
from devicerules.numpy._elementwise import horner

__all__ = "poly polyadd polyder polydiv polyfit polyint polymul polysub polyval vander".split()


@composition
def polyval(p: Any, x: Any) -> Any:
    x = traced(x)
    return horner([xp.zeros_like(x), *traced(p)], x)


@composition
def polyadd(a1: Any, a2: Any) -> Any:
    x, y = map(xp.atleast_1d, common(a1, a2))
    return xp.pad(x, (max(len(y) - len(x), 0), 0)) + xp.pad(y, (max(len(x) - len(y), 0), 0))


@composition
def polysub(a1: Any, a2: Any) -> Any:
    x, y = common(a1, a2)
    return polyadd(x, xp.negative(y))


def polymul(a1: Any, a2: Any) -> Any:
    return xp.convolve(a1, a2)


@composition
def polydiv(u: Any, v: Any) -> Any:
    """The remainder keeps its leading zeros."""
    rest, divisor = (xp.atleast_1d(floating(x)) for x in common(u, v))
    quotient = []
    while len(rest) >= len(divisor):
        quotient.append(rest[0] / divisor[0])
        rest = rest[1:] - quotient[-1] * xp.pad(divisor[1:], (0, len(rest) - len(divisor)))
    nothing = xp.zeros(1, rest.dtype)
    return xp.stack(quotient) if quotient else nothing, rest if len(rest) else nothing


@composition
def poly(seq_of_zeros: Any) -> Any:
    """Complex zeros give complex coefficients, even where they come in conjugate pairs."""
    x = floating(seq_of_zeros)
    coefficients = xp.ones(1, x.dtype)
    for zero in xp.linalg.eigvals(x) if x.ndim == 2 else xp.atleast_1d(x):
        coefficients = xp.pad(coefficients, (0, 1)) - zero * xp.pad(coefficients, (1, 0))
    return coefficients if x.dtype.kind == "c" else coefficients.real


@composition
def polyder(p: Any, m: int = 1) -> Any:
    require(m >= 0, f"the order {m} is negative.", "Use polyint.")
    p = traced(p)
    for _ in range(m):
        p = p[:-1] * xp.arange(len(p) - 1, 0, -1)
    return p


@composition
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    require(m >= 0, f"the order {m} is negative.", "Use polyder.")
    p, constants = traced(p), xp.atleast_1d(traced(0.0 if k is None else k))
    require(len(constants) == 1 or len(constants) >= m, f"{m} integrations need one constant or {m}.")
    for j in range(m):
        p = xp.append(p / xp.arange(len(p), 0, -1), constants[j % len(constants)])
    return p


@composition
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = traced(x)
    require(x.ndim == 1, f"needs a vector, not shape {x.shape}.")
    factors = xp.where(
        xp.arange(len(x) if N is None else N) == 0, 1, x[:, None].astype(np.result_type(x, np.int64))
    )
    powers = xp.cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1]


@composition
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y = floating(x), floating(y)
    fits = deg >= 0 and x.ndim == 1 and x.size and y.ndim in (1, 2) and len(x) == len(y)
    require(fits, f"cannot fit degree {deg} to x of shape {x.shape} and y of shape {y.shape}.")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    design, column = vander(x, deg + 1), (-1, *[1] * (y.ndim - 1))
    if w is not None:
        design, y = design * traced(w)[:, None], y * traced(w).reshape(column)
    scale = xp.linalg.norm(design, axis=0)
    design = design / scale
    solution, residuals, rank, singular_values = xp.linalg.lstsq(design, y, float(rcond))
    coefficients = solution / scale.reshape(column)
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    if not cov:
        return coefficients
    require(cov == "unscaled" or len(x) > deg + 1, "scaling the covariance needs more points than unknowns.")
    spread = xp.linalg.inv(design.T @ design) / xp.outer(scale, scale)
    variance = 1 if cov == "unscaled" else residuals / (len(x) - deg - 1)
    return coefficients, (spread if y.ndim == 1 else spread[..., None]) * variance
