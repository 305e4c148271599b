"""What the distributions of one variable share: location, scale, supports and invalid parameters."""

from collections.abc import Callable
from math import inf, log, nan
from typing import Any, NamedTuple

import numpy as np

from devicerules.numpy._composing import composition, floating, xp
from devicerules.special._formulas import log_complement
from devicerules.special._incomplete import Tails, both_tails, bounded

Function = Callable[..., Any]


def _are_positive(*shapes: Any) -> Any:
    return xp.all(xp.stack(xp.broadcast_arrays(*shapes)) > 0, 0) if shapes else xp.ones((), bool)


class Family(NamedTuple):
    """Each function takes the shape parameters last. The variable has location 0 and scale 1."""

    log_density: Function
    tails: Function | None = None
    quantile: Function | None = None
    """From the shares below and above."""
    support: Function = lambda *shapes: (0, inf)
    is_valid: Function = _are_positive
    is_open: bool = False
    """Whether the density is 0 at the ends of the support, whatever its formula gives."""
    vanishing: Function | None = None
    """The density as a product, for its slopes where it is 0 and its logarithm has none."""


def whole_line(*shapes: Any) -> tuple[float, float]:
    return -inf, inf


def any_numbers(*shapes: Any) -> Any:
    return sum(shapes) == sum(shapes)


def from_lower(share: Any) -> Tails:
    return share, log_complement(share)


def from_upper(share: Any) -> Tails:
    return log_complement(share), share


def symmetric(x: Any, log_outer: Any) -> Tails:
    """From the share that lies beyond `abs(x)` on one side."""
    return both_tails(log_outer, x < 0)


LOG_2 = log(2)


def has(family: Family, method: str) -> bool:
    parts = {"ppf isf": family.quantile, "cdf logcdf sf logsf": family.tails, "pdf logpdf pmf logpmf": True}
    return any(part and method in names.split() for names, part in parts.items())


@composition
def evaluate(name: str, family: Family, is_discrete: bool, x: Any, loc: Any, scale: Any, *given: Any) -> Any:
    method = name.rpartition(".")[2]
    x, loc, scale, *shapes = (floating(each).astype(np.float64) for each in (x, loc, scale, *given))
    with np.errstate(all="ignore"):
        low, high = family.support(*shapes)
        is_valid = family.is_valid(*shapes) & (scale > 0) & (x == x) & (loc == loc)
        if method in ("ppf", "isf"):
            p, q = (x, 1 - x) if method == "ppf" else (1 - x, x)
            is_inside = (p > 0) & (q > 0)
            z = family.quantile(xp.where(is_inside, p, 0.5), xp.where(is_inside, q, 0.5), *shapes)  # type: ignore[misc]
            z = xp.where(is_inside, z, xp.where(p == 0, low, xp.where(q == 0, high, nan)))
            return xp.where(is_valid, loc + scale * z, nan)[()]
        is_finite = xp.isfinite(x)  # an infinite limit must not give the scale a slope of 0 * inf
        z = xp.where(is_finite, (xp.where(is_finite, x, 0) - loc) / scale, x)
        if method.endswith(("pdf", "pmf")):
            is_inside = ((z > low) & (z < high) if family.is_open else (z >= low) & (z <= high)) & is_finite
            is_inside = is_inside & (z == xp.floor(z)) if is_discrete else is_inside
            found = family.log_density(_within(z, is_inside, low, high), *shapes) - xp.log(scale)
            found = xp.where(is_inside, found, -inf)
        else:
            z = xp.floor(z) if is_discrete else z
            is_before, is_after = z < low if is_discrete else z <= low, z >= high
            tails = family.tails(_within(z, ~is_before & ~is_after, low, high), *shapes)  # type: ignore[misc]
            found = bounded(tails, is_before, is_after, True)[method.endswith("sf")]
        if not method.startswith("log"):
            is_zero, found = found == -inf, xp.where(found == -inf, 0, xp.exp(found))
            if method == "pmf" and family.vanishing:
                found = xp.where(
                    is_zero & is_inside, family.vanishing(xp.where(is_inside, z, low), *shapes), found
                )
        return xp.where(is_valid, found, nan)[()]


def _within(z: Any, is_inside: Any, low: Any, high: Any) -> Any:
    """With a harmless point in the place of those outside."""
    near_one = xp.where(xp.isfinite(low), low + 1, xp.minimum(high - 1, 0.5))
    return xp.where(is_inside, z, xp.where(xp.isfinite(high - low), (low + high) / 2, near_one))
