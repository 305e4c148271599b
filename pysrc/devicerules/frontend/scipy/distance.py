"""`scipy.spatial.distance`. A metric is a formula on a last axis. At a distance of 0 its gradient is 0."""

from collections.abc import Callable
from math import isqrt
from typing import Any

import numpy as np

from devicerules.numpy._composing import composition, floating, require, traced, xp
from devicerules_gpu.errors import NoRuleError

Function = Callable[..., Any]


def _total(terms: Any, w: Any) -> Any:
    return xp.sum(terms if w is None else terms * traced(w), -1)


def _root(square: Any) -> Any:
    return xp.where(square == 0, 0, xp.sqrt(xp.where(square == 0, 1, square)))


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    require(p > 0, f"p must be positive, not {p}.")
    scale = 1 if w is None else traced(w) > 0 if p == np.inf else traced(w) ** (1 / p)
    return xp.linalg.vector_norm((u - v) * scale, axis=-1, ord=p)


def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    return xp.clip(1 - _total(u * v, w) / xp.sqrt(_total(u * u, w) * _total(v * v, w)), 0, 2)


def _correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Any:
    means = [(_total(x, w) / _total(xp.ones_like(x), w))[..., None] * centered for x in (u, v)]
    return _cosine(u - means[0], v - means[1], w)


def _canberra(u: Any, v: Any, w: Any = None) -> Any:
    size = abs(u) + abs(v)
    return _total(abs(u - v) / xp.where(size == 0, 1, size), w)


_METRICS: dict[str, Function] = {
    "euclidean": lambda u, v, w=None: _minkowski(u, v, 2, w),
    "sqeuclidean": lambda u, v, w=None: _total((u - v) ** 2, w),
    "cityblock": lambda u, v, w=None: _total(abs(u - v), w),
    "chebyshev": lambda u, v, w=None: _minkowski(u, v, np.inf, w),
    "minkowski": _minkowski,
    "cosine": _cosine,
    "correlation": _correlation,
    "canberra": _canberra,
    "braycurtis": lambda u, v, w=None: _total(abs(u - v), w) / _total(abs(u + v), w),
    "seuclidean": lambda u, v, V: _root(xp.sum((u - v) ** 2 / traced(V), -1)),
    "mahalanobis": lambda u, v, VI: _root(xp.sum((u - v) @ traced(VI) * (u - v), -1)),
}
__all__ = ["cdist", "pdist", "squareform", *_METRICS]


def _of_vectors(name: str) -> Function:
    def distance(u: Any, v: Any, *arguments: Any, **options: Any) -> Any:
        x, y = floating(u), floating(v)
        require(x.ndim == y.ndim == 1, f"needs vectors, not shapes {x.shape} and {y.shape}.")
        return _METRICS[name](x, y, *arguments, **options)

    distance.__name__ = name
    return composition(distance)


globals().update({name: _of_vectors(name) for name in _METRICS})


def _points(x: Any) -> Any:
    require(xp.ndim(x) == 2, f"needs a matrix with a point in each row, not shape {xp.shape(x)}.")
    return traced(x).astype(np.float64)


def _measured(metric: Any, u: Any, v: Any, points: list[Any], options: dict[str, Any]) -> Any:
    if (name := metric.lower() if isinstance(metric, str) else None) not in _METRICS:
        raise NoRuleError(f"the metric {metric!r} has no rule.", f"Name one of {', '.join(_METRICS)}.")
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = xp.var(xp.concatenate(points), 0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        options["VI"] = xp.linalg.inv(xp.atleast_2d(xp.cov(xp.concatenate(points).T)))
    return _METRICS[name](u, v, **options)


@composition
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    x, y = _points(XA), _points(XB)
    require(x.shape[1] == y.shape[1], f"points of {x.shape[1]} and {y.shape[1]} coordinates do not fit.")
    return _measured(metric, x[:, None], y[None], [x, y], options)


@composition
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    x = _points(X)
    first, second = xp.triu_indices(len(x), 1)
    return _measured(metric, x[first], x[second], [x], options)


@composition
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    x = traced(X)
    require(
        x.ndim == {"tomatrix": 1, "tovector": 2}.get(force.lower(), x.ndim), f"force={force!r} does not fit."
    )
    if x.ndim == 2 and len(x) == x.shape[1]:
        return x[xp.triu_indices(len(x), 1)]
    count = (1 + isqrt(1 + 8 * x.size)) // 2
    require(x.shape == (count * (count - 1) // 2,), f"shape {x.shape} is not that of distances.")
    upper = xp.zeros((count, count), x.dtype)
    upper[xp.triu_indices(count, 1)] = x
    return upper + upper.T
