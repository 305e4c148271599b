"""A loop as structure and numbers. Loops of one structure share their machine code.

Large extents, strides, offsets and constants are all numbers, so that a new batch size, or the next
turn of an unrolled Python loop, needs no new kernel.
"""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu.errors import Line
from devicerules_gpu.ir.loops import Access, Buffer, Expression, Loop, coalesce
from devicerules_gpu.ir.trimming import Span, span_of
from devicerules_gpu.shapes import DType

SHORT = 16
"""An inner extent up to this is part of the structure, and becomes exactly one vector."""

LONG = 128
"""An extent from here on makes a better inner loop than a short one."""

_WIDEST_RECORD = 12  # up to this, shuffles pick a field from a long array of records faster than a gather
_INLINE_NUMBERS = (0, 1, -1, 2, 0.5)


Number = int | tuple[int]
"""An int is itself; (k,) is the launch's argument k."""


class Address(NamedTuple):
    dtype: DType
    pointer: int
    """The argument that holds the buffer; the next holds the offset in bytes."""
    strides: tuple[Number, ...]
    gathers: tuple[tuple[int, int], ...]
    """An instruction, and the argument that holds its stride; the next two hold its length and its site."""
    guard: int | None = None


class Instruction(NamedTuple):
    name: str
    dtype: DType
    operands: tuple[int, ...]
    detail: Any
    """An address; or for a number its bits, as a Number."""


class Write(NamedTuple):
    kind: str
    address: Address
    value: int
    overwrites: bool
    """Each element is written once, with its whole reduction."""


class Kernel(NamedTuple):
    extents: tuple[Number, ...]
    instructions: tuple[Instruction, ...]
    writes: tuple[Write, ...]
    span: tuple[int | None, int | None] = (None, None)
    """The instructions, if any, that give the start and the stop of all that the inner loop has to do."""

    def summary(self) -> str:
        work = dict.fromkeys(x.name for x in self.instructions if x.name not in ("load", "number"))
        sinks = Counter(("scatter " if x.address.gathers else "") + x.kind for x in self.writes)
        return f"{' '.join(work) or 'copy'} -> {', '.join(sinks.elements())}"


class Site(NamedTuple):
    """Among a launch's arguments: where the user wrote an index, for the error if it is bad."""

    line: Line | None
    fail: Callable[[], object] | None = None
    """Raises the error of a launch that has no index."""


