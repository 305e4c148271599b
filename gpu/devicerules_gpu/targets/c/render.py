"""Renders a kernel to C. Its fixed numbers are written out, and its flexible ones become parameters.

The inner loop goes through blocks of a fixed width, with a total for each place in a block. That is the form
which compilers run on vectors without being allowed to reorder a sum. A kernel returns 1 at a bad index.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import numpy as np

from devicerules_gpu.dtypes import wide
from devicerules_gpu.ir.kernel import Address, Instruction, Launch, Number, Write
from devicerules_gpu.ir.loops import Buffer
from devicerules_gpu.shapes import DType
from devicerules_gpu.sizes.size import Length, Size
from devicerules_gpu.targets.c import scalars
from devicerules_gpu.updates import COMBINERS, identity

_LANES = 16  # as in the prelude
_AHEAD = 6  # turns of a loop


class Rendered(NamedTuple):
    parameters: str
    names: str
    """The same list, without the types."""
    body: str
    buffers: list[Buffer]
    sizes: list[Length]


def render(launch: Launch) -> Rendered:
    renderer = _Renderer(launch)
    renderer.leave_if_idle()
    renderer.nest(0)
    written = {launch.arguments[write.address.pointer] for write in launch.kernel.writes}
    parameters = [
        f"{'const ' * (x not in written)}{scalars.stored_type(x.dtype)} *restrict {name}"
        for x, name in renderer.buffers.items()
    ]
    numbers = {name: n for n, name in renderer.sizes.items()} | dict(renderer.starts.values())
    numbers = {name: n for name, n in numbers.items() if name}
    parameters += [f"i64 {name}" for name in numbers]
    names = ", ".join([*renderer.buffers.values(), *numbers])
    body = "\n".join(["{", *renderer.lines, "  return 0;", "}"])
    return Rendered(
        f"({', '.join(parameters)})", f"({names})", body, [*renderer.buffers], [*numbers.values()]
    )


class _Renderer:
    def __init__(self, launch: Launch) -> None:
        self.kernel, self.arguments = launch.kernel, launch.arguments
        self.inner = len(self.kernel.extents) - 1
        self.buffers: dict[Buffer, str] = {}
        self.sizes: dict[Size, str] = {}
        self.starts: dict[Hashable, tuple[str, Length]] = {}
        """Offsets are parameters, so that the turns of an unrolled loop share a kernel. Of accesses that move
        together only the first is, so that the compiler sees them lie side by side."""
        self.lines: list[str] = []
        self._indent = 1
        self._totals: dict[int, DType] = {}  # by the number of each write that is being summed
        self.depths: list[int] = []  # the innermost loop that each instruction depends on
        for instruction in self.kernel.instructions:
            own = _depth(instruction.detail) if type(instruction.detail) is Address else -1
            self.depths.append(max([own, *[self.depths[k] for k in instruction.operands]]))
        reads = [x.detail for x in self.kernel.instructions if x.name == "load"]
        self.addresses: list[Address] = reads + [write.address for write in self.kernel.writes]
        self._needed = self._find_needed()

    def _find_needed(self) -> set[int]:
        """Merging may have dropped the store that an instruction was for."""
        needed = {k for k in self.kernel.span if k is not None}
        for write in self.kernel.writes:
            needed |= {write.value, *[k for k, _ in write.address.gathers]}
        for k, instruction in reversed(list(enumerate(self.kernel.instructions))):
            needed.update(instruction.operands if k in needed else ())
        return needed

    def _line(self, text: str) -> None:
        self.lines.append("  " * self._indent + text)

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{".lstrip())
        self._indent += 1
        yield
        self._indent -= 1
        self._line("}")

    def _value(self, number: Number) -> Length:
        return number if isinstance(number, int) else self.arguments[number[0]]

    def _text(self, n: Length) -> str:
        return self.sizes.setdefault(n, f"s{len(self.sizes)}") if type(n) is Size else str(n)

    def _number(self, number: Number) -> str:
        return self._text(self._value(number))

    # Loops

    def leave_if_idle(self) -> None:
        """Otherwise an index that is computed ahead of an empty loop might be taken for a bad one."""
        if all(self._write_depth(write) == self.inner for write in self.kernel.writes):
            for extent in [x for x in self.kernel.extents if type(self._value(x)) is Size]:
                self._line(f"if ({self._number(extent)} == 0) return 0;")

    def nest(self, axis: int) -> None:
        """Emit what is inside the first `axis` loops."""
        self._compute(axis - 1)
        if axis == 1:
            self._prefetch()
        lanes, writes = self._lanes(), self.kernel.writes
        reductions = [n for n, write in enumerate(writes) if self._write_depth(write) == axis - 1]
        for n in reductions:
            dtype = self._totals[n] = self._total_dtype(writes[n], axis)
            neutral = scalars.literal(identity(writes[n].kind, dtype), dtype)
            self._line(f"{scalars.type_of(dtype)} t{n}[{lanes}];")
            self._line(f"for (int l = 0; l < {lanes}; ++l) t{n}[l] = {neutral};")
        if axis < self.inner:
            with self._block(
                f"for (i64 c{axis} = 0; c{axis} < {self._number(self.kernel.extents[axis])}; ++c{axis})"
            ):
                self.nest(axis + 1)
        else:
            self._inner_loop(lanes)
        for n in reductions:
            dtype, count = self._totals.pop(n), lanes
            while count > 1:
                half, count = count // 2, count - count // 2
                joined = _joined(writes[n], f"t{n}[l]", f"t{n}[l + {count}]", dtype)
                self._line(f"for (int l = 0; l < {half}; ++l) t{n}[l] = {joined};")
            self._write(n, f"({scalars.type_of(writes[n].address.dtype)})t{n}[0]")

    def _write_depth(self, write: Write) -> int:
        return self.inner if write.address.gathers or write.kind == "set" else _depth(write.address)

    def _total_dtype(self, write: Write, axis: int) -> DType:
        """Long sums of float32 are kept in float64."""
        is_short = axis == self.inner and isinstance(self.kernel.extents[-1], int)
        is_long_sum = write.kind == "add" and write.address.dtype == "f4" and not is_short
        return np.dtype("f8") if is_long_sum else wide(write.address.dtype)

    def _lanes(self) -> int:
        """One, if an index has to be checked at each step, or if two steps may write to one element."""
        indexed = [self.depths[k] for address in self.addresses for k, _ in address.gathers]
        scatters = [write.address for write in self.kernel.writes if write.address.gathers]
        if self.inner in indexed or any(address.strides[-1] == 0 for address in scatters):
            return 1
        return extent if isinstance(extent := self.kernel.extents[-1], int) else _LANES

    def _inner_loop(self, lanes: int) -> None:
        counter, (first, last) = f"c{self.inner}", self.kernel.span
        start, stop = "0" if first is None else f"greater(v{first}, 0)", self._number(self.kernel.extents[-1])
        stop = stop if last is None else f"lesser(v{last}, {stop})"
        if lanes == 1:
            with self._block(f"for (i64 {counter} = {start}; {counter} < {stop}; ++{counter})"):
                self._body("0")
        elif isinstance(self.kernel.extents[-1], int):
            with self._block(f"INDEPENDENT for (i64 {counter} = 0; {counter} < {lanes}; ++{counter})"):
                self._body(counter)
        else:
            self._line(f"const i64 start = {start}, stop = greater(start, {stop});")
            self._line(f"const i64 middle = stop - (stop - start) % {lanes};")
            blocks = f"for (i64 block = start; block < middle; block += {lanes})"
            with self._block(f"{blocks} LANES for (i64 l = 0; l < {lanes}; ++l)"):
                self._line(f"const i64 {counter} = block + l;")
                self._line(f"(void){counter};")
                self._body("l")
            with self._block(f"for (i64 {counter} = middle; {counter} < stop; ++{counter})"):
                self._body("0")

    def _body(self, lane: str) -> None:
        self._compute(self.inner)
        for n, write in enumerate(self.kernel.writes):
            if n in self._totals:
                total = f"t{n}[{lane}]"
                self._line(f"{total} = {_joined(write, total, f'v{write.value}', self._totals[n])};")
            else:
                self._write(n, f"v{write.value}")

    def _prefetch(self) -> None:
        """Ask for the rows that a later turn of the outer loop will gather or scatter."""
        for address in dict.fromkeys(self.addresses):
            if len(address.gathers) != 1 or address.strides[0] != 0 or address.strides[-1] != 1:
                continue
            ((k, argument),) = address.gathers
            index = self.kernel.instructions[k]
            if index.name != "load" or index.operands or self.depths[k] != 0 or k not in self._needed:
                continue
            stride, length = self.arguments[argument], self._number((argument + 1,))
            if type(stride) is not int or stride != prod(map(self._value, self.kernel.extents[1:])):
                continue
            with self._block(f"if (c0 + {_AHEAD} < {self._number(self.kernel.extents[0])})"):
                self._line(
                    f"const i64 row = {self._element(index.detail).replace('c0', f'(c0 + {_AHEAD})')};"
                )
                starts = range(0, stride, 64 // address.dtype.itemsize)[:8]
                places = [
                    f"{self._pointer(address)}[{self._offset(address)} + row * {stride} + {n}]"
                    for n in starts
                ]
                self._line(f"if (row >= 0 && row < {length}) {', '.join(f'PREFETCH(&{x})' for x in places)};")

    # Instructions

    def _compute(self, depth: int) -> None:
        for k, instruction in enumerate(self.kernel.instructions):
            if self.depths[k] == depth and k in self._needed:
                self._line(
                    f"const {scalars.type_of(instruction.dtype)} v{k} = {self._instruction(instruction)};"
                )
                self._check(k)

    def _check(self, k: int) -> None:
        """Wherever it is an index."""
        for argument in dict.fromkeys(argument for x in self._used() for j, argument in x.gathers if j == k):
            length = self._number((argument + 1,))
            self._line(f"const i64 at{argument} = v{k} < 0 ? (i64)v{k} + {length} : (i64)v{k};")
            self._line(f"if (at{argument} < 0 || at{argument} >= {length}) return 1;")

    def _used(self) -> list[Address]:
        loads = [
            x.detail for k, x in enumerate(self.kernel.instructions) if x.name == "load" and k in self._needed
        ]
        return loads + [write.address for write in self.kernel.writes]

    def _instruction(self, instruction: Instruction) -> str:
        name, dtype, operands, detail = instruction
        if name == "number":
            return scalars.literal(np.array(self._value(detail), f"i{dtype.itemsize}").view(dtype)[()], dtype)
        if name == "position":
            return self._place(detail, self._number((detail.pointer + 1,)))
        if name == "load":
            return scalars.loaded(self._element(detail), dtype)
        names, dtypes = [f"v{k}" for k in operands], [self.kernel.instructions[k].dtype for k in operands]
        return (
            scalars.cast(names[0], dtypes[0], dtype)
            if name == "cast"
            else scalars.operation(name, names, dtypes)
        )

    # Memory

    def _pointer(self, address: Address) -> str:
        buffer = self.arguments[address.pointer]
        assert isinstance(buffer, Buffer)
        return self.buffers.setdefault(buffer, f"p{len(self.buffers)}")

    def _offset(self, address: Address) -> str:
        offset = self._value((address.pointer + 1,)) // address.dtype.itemsize
        new = f"o{len(self.starts)}" if offset != 0 else "", offset
        key = tuple(map(self._value, [(address.pointer,), *address.strides]))
        name, start = self.starts.setdefault(key, new)
        return f"{name} + {self._text(offset - start)}".removeprefix(" + ").removesuffix(" + 0")

    def _place(self, address: Address, offset: str) -> str:
        terms = [(f"c{axis}", stride) for axis, stride in enumerate(address.strides) if stride != 0]
        terms += [(f"at{argument}", (argument,)) for _, argument in address.gathers]
        parts = [f"{x} * {self._number(stride)}".removesuffix(" * 1") for x, stride in terms]
        return " + ".join(parts + [offset] * (offset != "0" or not parts))

    def _element(self, address: Address) -> str:
        return f"{self._pointer(address)}[{self._place(address, self._offset(address))}]"

    def _write(self, n: int, value: str) -> None:
        write = self.kernel.writes[n]
        element, dtype = self._element(write.address), write.address.dtype
        if write.kind != "set" and not write.overwrites:
            value = _joined(write, scalars.loaded(element, dtype), value, dtype)
        self._line(f"{element} = {scalars.to_store(value, dtype)};")


def _depth(address: Address) -> int:
    return max([axis for axis, stride in enumerate(address.strides) if stride != 0], default=-1)


def _joined(write: Write, x: str, y: str, dtype: DType) -> str:
    return scalars.operation(COMBINERS[write.kind], [x, y], [dtype, dtype])
