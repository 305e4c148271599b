"""Linear systems, inverses, determinants and norms."""

from typing import Any

import numpy as np

from devicerules.numpy._composing import composition, floating, one_of, require, traced, xp
from devicerules.numpy._matrices import adjoint, matrices
from devicerules.transforms.control.loops import fori_loop

_STRUCTURES = {
    "gen": "general", "sym": "symmetric", "her": "hermitian", "pos": "positive definite",
}  # fmt: skip


def _as_assumed(a: Any, assume_a: str | None, lower: bool) -> Any:
    """The matrix that SciPy sees, which reads only what the structure leaves open."""
    x, structure = matrices(a, square=True), _STRUCTURES.get(assume_a or "gen", assume_a)
    bands = {"diagonal": (0, 0), "tridiagonal": (-1, 1), "upper triangular": (0, x.shape[-1])}
    bands["lower triangular"] = (-x.shape[-1], 0)
    one_of("assume_a", structure, *_STRUCTURES.values(), *bands, "banded")
    if structure in bands:
        return xp.tril(xp.triu(x, bands[structure][0]), bands[structure][1])
    if structure in ("general", "banded"):
        return x
    other = xp.tril(x, -1) if lower else xp.triu(x, 1)
    if structure == "symmetric":
        return (xp.tril(x) if lower else xp.triu(x)) + other.mT
    return other + adjoint(other) + xp.tril(xp.triu(x)).real


@composition
def solve(
    a: Any, b: Any, lower: bool = False, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, assume_a: str | None = None, transposed: bool = False,
) -> Any:  # fmt: skip
    x = _as_assumed(xp.atleast_2d(a), assume_a, lower)
    x, y = x.mT if transposed else x, xp.atleast_1d(b)
    if assume_a in ("pos", "positive definite"):
        return cho_solve((xp.linalg.cholesky(x), True), y)
    return xp.linalg.solve(x, y)


@composition
def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None,
    lower: bool = False,
) -> Any:  # fmt: skip
    return xp.linalg.inv(_as_assumed(a, assume_a, lower))


@composition
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    found = xp.linalg.det(a)
    return found.astype(np.result_type(found, np.float64))


def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False,
    overwrite_b: bool = False, check_finite: bool = True,
) -> Any:  # fmt: skip
    return xp.linalg.solve_triangular(
        traced(xp.asarray(a)), traced(xp.asarray(b)), trans, lower, unit_diagonal
    )


def _twice(factor: Any, b: Any, first: dict[str, Any], second: dict[str, Any]) -> Any:
    columns = b[:, None] if b.ndim == 1 else b
    found = solve_triangular(factor, solve_triangular(factor, columns, **first), **second)
    return found[..., 0] if b.ndim == 1 else found


@composition
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower[0], bool(c_and_lower[1])
    first, second = (
        {"lower": lower, "trans": "N" if lower == is_first else "C"} for is_first in (True, False)
    )
    return _twice(factor, traced(b), first, second)


@composition
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factors, swaps, y = traced(lu_and_piv[0]), traced(lu_and_piv[1]), traced(b)
    require(factors.ndim == 2 and y.ndim in (1, 2), "needs one matrix.", "For a batch of them, use dr.vmap.")

    def swap(k: Any, order: Any) -> Any:
        return xp.where(places == k, order[swaps[k]], xp.where(places == swaps[k], order[k], order))

    order = fori_loop(0, len(swaps), swap, places := xp.arange(len(swaps)))
    lower, upper = {"lower": True, "unit_diagonal": True, "trans": trans}, {"trans": trans}
    return (
        _twice(factors, y, upper, lower)[xp.argsort(order)]
        if trans
        else _twice(factors, y[order], lower, upper)
    )


@composition
def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    """It builds the whole matrix."""
    (below, above), bands = l_and_u, floating(ab)
    require(
        bands.ndim == 2 and len(bands) == below + above + 1, f"shape {bands.shape} is not that of the bands."
    )
    column = xp.arange(bands.shape[1])
    band = above + column[:, None] - column
    whole = xp.where((band >= 0) & (band < len(bands)), bands[xp.clip(band, 0, len(bands) - 1), column], 0)
    return xp.linalg.solve(whole, b)


@composition
def lstsq(
    a: Any, b: Any, cond: float | None = None, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    x = floating(a)
    found, residuals, rank, sizes = xp.linalg.lstsq(
        x, b, float(np.finfo(x.dtype).eps) if cond is None else cond
    )
    return found, residuals[0] if xp.ndim(b) == 1 and residuals.size else residuals, rank, sizes


@composition
def pinv(a: Any, *, rtol: Any = None, check_finite: bool = True) -> Any:
    return xp.linalg.pinv(a, rtol=rtol)


def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    return xp.linalg.norm(a, ord, axis, keepdims)
