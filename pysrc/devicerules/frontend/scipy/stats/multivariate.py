"""The log densities of vectors and matrices, with SciPy's arguments and its ways with their shapes."""

from collections.abc import Callable
from math import inf, log, nan, pi
from typing import Any

import numpy as np

from devicerules.core.tracer import read
from devicerules.numpy._composing import constant, floating, require, xp
from devicerules.numpy._operands import unsupported
from devicerules.special import gammaln, multigammaln, xlogy
from devicerules.special._gamma import log_rising
from devicerules.transforms.control.checks import raise_if
from devicerules_gpu.errors import LinAlgError


def _doubles(x: Any) -> Any:
    return floating(x).astype(np.float64)


def _root(spread: Any, count: int | None = None) -> Any:
    """The Cholesky factor of a matrix that may be given as a number or as its diagonal."""
    x = _doubles(spread)
    x = x * xp.eye(count or x.size) if x.ndim < 2 else x
    require(
        x.ndim == 2 and count in (None, len(x)),
        f"a matrix of shape {x.shape} does not fit {count} variables.",
    )
    return xp.linalg.cholesky(x)


def _half_log_det(root: Any) -> Any:
    return xp.sum(xp.log(xp.linalg.diagonal(root)), -1)


def _divided(root: Any, x: Any) -> Any:
    return xp.linalg.solve_triangular(root, x, lower=True)


def _distances(x: Any, centre: Any, spread: Any, allow_singular: bool) -> tuple[Any, Any]:
    """Mahalanobis's, squared, and the factor of the matrix."""
    root = _root(1 if spread is None else spread, None if centre is None else xp.size(centre))
    if allow_singular:
        sizes = xp.linalg.svdvals(constant(root)) ** 2
        error = LinAlgError(
            "The matrix is so near to singular that SciPy would take it to be.", "Add to its diagonal."
        )
        raise_if(read(sizes[-1] <= 1e6 * float(np.finfo(root.dtype).eps) * sizes[0]), error)
    x = _doubles(x)
    x = x[..., None] if len(root) == 1 and x.ndim < 2 else x
    gaps = x - (xp.zeros(len(root)) if centre is None else _doubles(centre).ravel())
    return xp.sum(_divided(root, gaps[..., None]) ** 2, (-2, -1)).squeeze()[()], root


def multivariate_normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    """The matrix must be positive definite."""
    unsupported("multivariate_normal", cov=hasattr(cov, "whiten"))
    squares, root = _distances(x, mean, cov, allow_singular)
    return -(squares + len(root) * log(2 * pi)) / 2 - _half_log_det(root)


def multivariate_t(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False) -> Any:
    (squares, root), n = (
        _distances(x, loc, shape, allow_singular),
        xp.minimum(_doubles(1 if df is None else df), 1e17),
    )
    scale = log_rising(n / 2, xp.full_like(n, len(root) / 2)) - len(root) / 2 * xp.log(n * pi)
    return scale - _half_log_det(root) - (n + len(root)) / 2 * xp.log1p(squares / n)


def matrix_normal(X: Any, mean: Any = None, rowcov: Any = 1, colcov: Any = 1) -> Any:
    gaps = _doubles(X) - (0 if mean is None else _doubles(mean))
    rows, columns = _root(rowcov, gaps.shape[-2]), _root(colcov, gaps.shape[-1])
    squares = xp.sum(_divided(columns, _divided(rows, gaps).mT) ** 2, (-2, -1)).squeeze()[()]
    scale = len(columns) * _half_log_det(rows) + len(rows) * _half_log_det(columns)
    return -(squares + len(rows) * len(columns) * log(2 * pi)) / 2 - scale


def dirichlet(x: Any, alpha: Any) -> Any:
    x, a = _doubles(x), _doubles(alpha)
    require(
        a.ndim == 1 and x.ndim and len(a) - len(x) in (0, 1), f"shapes {x.shape} and {a.shape} do not fit."
    )
    x = x if len(x) == len(a) else xp.concatenate([x, 1 - xp.sum(x, 0, keepdims=True)])
    found = xp.sum(xlogy(a - 1, x.T), -1).T + gammaln(xp.sum(a)) - xp.sum(gammaln(a))
    return xp.where(xp.all(a > 0) & (abs(xp.sum(x, 0) - 1) < 1e-5), found, nan).squeeze()[()]


def multinomial(x: Any, n: Any, p: Any) -> Any:
    x, n, p = _doubles(x), _doubles(n), _doubles(p)
    rest = 1 - xp.sum(constant(p), -1, keepdims=True)
    is_last = xp.arange(p.shape[-1]) == p.shape[-1] - 1
    is_off = abs(rest) > 10 * float(np.finfo(p.dtype).eps)
    # SciPy mends the last chance if they do not add up. A change of one chance alone always comes to that.
    p = xp.where(is_last, 1 - xp.sum(p[..., :-1], -1, keepdims=True) - xp.where(is_off, 0, rest), p)
    found = gammaln(n + 1) + xp.sum(xlogy(x, p) - gammaln(x + 1), -1)
    is_possible = xp.all((x >= 0) & (x == xp.floor(x)), -1) & (xp.sum(x, -1) == n)
    return xp.where(xp.all((p >= 0) & (p <= 1), -1) & (n >= 0), xp.where(is_possible, found, -inf), nan)[()]


def dirichlet_multinomial(x: Any, alpha: Any, n: Any) -> Any:
    x, a, n = _doubles(x), _doubles(alpha), _doubles(n)
    found = gammaln(n + 1) - log_rising(xp.sum(a, -1), n) + xp.sum(log_rising(a, x) - gammaln(x + 1), -1)
    return xp.where(xp.all(a > 0, -1), xp.where(xp.sum(x, -1) == n, found, -inf), nan)[()]


def _wishart(x: Any, df: Any, scale: Any, is_inverse: bool) -> Any:
    x, n, root = _doubles(x), _doubles(df), _root(scale)
    if x.ndim < 2:
        x = x.reshape(1, 1, -1) if len(root) == 1 else x * xp.eye(len(root))
    own = xp.linalg.cholesky(xp.moveaxis(x, -1, 0) if x.ndim == 3 else x)
    over, under = (root, own) if is_inverse else (own, root)
    found = (
        n * (_half_log_det(over) - _half_log_det(under)) - xp.sum(_divided(under, over) ** 2, (-2, -1)) / 2
    )
    found = found - (len(root) + 1) * _half_log_det(own) - n * len(root) * log(2) / 2
    return (found - multigammaln(n / 2, len(root))).squeeze()[()]


def wishart(x: Any, df: Any, scale: Any) -> Any:
    return _wishart(x, df, scale, is_inverse=False)


def invwishart(x: Any, df: Any, scale: Any) -> Any:
    return _wishart(x, df, scale, is_inverse=True)


DENSITIES: dict[Callable[..., Any], str] = {
    multivariate_normal: "mean cov allow_singular",
    multivariate_t: "loc shape df",
    matrix_normal: "mean rowcov colcov",
    dirichlet: "alpha",
    multinomial: "n p",
    dirichlet_multinomial: "alpha n",
    wishart: "df scale",
    invwishart: "df scale",
}
"""With the attributes in which SciPy's frozen ones keep their parameters."""
