"""Arrays that may be one and the same, as `y` and `x` are after `if c: y = x` on traced data.

Each holds its own value. After a write to one, the others can no longer be read.
"""

import itertools
from collections.abc import Callable
from math import inf
from typing import Any, NoReturn

from devicerules.core.bodies import UnrollError
from devicerules.core.primitive import Traced, spec_of
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import Line

next_time = itertools.count(1).__next__


class UndecidedError(UnrollError):
    """Only the data can tell which arrays a write reaches."""


def _undecided(line: Line) -> UnrollError:
    return UndecidedError(
        f"An array is written to that may be another one too, as only the data can tell, since {line}.",
        "Assign a copy() there, or assign to the elements, as in y[...] = x.",
    )


class Spoiled(Traced):
    """What stands for the contents of such an array. It is its own level, which refuses everything."""

    __slots__ = ("_line",)
    depth, open = inf, True

    def __init__(self, like: Spec, line: Line) -> None:
        self.level, self.like, self._line = self, like, line

    def apply(self, *call: Any) -> NoReturn:
        raise _undecided(self._line)


class Rivals:
    """Those of one array, by their stores. None among them stands for one that no write may pass by."""

    def __init__(self, line: Line) -> None:
        self.line, self.arrays = line, dict[Any, Any]()

    def spoil(self) -> None:
        if None in self.arrays:
            raise _undecided(self.line)
        spoil(self.arrays, self.line)


def spoil(arrays: dict[Any, Any], line: Line) -> Callable[[], None]:
    """Returns a function that makes them as they were."""
    before = [(store, store.value, store.version) for store in arrays]
    for store, array in arrays.items():
        store.value, store.version = Spoiled(spec_of(store.value), line), next_time()
        store.private, array._value = False, None

    def undo() -> None:
        for store, value, version in before:
            store.value, store.version, arrays[store]._value = value, version, None

    return undo
