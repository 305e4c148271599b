"""Linear systems, determinants and factorisations, on batches of matrices."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from devicerules.core.graph import has_order
from devicerules.core.primitive import NUMBERS, Formula
from devicerules.core.tracer import Tracer, read
from devicerules.numpy._composing import common, composition, constant, floating, one_of, require, traced, xp
from devicerules.numpy._searching import is_readable
from devicerules.rules.vocabulary import op
from devicerules_gpu import shapes
from devicerules_gpu.dtypes import is_half
from devicerules_gpu.errors import ArgumentTypeError, LinAlgError


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def matrices(a: Any, square: bool = False) -> Any:
    x = floating(a)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise LinAlgError(f"needs {'square ' * square}matrices on the last two axes, not shape {x.shape}.")
    if is_half(x.dtype):
        raise ArgumentTypeError(f"{x.dtype} matrices are not supported.", "Cast with astype(xp.float32).")
    return x


def _apply(word: Formula, shape: tuple[int, int], *operands: Any, dtype: Any = None) -> Any:
    """A primitive whose results are matrices of this shape. No library sees an empty one."""
    if all(x.size for x in operands):
        return Tracer(word(*map(read, operands)))
    return xp.zeros((*operands[0].shape[:-2], *shape), dtype or operands[0].dtype)


def _factors(word: Formula, x: Any, rows: int, dtype: Any = None) -> tuple[Any, Any]:
    """The values, and the vectors with this many rows, from one factorisation."""
    if x.size:
        factors: list[Any] = list(map(Tracer, word(read(x))))
        return factors[0][..., 0, :], factors[1]
    batch, count = x.shape[:-2], x.shape[-1]
    return xp.zeros((*batch, count), dtype or np.finfo(x.dtype).dtype), xp.zeros(
        (*batch, rows, count), dtype or x.dtype
    )


def adjoint(x: Any) -> Any:
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def _is_wide(x: Any) -> bool:
    return x.shape[-2] < x.shape[-1]


# Systems


@composition
def inv(a: Any) -> Any:
    x = matrices(a, square=True)
    return _apply(op.inv, x.shape[-2:], x)


def _solved(word: Formula, a: Any, b: Any) -> Any:
    x, y = common(floating(a), floating(b))
    x, columns = matrices(x, square=True), y[:, None] if y.ndim == 1 else y
    fits = y.ndim and columns.shape[-2] == x.shape[-1]
    require(fits, f"shapes {x.shape} and {y.shape} do not fit.", "For a batch of vectors, pass b[..., None].")
    batch = shapes.broadcast("the batch axes", [x.shape[:-2], columns.shape[:-2]])
    if x.ndim == 2 and batch:  # one factorisation serves the whole batch
        beside = xp.moveaxis(y, -2, 0)
        found = _solved(word, x, beside.reshape(len(x), prod(beside.shape[1:])))
        return xp.moveaxis(found.reshape(beside.shape), 0, -2)
    found = _apply(
        word, columns.shape[-2:], *(xp.broadcast_to(m, batch + m.shape[-2:]) for m in (x, columns))
    )
    return found[..., 0] if y.ndim == 1 else found


@composition
def solve(a: Any, b: Any) -> Any:
    return _solved(op.solve, a, b)


@composition
def solve_triangular(a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False) -> Any:
    """`scipy.linalg.solve_triangular`, on any device. The other triangle is not read."""
    one_of("trans", trans, 0, 1, 2, "N", "T", "C")
    x = matrices(a, square=True)
    if unit_diagonal:
        x = xp.where(xp.eye(x.shape[-1], dtype=bool), 1, x)
    if trans not in (0, "N"):
        x, lower = x.mT if trans in (1, "T") else adjoint(x), not lower
    return _solved(op.solve_lower if lower else op.solve_upper, x, b)


@composition
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    require(rcond is None or rtol is ..., "rcond and rtol are two names of one argument; pass one.")
    x = matrices(a, square=hermitian)
    epsilon = float(np.finfo(x.dtype).eps)
    if rcond is None:
        rcond = 1e-15 if rtol is ... else max(x.shape[-2:]) * epsilon if rtol is None else rtol
    x = _from_triangle(x, "L") if hermitian else x
    if _is_wide(x):
        return adjoint(pinv(adjoint(x), rcond))
    if not x.size:
        return adjoint(x)
    if isinstance(rcond, NUMBERS) and abs(rcond) <= epsilon**0.5:
        return Tracer(op.pinv(read(x), rcond, (x.ndim - 1,)))
    # The rule takes what is cut off to be zero. Where it is not, the singular vectors must serve.
    sizes = svdvals(constant(x))[..., None, :]
    rcond = xp.broadcast_to(constant(traced(rcond)).astype(sizes.dtype), x.shape[:-2])[..., None, None]
    kept = sizes > rcond * sizes[..., :1]
    negligible = xp.all(kept | (sizes <= epsilon**0.5 * sizes[..., :1]), -1, keepdims=True)
    u, s, vh = svd(xp.where(negligible, constant(x), x), full_matrices=False)
    truncated = adjoint(u * xp.where(kept, 1 / xp.where(kept, s[..., None, :], 1), 0) @ vh)
    return xp.where(negligible, Tracer(op.pinv(read(x), read(rcond), (x.ndim - 1,))), truncated)


@composition
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    """Under `compile` and off the CPU, a tall matrix has residuals whatever its rank."""
    x, y = common(floating(a), floating(b))
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise LinAlgError(f"needs a matrix and as many rows of targets, not {x.shape} and {y.shape}.")
    dtype, real = x.dtype, np.finfo(x.dtype).dtype
    x, y = (m.astype(np.result_type(dtype, np.float64)) for m in (matrices(x), y))  # as NumPy does
    epsilon, s = float(np.finfo(x.dtype).eps), svdvals(x)
    # A device without double precision cannot afford NumPy's margin, which grows with the length.
    margin = max(x.shape) if s.dtype == np.float64 else max(x.shape) ** 0.5
    rcond = epsilon * margin if rcond is None else rcond if 0 <= rcond < 1 else epsilon / 2
    solution, rank = pinv(x, rcond) @ y, xp.sum(s > rcond * s[:1], dtype=np.int32)
    errors = abs(y - x @ solution).reshape(len(y), prod(y.shape[1:]))
    has_residuals = len(x) > x.shape[1] and not (is_readable(x) and rank < x.shape[1])
    residuals = xp.sum(errors * errors, 0)[: None if has_residuals else 0]
    return solution.astype(dtype), residuals.astype(real), rank, s.astype(real)


# Determinants


@composition
def det(a: Any) -> Any:
    x = matrices(a, square=True)
    if x.shape[-1] in (0, 1):
        return xp.sum(x, (-2, -1)) if x.shape[-1] else xp.ones(x.shape[:-2], x.dtype)
    if not x.size or not has_order(read(x), 3):
        return _apply(op.det, (1, 1), x)[..., 0, 0]
    # The rule's third derivative inverts the matrix, which a singular one does not allow.
    expanded = _expanded_det(x)
    return det(constant(x)) + (expanded - constant(expanded))


def _expanded_det(x: Any) -> Any:
    """A polynomial in the three directions in which the matrix is nearest to singular."""
    if x.shape[-1] == 2:
        return x[..., 0, 0] * x[..., 1, 1] - x[..., 0, 1] * x[..., 1, 0]
    if x.shape[-1] == 3:
        return xp.sum(x[..., 0, :] * xp.cross(x[..., 1, :], x[..., 2, :]), -1)
    u, _, vh = svd(constant(x))
    b = adjoint(u) @ x @ adjoint(vh)
    complement = b[..., -3:, -3:] - b[..., -3:, :-3] @ solve(b[..., :-3, :-3], b[..., :-3, -3:])
    return det(u @ vh) * _apply(op.det, (1, 1), b[..., :-3, :-3])[..., 0, 0] * _expanded_det(complement)


@composition
def slogdet(a: Any) -> Any:
    x = matrices(a, square=True)
    both = _apply(op.slogdet, (2, 1), x)
    sign = both[..., 0, 0] if x.size else xp.ones(x.shape[:-2], x.dtype)
    return SlogdetResult(sign if x.dtype.kind == "c" else constant(sign), both[..., 1, 0].real)


# Factorisations


@composition
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    x = matrices(a, square=True)
    return adjoint(cholesky(adjoint(x))) if upper else _apply(op.cholesky, x.shape[-2:], x)


@composition
def qr(a: Any, mode: str = "reduced") -> Any:
    one_of("mode", mode, "reduced", "complete", "r")
    x = matrices(a)
    rows, k = x.shape[-2], min(x.shape[-2:])
    both = _apply(op.qr, (rows + k, k), x[..., :k])
    q, r = both[..., :rows, :], both[..., rows:, :]
    if _is_wide(x):
        r = xp.concatenate([r, adjoint(q) @ x[..., k:]], -1)
    if mode == "complete" and rows > k:
        q, r = _completed(q, _reflected(q)), xp.pad(r, {-2: (0, rows - k)})
    return r if mode == "r" else QRResult(q, r)


def _reflected(q: Any) -> Any:
    """The further columns of the product of Householder's reflections that starts with these."""
    rows, k = q.shape[-2:]
    identity = xp.eye(rows, dtype=q.dtype)
    moved = q - identity[:, :k]
    # A column that was in place already has no reflection, and makes this singular.
    kernel = pinv(moved[..., :k, :], float(np.finfo(q.dtype).eps) ** 0.5)
    return identity[:, k:] + moved @ adjoint(moved[..., k:, :] @ kernel)


