"""Lengths that depend on a loop's counter, or on a mask."""

from collections.abc import Hashable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from devicerules.core.bodies import UnrollError
from devicerules.core.bounds import linear
from devicerules.core.graph import Node
from devicerules.core.primitive import NUMBERS, Kind, Value, innermost
from devicerules.core.tracer import Number, Tracer, read
from devicerules.numpy._composing import cut, xp
from devicerules.transforms.control.checks import raise_if
from devicerules_gpu.errors import ArgumentError


class Varying(NamedTuple):
    key: Hashable
    """Two lengths with the same one are equal."""
    value: Any
    """A traced Python integer."""
    least: int
    most: int
    chosen: Any = None
    """For what a mask selects: that mask, flat. Otherwise the elements lie together, with padding around."""
    first: Any = 0
    """Where they begin. A slice that keeps its place in the array needs no gather."""


Length = int | Varying


def most(n: Length) -> int:
    return n if isinstance(n, int) else n.most


def is_chosen(n: Length) -> bool:
    return type(n) is Varying and n.chosen is not None


def count(n: Length) -> Any:
    return n if isinstance(n, int) else n.value


def chosen_by(mask: Any) -> Varying:
    flat = Tracer(read(xp.ravel(mask)))
    return Varying(_identity(read(mask)), Number(read(xp.sum(flat))), 0, flat.size, flat)  # type: ignore[attr-defined]


def _identity(value: Value, depth: int = 4) -> Hashable:
    """The same for masks that are computed alike, as in `x[x > 0] = x[x > 0] ** 2`."""
    if type(node := innermost(value)) is not Node:
        return repr(value) if type(value) in NUMBERS else _Same(node)
    if not depth or node.kind not in (Kind.ELEMENTWISE, Kind.VIEW, Kind.COPY):
        return _Same(node)
    return node.operation, node.statics, *[_identity(x, depth - 1) for x in node.operands]


class _Same:
    def __init__(self, value: Value) -> None:
        self.value = value

    def __eq__(self, other: Any) -> bool:
        return type(other) is _Same and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def is_shifted(n: Length) -> bool:
    return type(n) is Varying and type(n.first) is not int


def shifted(data: Any, axis: int, own: Varying, wanted: Varying) -> Any:
    """The elements along an axis, moved to begin where those of `wanted` do."""
    first, other = (linear(read(n.first) if is_shifted(n) else 0) for n in (own, wanted))
    if (gap := first.plus(other, -1)).terms:
        return xp.take(data, xp.arange(wanted.most) + (own.first - wanted.first), axis, mode="clip")
    missing = max(-gap.number, 0), max(gap.number + wanted.most - own.most, 0)
    data = xp.pad(data, {axis: missing}) if any(missing) else data
    return cut(data, axis, start := max(gap.number, 0), start + wanted.most)


def realigned(data: Any, axis: int, own: Length, wanted: Varying) -> Any:
    """The elements along an axis, moved to the places that a mask selects."""
    if type(own) is Varying and own.key == wanted.key:
        return data
    error = ArgumentError("Two arrays differ in length, and a mask has selected one of them.")
    raise_if(read(wanted.value != count(own)), error)
    places = xp.clip(xp.cumsum(wanted.chosen) + (getattr(own, "first", 0) - 1), 0, most(own) - 1)
    if type(own) is Varying and own.chosen is not None:
        places = xp.argsort(xp.astype(~own.chosen, xp.int32), stable=True)[places]
    return xp.take(data, places, axis)


def _cost(n: Length) -> tuple[bool, int]:
    return not is_shifted(n), most(n)


def common(name: str, a: Length, b: Length) -> Length:
    if isinstance(a, int) and isinstance(b, int):
        if a != b:
            raise ArgumentError(f"{name}: the lengths {a} and {b} do not match.")
    elif is_chosen(a) or is_chosen(b):
        return a if is_chosen(a) else b
    elif isinstance(a, int) or isinstance(b, int) or a.key != b.key:
        raise UnrollError(
            f"{name}: the lengths of two slices cannot be seen to be equal in every turn.",
            "Write their bounds as sums of the same counters, and keep them within the arrays.",
        )
    return min(a, b, key=_cost)


def broadcast(name: str, *shapes: Sequence[Length]) -> list[Length]:
    found: list[Length] = []
    for axis in zip_longest(*map(reversed, shapes), fillvalue=1):
        long = [n for n in axis if type(n) is Varying or n != 1] or [1]
        first = next(filter(is_chosen, long), long[0])
        found.insert(0, min([common(name, first, n) for n in long], key=_cost))
    return found


def along(axis: int, rank: int, count: int) -> Any:
    """0, 1, 2, ... on one of so many axes."""
    return xp.reshape(xp.arange(count), (count, *(1,) * (rank - axis - 1)))


def mask(lengths: Sequence[Length]) -> Any:
    """Which elements are no padding."""
    within = True
    for axis, n in enumerate(lengths):
        if type(n) is Varying:
            positions = along(axis, len(lengths), n.most)
            if n.chosen is not None:
                own = xp.reshape(n.chosen, positions.shape)
            else:
                own = (
                    (positions >= n.first) & (positions < n.first + n.value)
                    if is_shifted(n)
                    else positions < n.value
                )
            within = own if within is True else within & own
    return within
