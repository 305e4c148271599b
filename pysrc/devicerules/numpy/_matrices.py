"""Linear systems, determinants and factorisations, on batches of matrices."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from devicerules.numpy._composing import common, composition, constant, floating, one_of, require, traced, xp
from devicerules.primitive import NUMBERS, Formula
from devicerules.tracer import Tracer, read
from devicerules.vocabulary import op
from devicerules_gpu import shapes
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
    if x.dtype == np.float16:
        raise ArgumentTypeError("float16 matrices are not supported.", "Cast with astype(xp.float32).")
    return x


def _apply(word: Formula, shape: tuple[int, int], *operands: Any, dtype: Any = None) -> Any:
    """A primitive whose results are matrices of this shape. No library sees an empty one."""
    if all(x.size for x in operands):
        return Tracer(word(*map(read, operands)))
    return xp.zeros((*operands[0].shape[:-2], *shape), dtype or operands[0].dtype)


def _adjoint(x: Any) -> Any:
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
        x, lower = x.mT if trans in (1, "T") else _adjoint(x), not lower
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
        return _adjoint(pinv(_adjoint(x), rcond))
    if isinstance(rcond, NUMBERS) and abs(rcond) <= epsilon**0.5:
        return _apply(lambda x: op.pinv(x, rcond, (len(x.shape) - 1,)), x.shape[:-3:-1], x)
    # The rule takes what is cut off to be zero, which here it may not be.
    u, s, vh = svd(x, full_matrices=False)
    kept = s > traced(rcond)[..., None] * s[..., :1]
    return _adjoint(u * xp.where(kept, 1 / xp.where(kept, s, 1), 0)[..., None, :] @ vh)


@composition
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    """A tall matrix has residuals whatever its rank, since no shape depends on data."""
    x, y = common(floating(a), floating(b))
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise LinAlgError(f"needs a matrix and as many rows of targets, not {x.shape} and {y.shape}.")
    epsilon, s = float(np.finfo(x.dtype).eps), svdvals(x)
    rcond = epsilon * max(x.shape) if rcond is None else epsilon if rcond < 0 else rcond
    solution = pinv(x, rcond) @ y
    errors = abs(y - x @ solution).reshape(len(y), prod(y.shape[1:]))
    residuals = xp.sum(errors * errors, 0)[: None if len(x) > x.shape[1] else 0]
    return solution, residuals, xp.sum(s > rcond * s[:1], dtype=np.int32), s


# Determinants


@composition
def det(a: Any) -> Any:
    x = matrices(a, square=True)
    if x.shape[-1] == 3:  # written out, small ones fuse, and all their derivatives are exact
        return xp.sum(x[..., 0, :] * xp.cross(x[..., 1, :], x[..., 2, :]), -1)
    if x.shape[-1] == 2:
        return x[..., 0, 0] * x[..., 1, 1] - x[..., 0, 1] * x[..., 1, 0]
    return xp.prod(x, (-2, -1)) if x.shape[-1] < 2 else _apply(op.det, (1, 1), x)[..., 0, 0]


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
    return _adjoint(cholesky(_adjoint(x))) if upper else _apply(op.cholesky, x.shape[-2:], x)


@composition
def qr(a: Any, mode: str = "reduced") -> Any:
    one_of("mode", mode, "reduced", "complete", "r")
    x = matrices(a)
    rows, k = x.shape[-2], min(x.shape[-2:])
    both = _apply(op.qr, (rows + k, k), x[..., :k])
    q, r = both[..., :rows, :], both[..., rows:, :]
    if _is_wide(x):
        r = xp.concatenate([r, _adjoint(q) @ x[..., k:]], -1)
    if mode == "complete" and rows > k:
        q, r = _completed(q), xp.pad(r, {-2: (0, rows - k)})
    return r if mode == "r" else QRResult(q, r)


def _completed(q: Any) -> Any:
    """A unitary matrix that starts with these columns.

    The others are any basis of what is left. Their derivative is the least change that keeps them one.
    """
    rows, k = q.shape[-2:]
    if not q.size:
        return xp.broadcast_to(xp.eye(rows, dtype=q.dtype), (*q.shape[:-1], rows))
    fixed = xp.pad(constant(q), {-1: (0, rows - k)})
    basis = svd(fixed).U if q.dtype.kind == "c" else qr(fixed).Q
    rest = basis[..., k:] - q @ (_adjoint(q) @ basis[..., k:])
    return xp.concatenate(
        [q, _adjoint(solve_triangular(cholesky(_adjoint(rest) @ rest), _adjoint(rest), lower=True))], -1
    )


def _from_triangle(x: Any, side: str) -> Any:
    one_of("UPLO", side.upper(), "L", "U")
    return Tracer(op.hermitian(read(x if side.upper() == "L" else _adjoint(x))))


def _phases(vectors: Any) -> Any:
    """A complex vector's phase is free. Fixing its largest element as positive gives it a derivative."""
    if vectors.dtype.kind != "c" or not vectors.size:
        return 1
    return xp.sign(xp.take_along_axis(vectors, xp.argmax(abs(vectors), -2, keepdims=True), -2)).conj()


@composition
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    x = _from_triangle(matrices(a, square=True), UPLO)
    return _apply(op.eigvalsh, (1, x.shape[-1]), x, dtype=np.finfo(x.dtype).dtype)[..., 0, :]


@composition
def eigh(a: Any, UPLO: str = "L") -> Any:
    x = _from_triangle(matrices(a, square=True), UPLO)
    vectors = _apply(op.eigvecsh, x.shape[-2:], x)
    return EigResult(eigvalsh(a, UPLO), vectors * _phases(vectors))


@composition
def eigvals(a: Any) -> Any:
    """Always complex, since no dtype depends on data."""
    x = matrices(a, square=True)
    return _apply(op.eigvals, (1, x.shape[-1]), x, dtype=np.result_type(x, np.complex64))[..., 0, :]


@composition
def eig(a: Any) -> Any:
    """Always complex, since no dtype depends on data."""
    x = matrices(a, square=True)
    vectors = _apply(op.eigvecs, x.shape[-2:], x, dtype=np.result_type(x, np.complex64))
    return EigResult(eigvals(x), vectors * _phases(vectors))


@composition
def svdvals(x: Any, /) -> Any:
    x = matrices(x)
    x = _adjoint(x) if _is_wide(x) else x
    return _apply(op.svdvals, (1, x.shape[-1]), x, dtype=np.finfo(x.dtype).dtype)[..., 0, :]


@composition
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    x = matrices(a, square=hermitian)
    x = _from_triangle(x, "L") if hermitian else x
    if not compute_uv:
        return svdvals(x)
    if _is_wide(x):
        v, s, uh = svd(_adjoint(x), full_matrices)
        return SVDResult(_adjoint(uh), s, _adjoint(v))
    rows, k = x.shape[-2:]
    both = _apply(op.svdvecs, (rows + k, k), x)
    both = both * _phases(both[..., rows:, :])
    u = both[..., :rows, :]
    return SVDResult(
        _completed(u) if full_matrices and rows > k else u, svdvals(x), _adjoint(both[..., rows:, :])
    )