def _completed(q: Any, rest: Any) -> Any:
    """The unitary matrix of these two blocks. `rest` follows a change of `q` by the least that it must."""
    rest = rest - q @ (adjoint(q) @ rest)
    return xp.concatenate(
        [q, adjoint(solve_triangular(cholesky(adjoint(rest) @ rest), adjoint(rest), lower=True))], -1
    )


def _from_triangle(x: Any, side: str) -> Any:
    one_of("UPLO", side.upper(), "L", "U")
    return Tracer(op.hermitian(read(x if side.upper() == "L" else adjoint(x))))


def _phases(vectors: Any, row: int | None = None) -> Any:
    """A complex vector's phase is free. LAPACK makes one element real, and the derivative must keep it so.

    That element is in `row`. Without one, or where it is next to zero and fixes nothing, it is the largest.
    """
    if vectors.dtype.kind != "c" or not vectors.size:
        return 1
    largest = xp.sign(xp.take_along_axis(vectors, xp.argmax(abs(vectors), -2, keepdims=True), -2))
    if row is None:
        return largest.conj() * xp.where(largest.real < 0, -1, xp.ones_like(largest))
    chosen = vectors[..., row, None, :]
    own = xp.sign(xp.where(chosen.real < 0, -chosen, chosen))
    fixes = abs(chosen) > float(np.finfo(vectors.dtype).eps) ** 0.5
    return xp.where(fixes, own, largest * constant(largest).conj()).conj()


