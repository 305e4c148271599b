"""Our twins of NumPy's functions, found by what a function is and not by how it is spelled."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from devicerules import numpy as xp
from devicerules.core.context import context
from devicerules.core.tracer import Tracer, borrow, read
from devicerules.frontend.calls.relays import making, relayed
from devicerules.frontend.control.subscripts import updated
from devicerules.transforms.mapping import vmap
from devicerules_gpu.errors import TracerError

Function = Callable[..., Any]

_MAKING = "zeros ones empty full eye identity tri zeros_like ones_like empty_like full_like".split()
_WRITING = frozenset("put copyto putmask place fill_diagonal put_along_axis".split())
_SERIES = {"polynomial": "polyval", "chebyshev": "chebval", "legendre": "legval"}
_WRITING_METHODS = frozenset("fill sort partition put resize setfield".split())


def _ndarray(shape: Any, dtype: Any = float, order: Any = None) -> Any:
    return xp.empty(shape, dtype, order or "C")


def _casting(kind: type) -> Function:
    return lambda x: Tracer(read(xp.asarray(x, kind)))


def _writing(function: Function) -> Function:
    return lambda target, *arguments, **options: function(updated(target), *arguments, **options)


@cache
def stand_ins() -> dict[int, Function]:
    """By the ids of NumPy's functions."""
    found: dict[int, Function] = {}
    for theirs, ours in ((np, xp), (np.linalg, xp.linalg), (np.fft, xp.fft)):
        for name in ours.__all__:
            function, twin = getattr(theirs, name, None), getattr(ours, name)
            if callable(function) and twin is not function and not isinstance(function, type):
                relay = (making if name in _MAKING else relayed)(function, twin)
                found[id(function)] = _writing(relay) if name in _WRITING else relay
    found |= {
        id(x): relayed(x, _casting(x))
        for x in set(np.sctypeDict.values())
        if issubclass(x, (np.number, np.bool_))
    }
    for kind, name in _SERIES.items():
        function = getattr(getattr(np.polynomial, kind), name)
        found[id(function)] = relayed(function, _series(kind))
    found[id(np.ndarray)], found[id(np.fromiter)] = _array_or_view, _from_items
    return found


def _series(kind: str) -> Function:
    """The sum of a series of polynomials, of which each is `(a * x * last - b * the one before) / c`."""
    recurrences: dict[str, Function] = {
        "polynomial": lambda k: (1, 0, 1),
        "chebyshev": lambda k: (2 if k else 1, 1, 1),
        "legendre": lambda k: (2 * k + 1, k, k + 1),
    }

    def value(x: Any, c: Any, tensor: bool = True) -> Any:
        x, coefficients = xp.asarray(x), xp.atleast_1d(xp.asarray(c)) * 1.0
        before, last, total = 0, xp.ones_like(x), 0
        for k, coefficient in enumerate(coefficients):
            total = total + xp.reshape(coefficient, coefficient.shape + (1,) * (x.ndim * tensor)) * last
            grown, lost, divisor = recurrences[kind](k)
            before, last = last, (grown * x * last - lost * before) / divisor
        return total

    return value


def _from_items(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(itertools.islice(iter, None if count < 0 else count))
    return relayed(np.fromiter, lambda items, dtype, count: xp.array(items, dtype))(items, dtype, count)


def vectorized(function: np.vectorize, scalar: Function) -> Function:
    """`scalar` stands in for the function that it wraps."""

    def call(*arguments: Any) -> Any:
        if function.excluded or function.signature:
            return function(*arguments)
        arrays = xp.broadcast_arrays(*map(xp.asarray, arguments))
        columns, mixed = [xp.ravel(x) for x in arrays], context.program.mixed_kinds
        if context.graph is not None or context.mapping or arrays[0].device != "cpu":
            found = vmap(scalar)(*columns)
        else:
            rows = [scalar(*row) for row in zip(*columns)]
            found = tuple(map(_column, zip(*rows))) if type(rows[0]) is tuple else _column(rows)
        if context.program.mixed_kinds != mixed and not function.otypes:
            raise TracerError(
                "np.vectorize takes its dtype from the first result, which is an integer for some data only.",
                "Pass otypes=[float].",
            )
        parts = found if type(found) is tuple else (found,)
        dtypes = function.otypes or [x.dtype for x in parts]
        results = tuple([xp.reshape(xp.astype(x, dtype), arrays[0].shape) for x, dtype in zip(parts, dtypes)])
        return results if type(found) is tuple else results[0]

    def _column(items: Any) -> Any:
        return xp.array(list(items), None if function.otypes else xp.asarray(items[0]).dtype)

    return call


def _array_or_view(shape: Any, dtype: Any = float, *rest: Any, **options: Any) -> Any:
    if rest or options.keys() - {"order"}:
        return np.ndarray(shape, dtype, *rest, **options)
    return making(np.ndarray, _ndarray)(shape, dtype, **options)


def of_method(method: Any) -> Function | None:
    """For a method of a plain array or of a ufunc."""
    owner, name = method.__self__, method.__name__
    if type(owner) is np.ndarray or isinstance(owner, np.generic):
        if name in _WRITING_METHODS:
            updated(owner)
        is_numeric = owner.dtype.kind in "biufc"
        return relayed(
            method, (lambda *a, **k: getattr(borrow(owner), name)(*a, **k)) if is_numeric else None
        )
    if type(owner) is np.ufunc:
        twin = getattr(getattr(xp, owner.__name__, None), name, None) if id(owner) in stand_ins() else None
        return _writing(relayed(method, twin)) if name == "at" else relayed(method, twin)
    return None
