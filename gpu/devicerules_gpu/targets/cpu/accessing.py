"""The loads and stores of a kernel in LLVM, and the arguments that they need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import numpy as np

from devicerules_gpu.ir.kernel import Address, Kernel, Number, Write
from devicerules_gpu.ir.loops import BOOL, INT64
from devicerules_gpu.shapes import DType
from devicerules_gpu.targets.cpu import panels
from devicerules_gpu.targets.cpu.builder import Value, Variable, Vectors, suffix, type_of
from devicerules_gpu.targets.cpu.halves import HalfBuilder
from devicerules_gpu.updates import COMBINERS

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.int32)

_AHEAD = 1536  # bytes

_Piece = tuple[str, Value, list[int]]
"""A vector's pointer and mask, and for each of its elements the lane that it belongs to, if any."""


class Schedule(NamedTuple):
    """How a kernel is cut up, which adds to its launch's own arguments.

    First come the turns of the split loop that a chunk takes, and a transposer for each panel. Then each sink
    that is not a plain store has the buffer, offset and spacing of the copies for chunks after the first.
    """

    own_arguments: int
    split: int
    """The loop that the chunks divide."""
    turned: tuple[int, ...] = ()
    """The addresses that have a panel, by their pointers."""
    streamed: tuple[int, ...] = ()
    """Those that run through more than a cache holds. The processor does not foresee a load with a mask."""


