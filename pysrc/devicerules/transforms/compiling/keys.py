"""When two constants may share a plan. Equality is not enough: 1 == 1.0 == True, and 0.0 == -0.0."""

from collections.abc import Hashable
from decimal import Decimal
from fractions import Fraction
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from devicerules_gpu.devices import device_of_type

_EXACT = frozenset({bool, int, str, bytes, type(None), type(...), range})
_NUMBERS = (float, complex, Decimal, Fraction, np.generic)


def is_plain_value(x: Any) -> bool:
    """Whether it can never change, and holds nothing that can."""
    kind = type(x)
    if kind in (tuple, frozenset):
        return all(map(is_plain_value, x))
    if kind is slice:
        return is_plain_value((x.start, x.stop, x.step))
    return kind in _EXACT or (issubclass(kind, (*_NUMBERS, np.dtype)) and kind is not np.void)


def same(x: Any, y: Any) -> bool:
    return x is y or (type(x) is type(y) and is_plain_value(x) and key_of(x) == key_of(y))


class _Identity:
    """It keeps its object alive, so that no other gets the same id."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value


def _is_hashable(x: Any) -> bool:
    try:
        hash(x)
    except TypeError:
        return False
    return True


def key_of(x: Any) -> Hashable:
    """What stands for a constant in a plan's key. What may change inside it is left to the plan's guard."""
    kind: Any = type(x)
    if kind in _EXACT and kind is not range:
        return kind, x
    if issubclass(kind, np.generic):
        return x.dtype, x.tobytes()
    if issubclass(kind, (*_NUMBERS, range)):
        return kind, repr(x)
    if issubclass(kind, (tuple, frozenset)):
        return kind, *map(key_of, x)
    if kind is slice:
        return kind, key_of((x.start, x.stop, x.step))
    if kind is np.ndarray and not x.dtype.hasobject:  # of text or times
        return x.dtype, x.shape, x.tobytes()
    if kind in (MethodType, BuiltinMethodType):  # each look-up makes a new one
        return x, _Identity(x.__self__)
    if kind.__eq__ is object.__eq__ or device_of_type(kind) or not _is_hashable(x):
        return _Identity(x)
    return kind, x, *map(key_of, getattr(x, "__dict__", {}).items())