class Launch:
    """A kernel with its arguments: ints, sites, and buffers that are each followed by an offset."""

    __slots__ = ("_gathers", "addresses", "arguments", "extents", "kernel")

    def __init__(self, loop: Loop, axes: list[tuple[int, int]], longest_short: int = SHORT) -> None:
        self.arguments: list[int | Buffer | Site] = []
        self.addresses: list[tuple[Access, Address]] = []
        self._gathers: dict[tuple[Any, ...], tuple[int, int]] = {}
        self.extents = [extent for extent, _ in axes] or [1]
        inner = self.extents[-1]
        short = type(inner) is int and (inner == 1 or (len(axes) > 1 and inner <= longest_short))
        extents = (*map(self.number, self.extents[:-1]), inner if short else self.number(inner))
        ids: dict[Expression, int] = {}
        instructions: list[Instruction] = []
        for x in loop.expressions:
            if x in loop.forwarded:
                ids[x] = ids[loop.forwarded[x]]
                continue
            ids[x], detail = len(instructions), x.detail
            if type(detail) is Access:
                detail = self._address(detail, x.dtype, axes, ids)
            elif detail is not None:
                bits = _bits(repr(detail), detail, x.dtype)
                may_count_bits = x.dtype.kind == "u" and detail < 64  # two known shifts become one rotation
                detail = bits if detail in _INLINE_NUMBERS or may_count_bits else self.number(bits)
            instructions.append(Instruction(x.name, x.dtype, tuple([ids[y] for y in x.operands]), detail))
        writes = []
        for sink in loop.sinks:
            address = self._address(sink.access, sink.access.buffer.dtype, axes, ids)
            writes.append(
                Write(
                    sink.kind, address, ids[sink.value], sink.fresh and reduces_inner_loops(address.strides)
                )
            )
        # A result that is written once must be written for the padding too.
        may_trim = (
            axes
            and inner > longest_short
            and not any(x.overwrites and x.address.strides[-1] != 0 for x in writes)
        )
        start, stop = (
            None if x is None else ids[x] for x in (span_of(loop, axes[-1][1]) if may_trim else Span())
        )
        self.kernel = Kernel(extents, tuple(instructions), tuple(writes), (start, stop))

    def number(self, value: int) -> tuple[int]:
        self.arguments.append(value)
        return (len(self.arguments) - 1,)

    def _address(
        self, access: Access, dtype: DType, axes: list[tuple[int, int]], ids: dict[Expression, int]
    ) -> Address:
        pointer, arguments = len(self.arguments), self.arguments
        if access.buffer is None:  # a position
            arguments += (0, access.offset)
        else:
            arguments += (access.buffer, access.offset * dtype.itemsize)
        along = [access.strides[axis] for _, axis in axes] or [0]
        strides: list[Number] = [stride and self.number(stride) for stride in along[:-1]]
        widest = _WIDEST_RECORD if len(axes) == 1 and self.extents[0] >= 8 * LONG else 4
        strides.append(along[-1] if 0 <= along[-1] <= widest else self.number(along[-1]))
        gathers = []
        for gather in access.gathers:
            if gather[:3] not in self._gathers:
                self._gathers[gather[:3]] = ids[gather.position], len(arguments)
                arguments += (gather.stride, gather.length, Site(gather.line))
            gathers.append(self._gathers[gather[:3]])
        address = Address(
            dtype, pointer, tuple(strides), tuple(gathers), ids[access.guard] if access.guard else None
        )
        self.addresses.append((access, address))
        return address


def reduces_inner_loops(strides: Any) -> bool:
    """Whether the zero strides all come last, so that a register can hold the whole reduction."""
    moving = [stride != 0 for stride in strides]
    return moving == sorted(moving, reverse=True)


@lru_cache(maxsize=1024)
def _bits(exactly: str, value: complex, dtype: DType) -> int:
    """`exactly` is the value's text, which tells 0.0 from -0.0 in the cache's key."""
    with np.errstate(all="ignore"):
        return int(np.array(value, dtype).view(f"i{dtype.itemsize}"))


def nested(loop: Loop, for_vectors: bool = False) -> list[tuple[int, int]]:
    """The loops to run, outermost first: innermost is the one along which the fewest accesses jump.

    `for_vectors`, a long loop is worth one jump more than a loop of a single vector.
    """
    if len(loop.extents) < 2:
        return [(extent, 0) for extent in loop.extents]
    accesses = loop.accesses()
    axes = coalesce(loop.extents, range(len(loop.extents)), accesses)
    if any(access.is_indirect for access in accesses):
        return axes

    def cost(pair: tuple[int, int]) -> float:
        extent, axis = pair
        jumps = sum(abs(access.strides[axis]) > 4 for access in accesses)
        if not for_vectors:
            return jumps
        # A sum along the inner loop stays in a register.
        in_memory = any(x.fresh and x.access.strides[axis] for x in loop.sinks)
        return (
            jumps
            + 1.5 * (extent < LONG and (extent < SHORT or axes[-1][0] < SHORT))
            + 0.25 * in_memory
            + 0.5 * (extent < min(LONG, axes[-1][0]))
        )

    if not cost(axes[-1]):
        return axes
    inner = min([pair for pair in reversed(axes) if pair[0] > 4] or axes[-1:], key=cost)
    order = [axis for _, axis in axes if axis != inner[1]]
    return coalesce({axis: extent for extent, axis in axes}, [*order, inner[1]], accesses)