class Accessor:
    def __init__(self, kernel: Kernel, schedule: Schedule, vectors: Vectors) -> None:
        self.kernel, self.schedule, self.vectors = kernel, schedule, vectors
        b = self.b = HalfBuilder(vectors.masked, vectors.converts_float16)
        self.counters: list[Value] = []
        self.values: dict[int, Value] = {}
        self.lanes = 0
        self.count: Value | int | None = None
        """Of the lanes that are live, unless all are."""
        self.chunk, self.status = Value(b, "%chunk", INT64), b.raw("load ptr, ptr %buffers")
        self._arguments: dict[int, Value] = {}
        self._terms: dict[int, Value] = {}  # each checked index times its stride, by the argument of that
        self._corner: list[Value] = []  # the counters at which the panels begin
        self._next_private = schedule.own_arguments + 1 + len(schedule.turned)

        reads = [x for x in kernel.instructions if type(x.detail) is Address]
        self.addresses: list[Address] = [x.detail for x in reads] + [write.address for write in kernel.writes]
        self._gathers = dict.fromkeys(gather for address in self.addresses for gather in address.gathers)
        numbers = [x for address in self.addresses for x in (*address.strides, (address.pointer + 1,))]
        numbers += [(argument + k,) for _, argument in self._gathers for k in range(3)]
        for number in (*numbers, *kernel.extents, (schedule.own_arguments,)):
            self.number(number)
        self._pointers = {
            x.detail.pointer: self._pointer(x.detail.pointer) for x in reads if x.name == "load"
        }
        self._pointers |= {write.address.pointer: self._target(write) for write in kernel.writes}
        self._panels = {
            x.pointer: b.allocate(f"[{panels.ROWS * panels.PITCH} x {type_of(x.dtype)}], align 64")
            for x in self.addresses
            if x.pointer in schedule.turned
        }

    # Arguments, all read before the loops

    def number(self, number: Number) -> Value:
        if isinstance(number, int):
            return self.b.constant(number)
        if number[0] not in self._arguments:
            self._arguments[number[0]] = self.b.word(number[0])
        return self._arguments[number[0]]

    def _pointer(self, argument: int) -> str:
        return self.b.buffer(self.number((argument,)), self.number((argument + 1,)))

    def _target(self, write: Write) -> str:
        pointer = self._pointer(write.address.pointer)
        if write.kind == "set":
            return pointer
        first, self._next_private = self._next_private, self._next_private + 3
        private = self.b.element(self._pointer(first), (self.chunk - 1) * self.number((first + 2,)), _BYTE)
        return self.b.raw(f"select {self.chunk.equals(0)}, ptr {pointer}, ptr {private}")

    # Lanes

    @contextmanager
    def on_lanes(self, lanes: int, count: Value | int | None) -> Iterator[None]:
        before, self.lanes, self.count = (self.lanes, self.count, self.b.live), lanes, count
        self.b.live = self.b.first_lanes(self._live_count(), lanes) if count else None
        yield
        self.lanes, self.count, self.b.live = before

    def _live_count(self) -> Value:
        return self.b.constant(0).like(self.count or self.lanes)

    # Addresses

    def check(self, instruction: int) -> None:
        """Wherever its value is an index."""
        for k, argument in self._gathers:
            if k == instruction:
                index = self._checked(self.values[k], argument)
                self._terms[argument] = index * self.b.splat(self.number((argument,)), index.lanes)

    def _checked(self, given: Value, argument: int) -> Value:
        b, given = self.b, self.b.cast(given, INT64)
        length = b.splat(self.number((argument + 1,)), given.lanes)
        index = b.select(given < 0, given + length, given)
        outside = ~b.emit(f"icmp ult {index}, {length.text}", BOOL, given.lanes)
        with b.leaving_if(b.any(outside)):
            bad = outside & b.live if given.lanes and b.live else outside
            culprit = b.fold(b.select(bad, given, 0), lambda x, y: b.select(x.equals(0), y, x), 0)
            for k, value in enumerate([self.number((argument + 2,)), culprit, self.number((argument + 1,))]):
                Variable(b.element(self.status, b.constant(k), INT64), value).set(value)
        return index

    def affine(self, address: Address, counters: Sequence[Value]) -> Value:
        pairs = zip(counters, address.strides)
        return sum((x * self.number(stride) for x, stride in pairs if stride != 0), self.b.constant(0))

    def _offsets(self, address: Address, spread: bool = False) -> Value:
        """The first lane's offset if the lanes lie close together; otherwise a vector of them all."""
        b, offset, stride = self.b, self.affine(address, self.counters), address.strides[-1]
        for _, argument in address.gathers:
            term = self._terms[argument]
            offset = b.splat(offset, term.lanes or offset.lanes) + b.splat(term, term.lanes or offset.lanes)
        if self.lanes and (spread or offset.lanes or not isinstance(stride, int)):
            lanes = b.vector(list(range(self.lanes)), INT64) * b.splat(self.number(stride), self.lanes)
            return b.splat(offset, self.lanes) + lanes
        return offset

    def _element(self, address: Address, offset: Value) -> str:
        return self.b.element(self._pointers[address.pointer], offset, _stored(address.dtype))

    def _place(self, address: Address) -> tuple[str, int | None]:
        """A pointer and the distance between the lanes, or a vector of pointers and None."""
        if panel := self._panels.get(address.pointer):
            row, column = (now - first for now, first in zip(self.counters[-2:], self._corner[-2:]))
            return self.b.element(panel, row * panels.PITCH + column, address.dtype), min(self.lanes, 1)
        offset, stride = self._offsets(address), address.strides[-1]
        step = stride if self.lanes and isinstance(stride, int) else 0
        return self._element(address, offset), None if offset.lanes else step

    def _mask(self, guard: Value | None = None) -> Value | None:
        guard, live = guard and self.b.splat(guard, self.lanes), self.b.live
        return guard & live if guard and live else guard or live

    def _pieces(self, pointer: str, dtype: DType, step: int, guard: Value | None = None) -> Iterator[_Piece]:
        """The vectors of a run of memory in which every `step`-th element is a lane."""
        b, lanes = self.b, self.lanes
        for first in range(0, (lanes - 1) * step + 1, lanes):
            owners = [lanes if k % step else k // step for k in range(first, first + lanes)]
            if guard and (mask := self._mask(guard)):
                mask = b.shuffle(mask, owners, mask.like(0))
            else:
                count = b.cast(self._live_count(), _WORD)
                mask = b.vector(owners, _WORD) < b.splat(count, lanes)
            yield b.element(pointer, b.constant(first), dtype), mask, owners

    # Moves

    def load(self, address: Address) -> Value:
        b, lanes, stored = self.b, self.lanes, _stored(address.dtype)
        pointer, step = self._place(address)
        if step and address.pointer in self.schedule.streamed and address.pointer not in self._panels:
            for ahead in range(0, lanes * step * stored.itemsize, 64):
                b.prefetch(b.element(pointer, b.constant(_AHEAD + ahead), _BYTE))
        guard = None if address.guard is None else self.values[address.guard]
        if step is None:
            mask = self._mask(guard) or b.constant(1, BOOL, lanes)
            arguments = [(f"<{lanes} x ptr>", pointer), ("i32", "1"), mask, b.constant(0, stored, lanes)]
            function = f"llvm.masked.gather.{suffix(stored, lanes)}.v{lanes}p0"
            value = Value(b, b.call(function, type_of(stored, lanes), arguments), stored, lanes)
        elif step > 1:
            value = b.constant(0, stored, lanes)
            for piece, mask, owners in self._pieces(pointer, stored, step, guard):
                picks = [lanes + owners.index(k) if k in owners else k for k in range(lanes)]
                value = b.shuffle(value, picks, b.masked_load(piece, mask, stored))
        elif step and (live := self._mask(guard)):
            value = b.masked_load(pointer, live, stored)
        else:
            if guard:  # the status can always be read
                pointer = b.raw(f"select {b.lane(guard, 0)}, ptr {pointer}, ptr {self.status}")
            value = b.emit(
                f"load {type_of(stored, lanes * step)}, ptr {pointer}, align 1", stored, lanes * step
            )
        return b.splat(b.cast(value, address.dtype), lanes)

    def write(self, write: Write, value: Value) -> None:
        b, lanes, address = self.b, self.lanes, write.address
        if isinstance(count := self.count, int):  # a load would have to wait for a store with a mask
            with self.on_lanes(count, None):
                return self.write(write, b.shuffle(value, list(range(count))))
        value = b.cast(value, address.dtype)
        if write.kind != "set" and not write.overwrites:
            value = b.apply(COMBINERS[write.kind], value, self.load(address))
        value, (pointer, step) = b.cast(value, _stored(value.dtype)), self._place(address)
        if step is None:
            mask = b.live or b.constant(1, BOOL, lanes)
            arguments = [value, (f"<{lanes} x ptr>", pointer), ("i32", "1"), mask]
            b.call(f"llvm.masked.scatter.{suffix(value.dtype, lanes)}.v{lanes}p0", "void", arguments)
        elif step > 1:
            for piece, mask, owners in self._pieces(pointer, value.dtype, step):
                b.masked_store(piece, mask, b.shuffle(value, owners))
        elif step and b.live:
            b.masked_store(pointer, b.live, value)
        else:
            b.lines.append(f"store {value}, ptr {pointer}, align 1")

    def write_lane_by_lane(self, writes: Sequence[Write]) -> None:
        """For scatters, two of whose lanes may have the same element."""
        b, spilled = self.b, []
        for write in writes:
            value = b.splat(self.values[write.value], self.lanes)
            vectors = self._offsets(write.address, spread=True), b.cast(value, _stored(write.address.dtype))
            spilled.append([b.variable(x) for x in vectors])
        with b.loop(b.constant(0), self._live_count()) as lane:
            for write, pair in zip(writes, spilled):
                dtype = write.address.dtype
                offset, value = (
                    self._scalar(b.element(x.name, lane, x.like.dtype), x.like.dtype) for x in pair
                )
                pointer, value = self._element(write.address, offset), b.cast(value, dtype)
                if write.kind != "set":
                    value = b.apply(
                        COMBINERS[write.kind], value, b.cast(self._scalar(pointer, _stored(dtype)), dtype)
                    )
                b.lines.append(f"store {b.cast(value, _stored(dtype))}, ptr {pointer}, align 1")

    def _scalar(self, pointer: str, dtype: DType) -> Value:
        return self.b.emit(f"load {type_of(dtype)}, ptr {pointer}, align 1", dtype)

    @contextmanager
    def panelled(self, row: Value, rows: Value, column: Value, columns: Value) -> Iterator[None]:
        """Fill the panels with this part of the two inner loops, and afterwards write them out."""
        self._corner = [*self.counters, row, column]
        stores = {x.address.pointer for x in self.kernel.writes if x.kind == "set" or x.overwrites}
        for address in self.addresses:
            if address.pointer not in stores:
                self._turn(address, rows, columns, is_filling=True)
        yield
        for write in self.kernel.writes:
            self._turn(write.address, rows, columns, is_filling=False)

    def _turn(self, address: Address, rows: Value, columns: Value, is_filling: bool) -> None:
        if address.pointer not in self._panels:
            return
        b, argument = self.b, self.schedule.own_arguments + 1 + self.schedule.turned.index(address.pointer)
        corner = sum((self._terms[k] for _, k in address.gathers), self.affine(address, self._corner))
        matrix = self._element(address, corner), self.number(address.strides[-1]), columns
        panel = self._panels[address.pointer], b.constant(panels.PITCH), rows
        source, target = (matrix, panel) if is_filling else (panel, matrix)
        function = b.raw(f"inttoptr {b.word(argument)} to ptr")
        sizes = ", ".join(map(str, (source[1], target[1], source[2], target[2])))
        b.lines.append(f"call void {function}(ptr {source[0]}, ptr {target[0]}, {sizes})")

    def prefetch(self, address: Address, row: Value, ranges: Sequence[tuple[Value, Value]]) -> None:
        """Ask for a row of a table, or for the part of it that the inner loops' `ranges` cover."""
        b, extents = self.b, self.kernel.extents[1:]
        start = row + self.affine(address, [b.constant(0), *[first for first, _ in ranges]])
        if isinstance(extents[0], int):
            for k in range(0, prod(extents), 64 // address.dtype.itemsize):  # type: ignore[arg-type]
                b.prefetch(self._element(address, start + k))
            return
        width = (ranges[0][1] - ranges[0][0]) * self.number(address.strides[1])
        most = b.constant(512 // address.dtype.itemsize)
        with b.loop(start, start + b.apply("minimum", width, most), 64 // address.dtype.itemsize) as at:
            b.prefetch(self._element(address, at))


def _stored(dtype: DType) -> DType:
    return _BYTE if dtype == BOOL else dtype
