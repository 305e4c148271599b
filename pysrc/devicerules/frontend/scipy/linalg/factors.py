"""Factorisations."""

from typing import Any

import numpy as np
import scipy.linalg

from devicerules.core.graph import has_order
from devicerules.core.tracer import read
from devicerules.frontend.scipy.linalg.systems import solve_triangular
from devicerules.numpy._composing import common, composition, constant, floating, one_of, require, xp
from devicerules.numpy._matrices import adjoint, matrices
from devicerules.numpy._operands import unsupported
from devicerules.special._formulas import refined
from devicerules.transforms.control.loops import fori_loop
from devicerules.transforms.transfer import host_callback


def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return xp.linalg.cholesky(a, upper=not lower)


@composition
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The other triangle stays as it was."""
    return cholesky(a, lower) + (xp.triu(a, 1) if lower else xp.tril(a, -1)), lower


def _eliminated(a: Any) -> tuple[Any, Any, Any]:
    """L and U in one matrix, the order of the rows, and each step's pivot."""
    x = matrices(a)
    require(x.ndim == 2 and x.size, f"needs one matrix, not shape {x.shape}.", "For a batch, use dr.vmap.")
    rows, columns, count = xp.arange(len(x)), xp.arange(x.shape[1]), min(x.shape)

    def step(k: Any, state: Any) -> Any:
        both, order, pivots = state
        sizes = abs(both[:, k].real) + abs(both[:, k].imag)
        pivot = xp.argmax(xp.where(rows >= k, sizes, -1))
        swapped = xp.where(rows == k, pivot, xp.where(rows == pivot, k, rows))
        both = both[swapped]
        ratios = xp.where(rows > k, both[:, k] / xp.where(both[k, k] == 0, 1, both[k, k]), 0)[:, None]
        both = xp.where(
            (columns == k) & (rows > k)[:, None], ratios, both - ratios * xp.where(columns > k, both[k], 0)
        )
        return both, order[swapped], xp.where(rows[:count] == k, pivot, pivots)

    both, order, pivots = fori_loop(0, count, step, (constant(x), rows, rows[:count]))
    if not has_order(read(x), 1):
        return both, order, pivots
    x, identity = x[order], xp.eye(count, dtype=x.dtype)

    def improved(both: Any) -> Any:
        lower, upper = xp.tril(both, -1) + identity, xp.triu(both)
        error = solve_triangular(lower, x[:count, :count] - lower @ upper, lower=True)
        error = solve_triangular(upper, error.T, trans="T").T
        return both + lower @ xp.tril(error, -1) + xp.triu(error) @ upper

    both = refined(improved, constant(both[:count, :count]), x)
    if len(x) > count:
        both = xp.concatenate([both, solve_triangular(both, x[count:].T, trans="T").T])
    if x.shape[1] > count:
        both = xp.concatenate([both, solve_triangular(both, x[:, count:], lower=True, unit_diagonal=True)], 1)
    return both, order, pivots


@composition
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    both, _, pivots = _eliminated(a)
    return both, pivots.astype(np.int32)


@composition
def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True,
    p_indices: bool = False,
) -> Any:  # fmt: skip
    both, order, pivots = _eliminated(a)
    lower = xp.tril(both[:, : len(pivots)], -1) + xp.eye(len(both), len(pivots), dtype=both.dtype)
    upper, back = xp.triu(both[: len(pivots)]), xp.argsort(order)
    if permute_l:
        return lower[back], upper
    return (
        back.astype(np.int32) if p_indices else xp.eye(len(both), dtype=both.real.dtype)[back],
        lower,
        upper,
    )


@composition
def qr(
    a: Any, overwrite_a: bool = False, lwork: Any = None, mode: str = "full", pivoting: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    unsupported("qr", pivoting=pivoting)
    one_of("mode", mode, "full", "economic", "r")
    q, r = xp.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    return tuple(xp.linalg.svd(a, full_matrices)) if compute_uv else svdvals(a)


def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return xp.linalg.svdvals(a)


@composition
def eig(a: Any, *, check_finite: bool = True, overwrite_a: bool = False) -> Any:
    return tuple(xp.linalg.eig(a))


def eigvals(a: Any, *, check_finite: bool = True, overwrite_a: bool = False) -> Any:
    return xp.linalg.eigvals(a)


@composition
def eigh(
    a: Any, b: Any = None, *, lower: bool = True, eigvals_only: bool = False, overwrite_a: bool = False,
    overwrite_b: bool = False, subset_by_index: Any = None, check_finite: bool = True,
) -> Any:  # fmt: skip
    given = [matrices(x, square=True) for x in common(*map(floating, [a] if b is None else [a, b]))]
    x, *others = [x if lower else adjoint(x) for x in given]
    first, last = (0, x.shape[-1] - 1) if subset_by_index is None else subset_by_index
    require(
        0 <= first <= last < x.shape[-1], f"subset_by_index={subset_by_index} does not fit shape {x.shape}."
    )
    if others:
        factor, x = xp.linalg.cholesky(others[0]), xp.tril(x) + adjoint(xp.tril(x, -1))
        x = solve_triangular(factor, adjoint(solve_triangular(factor, x, lower=True)), lower=True)
    if eigvals_only:
        return xp.linalg.eigvalsh(x)[..., first : last + 1]
    values, vectors = (part[..., first : last + 1] for part in xp.linalg.eigh(x))
    vectors = solve_triangular(factor, vectors, "C", lower=True) if others else vectors
    if x.device != "cpu":
        return values, vectors

    def signs(ours: np.ndarray, *given: np.ndarray) -> np.ndarray:  # SciPy's driver picks others than NumPy's
        theirs = scipy.linalg.eigh(*given, lower=lower, subset_by_index=subset_by_index)[1]
        return np.sign(np.sum(ours.conj() * theirs, -2, keepdims=True))

    turns = host_callback(signs, constant(vectors), *map(constant, given), like=vectors[..., :1, :])
    return values, vectors * xp.where(turns == 0, 1, turns)


def eigvalsh(
    a: Any, b: Any = None, *, lower: bool = True, overwrite_a: bool = False, overwrite_b: bool = False,
    subset_by_index: Any = None, check_finite: bool = True,
) -> Any:  # fmt: skip
    return eigh(a, b, lower=lower, eigvals_only=True, subset_by_index=subset_by_index)
