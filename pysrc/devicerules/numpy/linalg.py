"""`numpy.linalg`, on any device, with SciPy's `expm` and `solve_triangular`."""

from math import inf
from typing import Any

import numpy as np

from devicerules.core.primitive import Value, carries_gradient, detached, spec_of
from devicerules.core.tracer import read, wrap
from devicerules.numpy._composing import composition, require, traced, xp
from devicerules.numpy._matrices import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    lstsq,
    matrices,
    pinv,
    qr,
    slogdet,
    solve,
    solve_triangular,
    svd,
    svdvals,
)
from devicerules.numpy._matrix_functions import expm, matrix_power, multi_dot, tensorinv, tensorsolve
from devicerules.numpy._operands import array_of, axes_of, inexact
from devicerules.numpy._products import matmul, tensordot
from devicerules.numpy._reductions import length, reduced
from devicerules.numpy._vectors import vecdot
from devicerules.numpy._views import matrix_transpose
from devicerules.rules.vocabulary import op, widened
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.sizes.size import is_flexible

LinAlgError = np.linalg.LinAlgError

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """The gradient at zero is 0."""
    value = inexact(array_of("norm", x))
    axes = axes_of("norm", axis, len(value.shape))
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return wrap(reduced("norm", length, value, axis, keepdims))
    if len(axes) == 1 and not isinstance(ord, str):
        return wrap(_vector_norm(op.abs(value), ord, axes, keepdims))
    if len(axes) != 2 or ord not in (1, -1, 2, -2, inf, -inf, "nuc"):
        raise ArgumentError(f"norm: ord={ord!r} does not suit axes {axes} of shape {value.shape}.")
    if ord in (2, -2, "nuc"):
        sizes = read(svdvals(xp.moveaxis(wrap(value), axes, (-2, -1))))
        sizes = op.where(sizes == 0, 0, sizes)
        result = _vector_norm(sizes, 1 if ord == "nuc" else ord * inf, (len(sizes.shape) - 1,), False)
        return xp.expand_dims(wrap(result), axes) if keepdims else wrap(result)
    return wrap(_vector_norm(op.sum(op.abs(value), (axes[abs(ord) == inf],)), ord * inf, axes, keepdims))


def _vector_norm(size: Value, ord: float, axes: tuple[int, ...], keepdims: bool) -> Value:
    if ord == -inf:
        return read(xp.min(wrap(size), axes, keepdims=keepdims))
    if ord == inf and (count := spec_of(size).size):
        largest = reduced("norm", op.max, size, axes, keepdims)
        return op.where(largest < 0, 0, largest) if is_flexible(count) else largest  # of no elements
    if ord in (0, 1, inf):
        return reduced(
            "norm", op.sum, size if ord else op.cast(size != 0, spec_of(size).dtype), axes, keepdims
        )
    plain = _power_sum(detached(size), ord, axes, keepdims)
    if not carries_gradient(size) or not spec_of(size).size:
        return plain
    # That is NumPy's value, which overflows with the powers. A norm is homogeneous, so its derivatives
    # can come from scaled elements.
    size, extreme = widened(size), op.max if ord > 0 else op.min
    scale = reduced("norm", extreme, detached(size), axes, True)
    scale = op.where((scale > 0) & (scale < inf), scale, 1)
    scaled = _power_sum(size / scale, ord, axes, keepdims)
    change = op.where(scaled < inf, scaled - detached(scaled), 0) * op.reshape(scale, scaled.shape)
    return plain + op.cast(change, spec_of(plain).dtype)


def _power_sum(size: Value, ord: float, axes: tuple[int, ...], keepdims: bool) -> Value:
    # A zero adds nothing to the sum, and for a negative order it makes the norm zero.
    powers = op.where(size == 0, 0.0 if ord > 0 else inf, op.power(op.where(size == 0, 1, size), float(ord)))
    total = reduced("norm", op.sum, powers, axes, keepdims)
    return op.where(total == 0, 0, op.power(op.where(total == 0, 1, total), 1 / ord))


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    require(not isinstance(ord, str), f"vector_norm: ord={ord!r} is an order for matrices.")
    if ord in (2, None):
        return norm(x, None, axis, keepdims)
    size = op.abs(inexact(array_of("vector_norm", x)))
    return wrap(_vector_norm(size, ord, axes_of("vector_norm", axis, len(size.shape)), keepdims))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@composition
def cond(x: Any, p: Any = None) -> Any:
    """Except in the 2-norm, it inverts the matrix."""
    x = matrices(x)
    require(x.shape[-1] and x.shape[-2], f"an empty matrix of shape {x.shape} has no condition number.")
    if p not in (None, 2, -2):
        return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    s = svdvals(x)
    largest, smallest = s.max(-1), s.min(-1)
    return xp.where(largest == 0, inf, smallest / largest if p == -2 else largest / smallest)


@composition
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    require(tol is None or rtol is None, "pass tol or rtol, not both.")
    if xp.ndim(A) < 2:
        return xp.any(traced(A)).astype(int)
    s = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(xp.shape(A)[-2:]) * float(np.finfo(s.dtype).eps) if rtol is None else rtol
        tol = xp.max(s, -1, initial=0) * rtol
    return xp.sum(s > traced(tol)[..., None], -1)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    require(xp.size(x1, axis) == xp.size(x2, axis) == 3, "linalg.cross: needs vectors of 3 elements.")
    return xp.cross(x1, x2, axis=axis)


def outer(x1: Any, x2: Any, /) -> Any:
    require(
        xp.ndim(x1) == xp.ndim(x2) == 1, f"linalg.outer: {xp.shape(x1)} and {xp.shape(x2)} are not vectors."
    )
    return xp.outer(x1, x2)


def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return xp.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return xp.trace(x, offset, -2, -1, dtype)
