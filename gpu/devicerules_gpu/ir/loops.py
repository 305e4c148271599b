"""The one shape of kernel: nested loops, scalar expressions of loads, and sinks that write them.

A broadcast is a load with a stride of zero, and a reduction is a sink with one. A gather or a scatter is
an access whose address has expressions in it.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu.dtypes import HALVES
from devicerules_gpu.errors import Line
from devicerules_gpu.shapes import DType

DTYPES = HALVES | set(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)

_NAMED_ALIKE = """exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt hypot fmod erf
erfc""".split()
_INVERSES = "sin cos tan tan2 sinh cosh tanh".split()
MATH = {name: name for name in _NAMED_ALIKE} | {f"arc{name}": f"a{name}" for name in _INVERSES}
MATH["power"] = "pow"
"""The functions of floats that are no single instruction, with their names in C."""

_ON_INTEGERS = frozenset(
    {"add", "multiply", "bitwise_and", "bitwise_or", "invert", "maximum", "minimum", "subtract"}
)

Origins = frozenset[Line]
"""The user's lines that a step computes. They are known only to a profile."""


class Buffer:
    __slots__ = ("dtype", "size")

    def __init__(self, dtype: DType, size: int) -> None:
        self.dtype, self.size = dtype, size


class Gather(NamedTuple):
    """A term of an address: a checked index times a stride."""

    position: "Expression"
    stride: int
    length: int
    line: Line | None
    """Where the user wrote the index."""


class Access(NamedTuple):
    """The element at offset + sum(stride * counter) + the gathers."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]
    gathers: tuple[Gather, ...] = ()
    guard: "Expression | None" = None
    """Where it is false, a load must not touch memory, and may give anything."""

    @property
    def is_indirect(self) -> bool:
        """Whether it has an index that changes from turn to turn."""
        return bool(self.gathers) and any(gather.position.varies for gather in self.gathers)


class Expression:
    """A scalar. Its name is NumPy's, or: number, load, position (an access's address), cast, select."""

    __slots__ = ("detail", "dtype", "name", "operands", "varies")

    def __init__(self, name: str, dtype: DType, operands: tuple["Expression", ...], detail: Any) -> None:
        self.name, self.dtype, self.operands, self.detail = name, dtype, operands, detail
        self.varies: bool = type(detail) is Access and any(detail.strides)
        """Whether it depends on a counter."""
        for x in operands:
            self.varies |= x.varies


class Expressions:
    """Makes expressions. Equal ones are the same object, so loops that are merged share their work."""

    def __init__(self) -> None:
        self._known: dict[Any, Expression] = {}

    def _make(
        self, name: str, dtype: DType, operands: tuple[Expression, ...], detail: Any, key: Any
    ) -> Expression:
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = Expression(name, dtype, operands, detail)
        return found

    def number(self, value: complex, dtype: DType) -> Expression:
        return self._make("number", dtype, (), value, (repr(value), dtype))

    def load(self, access: Access) -> Expression:
        positions = tuple([gather.position for gather in access.gathers])
        positions += (access.guard,) if access.guard else ()
        return self._make("load", access.buffer.dtype, positions, access, access)

    def position(self, access: Access) -> Expression:
        if type(access.offset) is int and not any(access.strides):
            return self.number(access.offset, INT64)
        return self._make("position", INT64, (), access, access)

    def apply(self, name: str, *operands: Expression) -> Expression:
        if name in _ON_INTEGERS and (known := self._folded(name, operands)):
            return known
        return self._make(name, operands[-1].dtype, operands, None, (name, operands))

    def compare(self, name: str, *operands: Expression) -> Expression:
        return self._folded(name, operands) or self._make(name, BOOL, operands, None, (name, operands))

    def _folded(self, name: str, operands: tuple[Expression, ...]) -> Expression | None:
        """Unrolling makes numbers of positions, and so of masks such as a triangle or a Jacobian's seeds."""
        first, last = operands[0], operands[-1]
        if first.name == last.name == "number" and first.dtype.kind in "bi" and first.dtype == last.dtype:
            with np.errstate(all="ignore"):
                result = getattr(np, name)(*[np.array(x.detail).astype(x.dtype) for x in operands])
            return self.number(result.item(), result.dtype)
        if first.dtype == BOOL and name in ("bitwise_and", "bitwise_or"):
            for known, other in (operands, operands[::-1]):
                if known.name == "number":
                    return other if bool(known.detail) == (name == "bitwise_and") else known
        return None

    def select(self, condition: Expression, x: Expression, y: Expression) -> Expression:
        if condition.name == "number":
            return x if condition.detail else y
        return x if x is y else self.apply("select", condition, x, y)

    def cast(self, x: Expression, dtype: DType) -> Expression:
        if x.name == "number" and x.dtype.kind in "bi" and x.detail in range(128):  # any dtype holds it
            return self.number(dtype.type(x.dtype.type(x.detail)).item(), dtype)
        return x if x.dtype == dtype else self._make("cast", dtype, (x,), None, ("cast", x, dtype))


class Sink(NamedTuple):
    kind: str
    """"set", or how the value joins what is there: "add", "mul", "max" or "min"."""
    access: Access
    value: Expression
    fresh: bool = False
    """The buffer holds nothing yet, and starts from the identity of `kind`."""


class Loop:
    __slots__ = ("expressions", "extents", "forwarded", "origins", "sinks")

    def __init__(self, extents: tuple[int, ...], sinks: list[Sink], origins: Origins = frozenset()) -> None:
        self.extents, self.sinks, self.origins = extents, sinks, origins
        self.forwarded: dict[Expression, Expression] = {}
        """Loads of what this loop itself has just stored, and the values that they stand for."""
        self.expressions: dict[Expression, None] = {}
        """Each after its operands."""
        self.collect(sinks)

    def collect(self, sinks: Iterable[Sink]) -> None:
        for sink in sinks:
            for gather in sink.access.gathers:
                self._collect(gather.position)
            self._collect(sink.value)

    def _collect(self, x: Expression) -> None:
        if x not in self.expressions:
            for operand in x.operands:
                self._collect(operand)
            self.expressions[x] = None

    def prune(self) -> None:
        """Forget the expressions that no sink needs."""
        before, self.expressions = self.expressions, {}
        self.collect(self.sinks)
        while missing := [
            y for x, y in self.forwarded.items() if x in self.expressions and y not in self.expressions
        ]:
            for x in missing:
                self._collect(x)
        self.expressions = {x: None for x in before if x in self.expressions}

    def loads(self) -> list[Expression]:
        return [x for x in self.expressions if x.name == "load" and x not in self.forwarded]

    def accesses(self) -> list[Access]:
        reads = [x.detail for x in self.expressions if type(x.detail) is Access and x not in self.forwarded]
        return reads + [sink.access for sink in self.sinks]

    def coalesced_extents(self) -> list[int]:
        return [extent for extent, _ in coalesce(self.extents, range(len(self.extents)), self.accesses())]


def coalesce(
    extents: Sequence[int] | dict[int, int], order: Iterable[int], accesses: Sequence[Access]
) -> list[tuple[int, int]]:
    """Merge neighbouring loops that every access runs through as one. Gives extents and inner axes."""
    merged: list[tuple[int, int]] = []
    for axis in order:
        extent = extents[axis]
        if merged and all(a.strides[merged[-1][1]] == a.strides[axis] * extent for a in accesses):
            extent *= merged.pop()[0]
        merged.append((extent, axis))
    return merged
