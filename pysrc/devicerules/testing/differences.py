"""Finite differences that know how far they can be trusted, and the comparison of arrays against them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from devicerules.testing.findings import Concluded, Verdict

Arrays = Sequence[np.ndarray]


class Estimate(NamedTuple):
    value: np.ndarray
    doubt: np.ndarray
    """A bound on each element's error. At a kink it spans both slopes, and it is infinite if unknown."""


def epsilon(arrays: Arrays) -> float:
    """The spacing of the coarsest floating type among the arrays."""
    return max(float(np.finfo(x.dtype).eps) for x in arrays if x.dtype.kind in "fc")


def widened(x: np.ndarray) -> np.ndarray:
    return x.astype(np.result_type(x, np.float64)) if x.dtype.kind in "fc" else x


def flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([widened(np.asarray(x)).ravel() for x in arrays])


def largest(x: np.ndarray) -> float:
    return float(np.max(np.abs(x), initial=0, where=np.isfinite(x)))


def slope(f: Callable[[float], np.ndarray], centre: np.ndarray, eps: float, size: float) -> Estimate:
    """The derivative of `f` at 0, where its value is `centre`, for an input of magnitude `size`.

    The step is the cube root of `eps`, which balances truncation against rounding. If that leaves much
    doubt, a step in proportion to the input is tried too.
    """
    best = _slope(f, centre, eps, 1.0, size)
    if size > 0 and not 0.5 < size < 2 and not np.all(best.doubt <= 64 * eps**0.67 * largest(best.value)):
        other = _slope(f, centre, eps, size, size)
        # Two estimates that contradict each other mean that the longer step has jumped over a feature.
        agree = np.abs(other.value - best.value) <= other.doubt + best.doubt
        better = np.where(agree, other.doubt < best.doubt, size < 1)
        best = Estimate(np.where(better, other.value, best.value), np.where(better, other.doubt, best.doubt))
    return best


def _slope(
    f: Callable[[float], np.ndarray], centre: np.ndarray, eps: float, scale: float, size: float
) -> Estimate:
    step = float(2.0 ** np.round(np.log2(eps ** (1 / 3) * scale)))  # a power of two is added exactly
    if step < 4 * eps * size:
        return Estimate(np.zeros_like(centre), np.full(centre.shape, np.inf))
    far_up, up, down, far_down = (f(t * step) - centre for t in (1, 0.5, -0.5, -1))
    far, near = (far_up - far_down) / (2 * step), (up - down) / step
    kink = np.abs(4 * (up + down) - (far_up + far_down)) / step
    rounding = 4 * eps * (np.abs(centre) + size * np.abs(near)) / step
    # Cancellation inside `f` makes more noise than its result's size explains, so the noise is measured too.
    noise = [
        np.abs(f(t * step) - centre - t * step * near - 2 * t * t * (up + down)) for t in (0.3125, -0.6875)
    ]
    doubt = 3 * np.abs(far - near) + kink + rounding + 4 * np.maximum(*noise) / step
    known = np.isfinite(doubt)
    return Estimate(np.where(known, (4 * near - far) / 3, 0), np.where(known, doubt, np.inf))


def relative_tolerance(eps: float) -> float:
    """About 1e-7 in double precision, 1e-4 in single and 2e-2 in half."""
    return max(1e-7, min(1000 * eps, 20 * eps**0.75, 0.02))


def excess(found: np.ndarray, expected: np.ndarray, doubt: Any, eps: float) -> np.ndarray:
    """Each element's error, as a multiple of what is allowed."""
    found, expected = widened(np.asarray(found)), widened(np.asarray(expected))
    allowed = doubt + relative_tolerance(eps) * (np.abs(expected) + 0.1 * largest(expected))
    ratio = np.nan_to_num(np.abs(found - expected) / allowed, nan=np.inf)
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(same | np.isinf(doubt), 0, ratio)


def agrees(found: np.ndarray, expected: np.ndarray, doubt: Any, eps: float) -> bool:
    return np.shape(found) == np.shape(expected) and bool(np.all(excess(found, expected, doubt, eps) <= 1))


def require_close(
    what: str, found: np.ndarray, source: str, expected: np.ndarray, doubt: Any, eps: float, hint: str = ""
) -> None:
    """Conclude with the worst element, unless `found` agrees with what `source` gives."""
    if np.shape(found) != np.shape(expected):
        raise Concluded(
            Verdict.WRONG_TYPE, f"{what} has shape {np.shape(found)}, but should have {np.shape(expected)}."
        )
    errors = excess(found, expected, doubt, eps)
    if np.all(errors <= 1):
        return
    at = tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))
    if agrees(-found, expected, doubt, eps):
        hint = "It has the wrong sign."
    where = f" at {list(at)}" if at else ""
    count = f" {np.sum(errors > 1)} of {errors.size} elements differ." if at else ""
    raise Concluded(
        Verdict.WRONG_VALUE,
        f"{what} is {np.asarray(found)[at]:.8g}{where}, but {np.asarray(expected)[at]:.8g} by {source}."
        f"{count} {hint}".strip(),
    )
