"""Reads and writes at positions in row-major order."""

import operator
from collections.abc import Iterator
from typing import Any

from devicerules.core.primitive import COMPARISONS
from devicerules.core.tracer import like_of
from devicerules.numpy._composing import one_of, traced, xp
from devicerules.numpy._taking import put_along_axis

__all__ = ["place", "put", "putmask"]


def _repeated(values: Any, positions: Any, like: Any) -> Any:
    """The values at these positions, begun again as often as needed."""
    return xp.take(traced(xp.asarray(values, like=like)), positions, mode="wrap")


def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    one_of("mode", mode, "raise", "wrap", "clip")
    places = xp.take(xp.arange(like_of(a).size, like=a), xp.ravel(xp.asarray(ind, int, like=a)), mode=mode)
    if xp.size(v):
        put_along_axis(a, places, _repeated(v, xp.arange(places.size, like=a), a), None)


def _where(a: Any, mask: Any, values: Any, positions: Any) -> None:
    chosen = xp.reshape(xp.asarray(mask, bool, like=a), a.shape)
    xp.copyto(a, _repeated(values, xp.reshape(positions, a.shape), a), "unsafe", chosen)


def putmask(a: Any, /, mask: Any, values: Any) -> None:
    _where(a, mask, values, xp.arange(like_of(a).size, like=a))


def place(arr: Any, mask: Any, vals: Any) -> None:
    _where(arr, mask, vals, xp.cumsum(xp.asarray(mask, bool, like=arr)) - 1)


class Flat:
    """`x.flat`."""

    def __init__(self, x: Any) -> None:
        self.base = x

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return xp.ravel(self.base)[key].copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        put(self.base, xp.arange(len(self), like=self.base)[key], values)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        return self[:].__array__(*arguments, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return function(*_as_arrays(arguments), **options)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_as_arrays(arguments), **options)


def _as_arrays(arguments: Any) -> Any:
    if type(arguments) in (list, tuple):
        return type(arguments)(map(_as_arrays, arguments))
    return arguments[:] if type(arguments) is Flat else arguments


for _operator in COMPARISONS:
    setattr(
        Flat, f"__{_operator}__", lambda x, y, name=_operator: getattr(operator, name)(*_as_arrays((x, y)))
    )
