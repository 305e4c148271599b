"""Comparing arrays on the host, within what their precision allows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from devicerules.testing.findings import Concluded, Verdict
from devicerules_gpu.dtypes import is_inexact

Arrays = Sequence[np.ndarray]


def epsilon(arrays: Arrays) -> float:
    """The spacing of the coarsest floating type among the arrays."""
    return max(float(np.finfo(x.dtype).eps) for x in arrays if is_inexact(x.dtype))


def widened(x: np.ndarray) -> np.ndarray:
    return x.astype(np.result_type(x, np.float64)) if is_inexact(x.dtype) else x


def flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([widened(np.asarray(x)).ravel() for x in arrays])


def split_like(values: np.ndarray, likes: Arrays) -> list[np.ndarray]:
    """Undo `flat`."""
    parts = np.split(values, np.cumsum([x.size for x in likes])[:-1])
    return [(part if np.iscomplexobj(x) else part.real).reshape(x.shape) for part, x in zip(parts, likes)]


def largest(x: np.ndarray) -> float:
    return float(np.max(np.abs(x), initial=0, where=np.isfinite(x)))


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