@composition
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    x = _from_triangle(matrices(a, square=True), UPLO)
    return _apply(op.eigvalsh, (1, x.shape[-1]), x, dtype=np.finfo(x.dtype).dtype)[..., 0, :]


@composition
def eigh(a: Any, UPLO: str = "L") -> Any:
    x = _from_triangle(matrices(a, square=True), UPLO)
    word, row = (op.eigh, 0) if UPLO.upper() == "L" else (op.eigh_upper, -1)
    values, vectors = _factors(word, x, x.shape[-1])
    return EigResult(values, vectors * _phases(vectors, row))


@composition
def eigvals(a: Any) -> Any:
    """Always complex, since no dtype depends on data."""
    x = matrices(a, square=True)
    return _apply(op.eigvals, (1, x.shape[-1]), x, dtype=np.result_type(x, np.complex64))[..., 0, :]


@composition
def eig(a: Any) -> Any:
    """Always complex, since no dtype depends on data."""
    x = matrices(a, square=True)
    values, vectors = _factors(op.eig, x, x.shape[-1], np.result_type(x, np.complex64))
    return EigResult(values, vectors * _phases(vectors))


@composition
def svdvals(x: Any, /) -> Any:
    x = matrices(x)
    x = adjoint(x) if _is_wide(x) else x
    return _apply(op.svdvals, (1, x.shape[-1]), x, dtype=np.finfo(x.dtype).dtype)[..., 0, :]


@composition
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    x = matrices(a, square=hermitian)
    if not compute_uv:
        return svdvals(_from_triangle(x, "L") if hermitian else x)
    if hermitian:
        return _hermitian_svd(x)
    if _is_wide(x):
        v, s, u = _singular(adjoint(x), full_matrices, of_adjoint=True)
    else:
        u, s, v = _singular(x, full_matrices, of_adjoint=False)
    return SVDResult(u, s, adjoint(v))


def _singular(x: Any, full: bool, of_adjoint: bool) -> tuple[Any, Any, Any]:
    """U, S and V of a matrix that is not wide, with the signs that NumPy finds for it or for its adjoint."""
    rows, k = x.shape[-2:]
    s, both = _factors(op.svd_adjoint if of_adjoint else op.svd, x, rows + k)
    both = both * _phases(both[..., rows:, :], 0)
    u, v = both[..., :rows, :], both[..., rows:, :]
    if not full or rows == k:
        return u, s, v
    if not x.size:
        return xp.broadcast_to(xp.eye(rows, dtype=x.dtype), (*x.shape[:-1], rows)), s, v
    basis = _apply(lambda x: op.svdbasis(x, of_adjoint), (rows, rows), constant(x))
    return _completed(u, basis[..., k:]), s, v


def _hermitian_svd(x: Any) -> SVDResult:
    values, vectors = eigh(x)
    order = xp.argsort(abs(values))[..., ::-1]
    values, u = xp.take_along_axis(values, order, -1), xp.take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), adjoint(xp.where(xp.signbit(values)[..., None, :], -u, u)))
