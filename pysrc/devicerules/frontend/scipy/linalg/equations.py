"""Matrices that solve an equation: roots, and the equations of Sylvester and Lyapunov."""

from itertools import count
from math import nan
from typing import Any

import numpy as np

from devicerules.core.graph import has_order
from devicerules.core.tracer import read
from devicerules.numpy._composing import common, composition, constant, floating, require, xp
from devicerules.numpy._matrices import adjoint, matrices
from devicerules.transforms.control.checks import raise_if
from devicerules.transforms.control.loops import fori_loop
from devicerules_gpu.errors import LinAlgError

expm = xp.linalg.expm

_ROOT_STEPS = 14
_MOST_UNKNOWNS = 1024  # of a system that is written out


def _verified(solution: Any, residual: Any, size: Any, error: LinAlgError) -> Any:
    """A failure raises on the CPU, and gives NaN on devices that do not wait to check."""
    bound = float(np.finfo(solution.dtype).eps) ** 0.7 * size
    has_failed = ~(xp.linalg.matrix_norm(constant(residual), keepdims=True) <= constant(bound))
    if solution.device == "cpu":
        raise_if(read(has_failed), error)
    return solution * xp.where(has_failed, nan, xp.ones_like(solution))


@composition
def sqrtm(A: Any) -> Any:
    """By the iteration of Denman and Beavers, scaled by determinants."""
    x = matrices(A, square=True)

    def step(k: Any, pair: Any) -> Any:
        logarithm = sum(xp.linalg.slogdet(constant(each))[1] for each in pair)
        root, inverse = (each * xp.exp(logarithm / (-2 * x.shape[-1]))[..., None, None] for each in pair)
        return (root + xp.linalg.inv(inverse)) / 2, (inverse + xp.linalg.inv(root)) / 2

    root, _ = fori_loop(0, _ROOT_STEPS, step, (x, xp.eye(x.shape[-1], dtype=x.dtype) + xp.zeros_like(x)))
    error = LinAlgError(
        "sqrtm: the matrix has an eigenvalue that is zero or negative, or nearly so.",
        "Add a small multiple of the identity.",
    )
    return _verified(root, root @ root - x, xp.linalg.matrix_norm(root, keepdims=True) ** 2, error)


@composition
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = common(*map(floating, (a, b, q)))
    fits = q.ndim == 2 and a.shape == q.shape[:1] * 2 and b.shape == q.shape[1:] * 2
    require(fits, f"shapes {a.shape}, {b.shape} and {q.shape} do not fit.")
    if q.size <= _MOST_UNKNOWNS:
        left, right = xp.eye(len(a), dtype=a.dtype), xp.eye(len(b), dtype=a.dtype)
        return xp.linalg.solve(xp.kron(a, right) + xp.kron(left, b.T), q.ravel()).reshape(q.shape)
    (alphas, v), (betas, w) = xp.linalg.eig(constant(a)), xp.linalg.eig(constant(b))
    x, from_v, from_w = xp.zeros_like(q), xp.linalg.inv(v), xp.linalg.inv(w)
    for order in count(-2):  # each correction wins digits, and makes one more derivative right
        if order > 0 and not any(has_order(read(each), order) for each in (a, b, q)):
            break
        change = v @ (from_v @ (q - a @ x - x @ b) @ w / (alphas[:, None] + betas)) @ from_w
        x = x + (change if q.dtype.kind == "c" else change.real)
    size = (xp.linalg.norm(a) + xp.linalg.norm(b)) * xp.linalg.norm(x)
    error = LinAlgError("solve_sylvester: a matrix this large must have independent eigenvectors.")
    return _verified(x, q - a @ x - x @ b, size, error)


@composition
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    x = xp.atleast_2d(floating(a))
    return solve_sylvester(x, adjoint(x), xp.atleast_2d(q))


@composition
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    a, q = (matrices(x, square=True) for x in common(*map(floating, (a, q))))
    if q.size <= _MOST_UNKNOWNS:
        return xp.linalg.solve(xp.eye(q.size, dtype=a.dtype) - xp.kron(a, a.conj()), q.ravel()).reshape(
            q.shape
        )
    inverse = xp.linalg.inv(a + (identity := xp.eye(len(a), dtype=a.dtype)))
    return solve_continuous_lyapunov(inverse @ (a - identity), -2 * inverse @ q @ adjoint(inverse))
