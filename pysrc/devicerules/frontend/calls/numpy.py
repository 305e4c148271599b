"""Our twins of NumPy's functions, found by what a function is and not by how it is spelled."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from devicerules import numpy as xp
from devicerules.core.tracer import Tracer, borrow, read
from devicerules.frontend.calls.relays import making, relayed
from devicerules.frontend.control.subscripts import updated

Function = Callable[..., Any]

_MAKING = "zeros ones empty full eye identity tri zeros_like ones_like empty_like full_like".split()
_WRITING = frozenset("put copyto putmask place fill_diagonal put_along_axis".split())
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
    found[id(np.ndarray)] = _array_or_view
    return found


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
