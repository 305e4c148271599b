"""Lengths that depend on a loop's counter."""

from collections.abc import Hashable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from devicerules.core.bodies import UnrollError
from devicerules.numpy._composing import xp
from devicerules_gpu.errors import ArgumentError


class Varying(NamedTuple):
    key: Hashable
    """Two lengths with the same one are equal."""
    value: Any
    """A traced Python integer."""
    least: int
    most: int


Length = int | Varying


def most(n: Length) -> int:
    return n if isinstance(n, int) else n.most


def common(name: str, a: Length, b: Length) -> Length:
    if isinstance(a, int) and isinstance(b, int):
        if a != b:
            raise ArgumentError(f"{name}: the lengths {a} and {b} do not match.")
    elif isinstance(a, int) or isinstance(b, int) or a.key != b.key:
        raise UnrollError(
            f"{name}: the lengths of two slices cannot be seen to be equal in every turn.",
            "Write their bounds as sums of the same counters, and keep them within the arrays.",
        )
    return min(a, b, key=most)


def broadcast(name: str, *shapes: Sequence[Length]) -> list[Length]:
    found: list[Length] = []
    for axis in zip_longest(*map(reversed, shapes), fillvalue=1):
        long = [n for n in axis if type(n) is Varying or n != 1] or [1]
        found.insert(0, min([common(name, long[0], n) for n in long], key=most))
    return found


def along(axis: int, rank: int, count: int) -> Any:
    """0, 1, 2, ... on one of so many axes."""
    return xp.reshape(xp.arange(count), (count, *(1,) * (rank - axis - 1)))


def mask(lengths: Sequence[Length]) -> Any:
    """Which elements are no padding."""
    within = True
    for axis, n in enumerate(lengths):
        if type(n) is Varying:
            own = along(axis, len(lengths), n.most) < n.value
            within = own if within is True else within & own
    return within
