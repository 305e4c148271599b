"""Renders a kernel to LLVM. The outer loop is cut into chunks, and the inner one runs on vectors.

Every kernel is `void (arguments, buffers, chunk, chunks)`. `buffers[0]` starts with the status: the site,
index and length of an index that was out of range. A kernel returns at such an index. Once the status is not
zero, for that reason or after Ctrl-C, a kernel may stop early.
After a kernel's own arguments come three for each sink that is not a plain store: the buffer, offset and
spacing of the private copies that chunks other than the first write to.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import numpy as np

from devicerules_gpu.dtypes import is_half, wide
from devicerules_gpu.ir.kernel import Address, Instruction, Kernel, Number, Write
from devicerules_gpu.ir.loops import BOOL, INT64, MATH
from devicerules_gpu.shapes import DType
from devicerules_gpu.targets.cpu.builder import Builder, Value, Variable, suffix, type_of
from devicerules_gpu.targets.cpu.elementary import POLYNOMIALS
from devicerules_gpu.targets.cpu.halves import HalfBuilder
from devicerules_gpu.updates import COMBINERS, identity

SIGNATURE = '(ptr %arguments, ptr %buffers, i64 %chunk, i64 %chunks) "min-legal-vector-width"="512" nounwind'
_AHEAD = 6  # turns of a loop
_BYTE = np.dtype(np.uint8)


class Vectors(NamedTuple):
    lanes: int
    """0 asks for scalars."""
    masked: bool
    """Whether masked loads and stores are fast. If not, a loop ends with scalars."""
    converts_float16: bool = False


class Scheduled(NamedTuple):
    kernel: Kernel
    own_arguments: int
    split: int

    def source(self, vectors: Vectors) -> str:
        return self.rendered(vectors).function(f"@kernel{SIGNATURE}")

    def rendered(self, vectors: Vectors) -> Builder:
        renderer = _Renderer(*self, vectors)
        renderer.nest(0)
        return renderer.b


class _Renderer:
    def __init__(self, kernel: Kernel, own: int, split: int, vectors: Vectors) -> None:
        self.split = split
        self.kernel, self.vectors = kernel, vectors
        self.b = HalfBuilder(vectors.masked, vectors.converts_float16)
        self.inner = len(kernel.extents) - 1
        self.counters: list[Value] = []
        self.values: dict[int, Value] = {}
        self.lanes = 0
        self.mask: Value | None = None
        self.totals: dict[Write, list[Variable]] = {}
        self._arguments: dict[int, Value] = {}
        self._chunk = Value(self.b, "%chunk", INT64)
        self._next_private = own + 1
        self._share = self._number((own,))
        self._status = self.b.raw("load ptr, ptr %buffers")

        self.depths: list[int] = []  # the innermost loop that each instruction depends on
        for instruction in kernel.instructions:
            own = self._depth(instruction.detail) if type(instruction.detail) is Address else -1
            self.depths.append(max([own, *[self.depths[k] for k in instruction.operands]]))
        reads = [x for x in kernel.instructions if type(x.detail) is Address]
        self.addresses: list[Address] = [x.detail for x in reads] + [write.address for write in kernel.writes]
        for address in self.addresses:
            self._fetch(address)
        self.pointers = {x.detail.pointer: self._pointer(x.detail.pointer) for x in reads if x.name == "load"}
        self.pointers |= {write.address.pointer: self._target(write) for write in kernel.writes}

    # Arguments, all read before the loops

    def _number(self, number: Number) -> Value:
        if isinstance(number, int):
            return self.b.constant(number)
        if number[0] not in self._arguments:
            slot = self.b.raw(f"getelementptr i64, ptr %arguments, i64 {number[0]}")
            self._arguments[number[0]] = self.b.emit(f"load i64, ptr {slot}", INT64)
        return self._arguments[number[0]]

    def _fetch(self, address: Address) -> None:
        gathers = [(argument + k,) for _, argument in address.gathers for k in range(3)]
        for number in (*address.strides, *gathers, (address.pointer + 1,), *self.kernel.extents):
            self._number(number)

    def _pointer(self, argument: int) -> str:
        slot = self.b.raw(f"getelementptr ptr, ptr %buffers, {self._number((argument,))}")
        return self.b.raw(
            f"getelementptr i8, ptr {self.b.raw(f'load ptr, ptr {slot}')}, {self._number((argument + 1,))}"
        )

    def _target(self, write: Write) -> str:
        pointer = self._pointer(write.address.pointer)
        if write.kind == "set":
            return pointer
        first, self._next_private = self._next_private, self._next_private + 3
        private = self.b.raw(
            f"getelementptr i8, ptr {self._pointer(first)}, {(self._chunk - 1) * self._number((first + 2,))}"
        )
        return self.b.raw(f"select {self._chunk.equals(0)}, ptr {pointer}, ptr {private}")

    def _depth(self, address: Address) -> int:
        return max([axis for axis, stride in enumerate(address.strides) if stride != 0], default=-1)

    def _write_depth(self, write: Write) -> int:
        return self.inner if write.address.gathers or write.kind == "set" else self._depth(write.address)

    # Loops

    def nest(self, axis: int) -> None:
        """Emit what is inside the first `axis` loops."""
        b = self.b
        self._compute(axis - 1)
        if axis == 1:
            self._prefetch()
        reductions = [write for write in self.kernel.writes if self._write_depth(write) == axis - 1]
        passes = self._passes()
        for write in reductions:
            dtype = self._total_dtype(write, axis)
            neutral = identity(write.kind, dtype)
            self.totals[write] = [b.variable(b.constant(neutral, dtype, lanes)) for lanes in passes]
        start, stop = self._range(axis)
        if axis < self.inner:
            with b.loop(start, stop) as counter, self._counting(counter):
                self._heed_status(axis)
                self.nest(axis + 1)
        else:
            self._inner_loop(*self._trimmed(start, stop), passes)
        for write in reductions:
            neutral = identity(write.kind, write.address.dtype)
            parts = [b.fold(part.get(), self._combiner(write), neutral) for part in self.totals.pop(write)]
            total = parts[0] if len(parts) == 1 else self._combiner(write)(*parts)
            self._write(write, b.cast(total, write.address.dtype))

    def _heed_status(self, axis: int) -> None:
        """Only a nest of long loops can outlast a pass over memory, so only that looks at the status."""
        if not all(isinstance(extent, int) for extent in self.kernel.extents[axis + 1 :]):
            status = self.b.emit(f"load volatile i64, ptr {self._status}", INT64)
            self.b.leave_if(~status.equals(0))

    def _combiner(self, write: Write) -> Callable[[Value, Value], Value]:
        return lambda x, y: self.b.apply(COMBINERS[write.kind], x, y)

    def _total_dtype(self, write: Write, axis: int) -> DType:
        """Long sums of float32 are kept in float64."""
        short = axis == self.inner and isinstance(self.kernel.extents[-1], int)
        return (
            np.dtype("f8")
            if write.kind == "add" and write.address.dtype == "f4" and not short
            else wide(write.address.dtype)
        )

    def _passes(self) -> list[int]:
        """The lanes of each pass over the inner loop; 0 is scalar."""
        extent = self.kernel.extents[-1]
        scatters = [write.address for write in self.kernel.writes if write.address.gathers]
        # Lanes that scatter to one element would overwrite each other.
        if (
            extent == 1
            or not self.vectors.lanes
            or any(
                a.strides[-1] == 0 or self.inner in [self.depths[k] for k, _ in a.gathers] for a in scatters
            )
        ):
            return [0]
        if isinstance(extent, int):
            return [extent]
        lanes = self.vectors.lanes
        if not self.vectors.masked:
            return [lanes, 0]
        return [lanes, lanes] if any(map(self._masks_slowly, self.addresses)) else [lanes]

    def _masks_slowly(self, address: Address) -> bool:
        """Then only the last vector has a mask. No instruction gathers or scatters 16 bits."""
        stride = address.strides[-1]
        is_spread = not isinstance(stride, int) or any(
            self.depths[k] == self.inner for k, _ in address.gathers
        )
        return stride in (2, 3, 4) or (is_spread and is_half(address.dtype))

    def _range(self, axis: int) -> tuple[Value, Value]:
        b, extent = self.b, self._number(self.kernel.extents[axis])
        if axis != self.split or isinstance(self.kernel.extents[axis], int):
            return b.constant(0), extent
        start = self._chunk * self._share
        return start, b.apply("minimum", start + self._share, extent)

    def _trimmed(self, start: Value, stop: Value) -> tuple[Value, Value]:
        b, (first, last) = self.b, self.kernel.span
        if first is not None:
            start = b.apply("minimum", b.apply("maximum", start, self.values[first]), stop)
        if last is not None:
            stop = b.apply("maximum", b.apply("minimum", stop, self.values[last]), start)
        return start, stop

    @contextmanager
    def _counting(self, counter: Value) -> Iterator[None]:
        self.counters.append(counter)
        yield
        self.counters.pop()

    def _inner_loop(self, start: Value, stop: Value, passes: list[int]) -> None:
        b = self.b
        if passes[0] == self.kernel.extents[-1]:
            self._body(start, passes[0], None, 0)
            return
        if len(passes) == 2:
            middle = start + ((stop - start) & -passes[0])
            with b.loop(start, middle, passes[0]) as counter:
                self._body(counter, passes[0], None, 0)
            start = middle
        lanes = passes[-1]
        with b.loop(start, stop, lanes or 1) as counter:
            mask = None
            if lanes:
                left = b.cast(b.apply("minimum", stop - counter, b.constant(lanes)), np.dtype("i4"))
                mask = b.vector(list(range(lanes)), left.dtype) < b.splat(left, lanes)
            self._body(counter, lanes, mask, len(passes) - 1)

    def _body(self, counter: Value, lanes: int, mask: Value | None, which: int) -> None:
        self.lanes, self.mask = lanes, mask
        with self._counting(counter):
            self._compute(self.inner)
            for write in self.kernel.writes:
                value = self.b.splat(self.values[write.value], lanes)
                if write not in self.totals:
                    self._write(write, value)
                    continue
                total = self.totals[write][which]
                if mask:
                    value = self.b.select(mask, value, identity(write.kind, value.dtype))
                total.set(self._combiner(write)(total.get(), self.b.cast(value, total.like.dtype)))
        self.lanes, self.mask = 0, None

    def _prefetch(self) -> None:
        """Ask for the rows that a later turn of the outer loop will gather or scatter."""
        b, now = self.b, self.counters[0]
        for address in self.addresses:
            if len(address.gathers) != 1 or address.strides[0] != 0 or address.strides[-1] != 1:
                continue
            ((k, argument),) = address.gathers
            index = self.kernel.instructions[k]
            if index.name != "load" or index.operands or self.depths[k] != 0:
                continue
            self.counters[0] = b.apply("minimum", now + _AHEAD, self._number(self.kernel.extents[0]) - 1)
            row = b.cast(self._instruction(index), INT64) * self._number((argument,))
            self.counters[0] = now
            width = prod([n if isinstance(n, int) else 8 for n in self.kernel.extents[1:]])
            width = width if isinstance(self.kernel.extents[-1], int) else 64  # a guess, for a long row
            for start in range(0, width, 64 // address.dtype.itemsize)[:8]:
                b.prefetch(self._element(address, row + start))

    # Instructions

    def _compute(self, depth: int) -> None:
        for k, instruction in enumerate(self.kernel.instructions):
            if self.depths[k] == depth:
                self.values[k] = self._instruction(instruction)

    def _instruction(self, instruction: Instruction) -> Value:
        b, (name, dtype, _, detail) = self.b, instruction
        if name == "number":
            bits = b.cast(self._number(detail), BOOL if dtype == BOOL else np.dtype(f"i{dtype.itemsize}"))
            return b.bitcast(bits, dtype)
        if name == "position":
            offsets = self._offsets(detail, spread=True)
            return offsets + b.splat(self._number((detail.pointer + 1,)), offsets.lanes)
        if name == "load":
            return self._load(detail, self._offsets(detail))
        operands = [b.splat(self.values[k], self.lanes) for k in instruction.operands]
        if name == "cast":
            return b.cast(operands[0], dtype)
        if name in POLYNOMIALS:
            return POLYNOMIALS[name](*operands)
        return b.library(MATH[name], *operands) if name in MATH else b.apply(name, *operands)

    # Memory

    def _offsets(self, address: Address, spread: bool = False) -> Value:
        """The first lane's offset if the lanes lie close together; otherwise a vector of them all."""
        b, offset = self.b, self.b.constant(0)
        for counter, stride in zip(self.counters, address.strides):
            if stride != 0:
                offset = offset + counter * self._number(stride)
        for instruction, argument in address.gathers:
            index = self._checked(self.values[instruction], argument)
            offset = b.splat(offset, index.lanes or offset.lanes) + b.splat(
                index * b.splat(self._number((argument,)), index.lanes), index.lanes or offset.lanes
            )
        stride = address.strides[-1]
        if self.lanes and (spread or offset.lanes or not isinstance(stride, int)):
            lanes = b.vector(list(range(self.lanes)), INT64) * b.splat(self._number(stride), self.lanes)
            return b.splat(offset, self.lanes) + lanes
        return offset

    def _checked(self, given: Value, argument: int) -> Value:
        b, given = self.b, self.b.cast(given, INT64)
        length = b.splat(self._number((argument + 1,)), given.lanes)
        index = b.select(given < 0, given + length, given)
        outside = ~b.emit(f"icmp ult {index}, {length.text}", BOOL, given.lanes)
        bad = outside & self.mask if given.lanes and self.mask else outside
        with b.leaving_if(b.any(bad)):
            culprit = b.fold(b.select(bad, given, 0), lambda x, y: b.select(x.equals(0), y, x), 0)
            for k, value in enumerate(
                [self._number((argument + 2,)), culprit, self._number((argument + 1,))]
            ):
                b.lines.append(
                    f"store {value}, ptr {b.raw(f'getelementptr i64, ptr {self._status}, i64 {k}')}"
                )
        return b.select(outside, 0, index)

    def _element(self, address: Address, offset: Value) -> str:
        stored = _BYTE if address.dtype == BOOL else address.dtype
        return self.b.raw(f"getelementptr {type_of(stored)}, ptr {self.pointers[address.pointer]}, {offset}")

    def _spaced_mask(self, stride: int) -> Value | None:
        """The mask for a run of memory in which every `stride`-th element is a lane."""
        if stride == 1:
            return self.mask
        live = self.mask or self.b.constant(1, BOOL, self.lanes)
        picks = [self.lanes if k % stride else k // stride for k in range(self.lanes * stride)]
        return self.b.shuffle(live, picks, live.like(0))

    def _load(self, address: Address, offset: Value) -> Value:
        b, lanes, stride = self.b, self.lanes, address.strides[-1]
        stored, pointer = _BYTE if address.dtype == BOOL else address.dtype, self._element(address, offset)
        if offset.lanes:
            arguments = [(f"<{lanes} x ptr>", pointer), ("i32", "1"), self.mask or b.constant(1, BOOL, lanes)]
            function = f"llvm.masked.gather.{suffix(stored, lanes)}.v{lanes}p0"
            value = Value(
                b,
                b.call(function, type_of(stored, lanes), [*arguments, b.constant(0, stored, lanes)]),
                stored,
                lanes,
            )
            return b.cast(value, address.dtype)
        assert isinstance(stride, int) or not lanes
        step = stride if lanes and isinstance(stride, int) else 0
        width, mask = lanes * step, self._spaced_mask(step) if step else None
        if mask:
            value = b.masked_load(pointer, mask, stored)
        else:
            value = b.emit(f"load {type_of(stored, width)}, ptr {pointer}, align 1", stored, width)
        value = b.shuffle(value, list(range(0, width, step))) if step > 1 else value
        return b.splat(b.cast(value, address.dtype), lanes)

    def _write(self, write: Write, value: Value) -> None:
        b, lanes, address = self.b, self.lanes, write.address
        offset = self._offsets(address)
        if write.kind != "set" and not write.overwrites:
            value = self._combiner(write)(self._load(address, offset), value)
        value, pointer = (
            b.cast(value, _BYTE) if value.dtype == BOOL else value,
            self._element(address, offset),
        )
        if offset.lanes:
            arguments = [
                value,
                (f"<{lanes} x ptr>", pointer),
                ("i32", "1"),
                self.mask or b.constant(1, BOOL, lanes),
            ]
            b.call(f"llvm.masked.scatter.{suffix(value.dtype, lanes)}.v{lanes}p0", "void", arguments)
            return
        step = address.strides[-1] if lanes else 0
        assert isinstance(step, int)
        if step > 1:
            value = b.shuffle(value, [k // step for k in range(lanes * step)])
        if step and (mask := self._spaced_mask(step)):
            b.masked_store(pointer, mask, value)
        else:
            b.lines.append(f"store {value}, ptr {pointer}, align 1")
