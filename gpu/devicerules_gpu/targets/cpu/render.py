"""Renders a kernel to LLVM. One loop is cut into chunks, and the inner one runs on vectors.

Every kernel is `void (arguments, buffers, chunk, chunks)`. `buffers[0]` starts with the status: the site,
index and length of an index that was out of range. A kernel returns at such an index. Once the status is not
zero, for that reason or after Ctrl-C, a kernel may stop early.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from devicerules_gpu.dtypes import SINGLE, is_half, wide
from devicerules_gpu.ir.kernel import Address, Instruction, Kernel, Write
from devicerules_gpu.ir.loops import BOOL, INT64, MATH
from devicerules_gpu.shapes import DType
from devicerules_gpu.targets.cpu import panels
from devicerules_gpu.targets.cpu.accessing import Accessor, Schedule
from devicerules_gpu.targets.cpu.builder import SIGNATURE, Builder, Value, Variable, Vectors
from devicerules_gpu.targets.cpu.elementary import POLYNOMIALS
from devicerules_gpu.updates import COMBINERS, identity

_AHEAD = 12  # turns of a loop
_BLOCK = 8  # vectors, which are added in float32 before they join a sum in float64
_DOUBLE = np.dtype(np.float64)


class Scheduled(NamedTuple):
    kernel: Kernel
    schedule: Schedule

    def source(self, vectors: Vectors) -> str:
        return self.rendered(vectors).function(f"@kernel{SIGNATURE}")

    def rendered(self, vectors: Vectors) -> Builder:
        renderer = _Renderer(*self, vectors)
        renderer.nest(0)
        return renderer.b


class _Renderer(Accessor):
    def __init__(self, kernel: Kernel, schedule: Schedule, vectors: Vectors) -> None:
        super().__init__(kernel, schedule, vectors)
        self.inner = len(kernel.extents) - 1
        self.totals: dict[Write, list[Variable]] = {}
        """One for each pass."""
        self.depths: list[int] = []  # the innermost loop that each instruction depends on
        for instruction in kernel.instructions:
            own = _depth(instruction.detail.strides) if type(instruction.detail) is Address else -1
            self.depths.append(max([own, *[self.depths[k] for k in instruction.operands]]))
        self.passes = self._passes()
        self.is_unrolled = isinstance(kernel.extents[-1], int) and self.passes[0] > 0
        self.ranges = [self._range(axis) for axis in range(len(kernel.extents))]

    def _keeps_lanes(self, write: Write) -> bool:
        """Whether the inner loop is unrolled, and each lane has a reduction of its own."""
        return (
            self.is_unrolled
            and write.address.strides[-1] != 0
            and write.address.pointer not in self.schedule.turned
        )

    def _write_depth(self, write: Write) -> int:
        """The innermost loop around the store. Those further in add to a total."""
        strides = write.address.strides
        indexed = [self.depths[k] for k, _ in write.address.gathers]
        if write.kind == "set" or self.inner in indexed:
            return self.inner
        depth = max([_depth(strides[:-1] if self._keeps_lanes(write) else strides), *indexed])
        return self.inner if depth == self.inner - 1 and strides[-1] != 0 else depth

    # Loops

    def nest(self, axis: int) -> None:
        """Emit what is inside the first `axis` loops."""
        b = self.b
        self._compute(axis - 1)
        if axis == 1:
            self._prefetch()
        reductions = [write for write in self.kernel.writes if self._write_depth(write) == axis - 1]
        for write in reductions:
            self.totals[write] = self._new_totals(write, self._total_dtype(write, axis))
        if axis == self.inner and self.is_unrolled:
            for which, counter, count in self._vectors():
                self._body(counter, which, count)
        elif axis == self.inner:
            self._in_blocks(*self._trimmed(*self.ranges[axis]), self.passes[0], self._passes_over)
        elif axis == self.inner - 1 and self.schedule.turned:
            (start, stop), (first, last) = self.ranges[axis:]
            with b.loop(start, stop, panels.ROWS) as row:
                end = b.apply("minimum", row + panels.ROWS, stop)
                with self.panelled(row, end - row, first, last - first):
                    self._outer_loop(axis, row, end)
        elif axis == self.inner - 1 and self.is_unrolled:
            self._in_blocks(*self.ranges[axis], 1, partial(self._outer_loop, axis))
        else:
            self._outer_loop(axis, *self.ranges[axis])
        for write in reductions:
            parts = [part.get() for part in self.totals.pop(write)]
            if self._keeps_lanes(write):
                for which, counter, count in self._vectors():
                    skipped = [b.constant(0)] * (self.inner - axis)
                    with self.on_lanes(self.passes[which], count), self._counting(*skipped, counter):
                        self.write(write, parts[which])
                continue
            parts = [reduce(self._combiner(write), parts)] if len(set(self.passes)) == 1 else parts
            parts = [
                b.fold(x, self._combiner(write), identity(write.kind, write.address.dtype)) for x in parts
            ]
            self.write(write, parts[0] if len(parts) == 1 else self._combiner(write)(*parts))

    def _outer_loop(self, axis: int, start: Value, stop: Value) -> None:
        with self.b.loop(start, stop) as counter, self._counting(counter):
            # Only a nest of long loops can outlast a pass over memory, so only that looks at the status.
            if not all(isinstance(extent, int) for extent in self.kernel.extents[axis + 1 :]):
                self.b.leave_if(~self.b.emit(f"load volatile i64, ptr {self.status}", INT64).equals(0))
            self.nest(axis + 1)

    def _combiner(self, write: Write) -> Callable[[Value, Value], Value]:
        return lambda x, y: self.b.apply(COMBINERS[write.kind], x, y)

    def _new_totals(self, write: Write, dtype: DType) -> list[Variable]:
        return [self.b.variable(self.b.constant(identity(write.kind, dtype), dtype, n)) for n in self.passes]

    def _total_dtype(self, write: Write, axis: int) -> DType:
        """Long sums of float32 are kept in float64."""
        dtype = write.address.dtype
        is_short = axis == self.inner and isinstance(self.kernel.extents[-1], int)
        # What chooses a float64 buffer for lanes that are kept has seen how long their sums are.
        return (
            _DOUBLE
            if write.kind == "add" and dtype == SINGLE and not (is_short or self._keeps_lanes(write))
            else wide(dtype)
        )

    def _passes(self) -> list[int]:
        """The lanes of each pass over the inner loop; 0 is scalar."""
        extent, lanes = self.kernel.extents[-1], self.vectors.lanes
        if extent == 1 or not lanes:
            return [0]
        if isinstance(extent, int) and extent > lanes and self.vectors.masked:
            return [lanes] * -(-extent // lanes)
        if isinstance(extent, int):
            pads = self.vectors.masked and extent > 4 and not any(map(self._masks_slowly, self.addresses))
            return [1 << (extent - 1).bit_length() if pads else extent]  # LLVM takes an odd vector apart
        if not self.vectors.masked:
            return [lanes, 0]
        return [lanes, lanes] if any(map(self._masks_slowly, self.addresses)) else [lanes]

    def _vectors(self) -> Iterator[tuple[int, Value, int | None]]:
        """The passes of an inner loop that is unrolled, each with its counter and the count of its lanes."""
        extent, lanes = self.kernel.extents[-1], self.passes[0]
        assert isinstance(extent, int)
        for which, first in enumerate(range(0, extent, lanes)):
            yield (
                which,
                self.b.constant(first),
                extent - first if extent - first < lanes else None,
            )

    def _masks_slowly(self, address: Address) -> bool:
        """Then only the last vector has a mask. No instruction gathers or scatters 16 bits."""
        is_spread = not isinstance(address.strides[-1], int) or self._has_lanes_of_indices(address)
        return is_spread and is_half(address.dtype)

    def _has_lanes_of_indices(self, address: Address) -> bool:
        return any(self.depths[k] == self.inner for k, _ in address.gathers)

    def _range(self, axis: int) -> tuple[Value, Value]:
        b, extent = self.b, self.number(self.kernel.extents[axis])
        if axis != self.schedule.split or isinstance(self.kernel.extents[axis], int):
            return b.constant(0), extent
        share = self.number((self.schedule.own_arguments,))
        start = self.chunk * share
        return start, b.apply("minimum", start + share, extent)

    def _trimmed(self, start: Value, stop: Value) -> tuple[Value, Value]:
        b, (first, last) = self.b, self.kernel.span
        if first is not None:
            start = b.apply("minimum", b.apply("maximum", start, self.values[first]), stop)
        if last is not None:
            stop = b.apply("maximum", b.apply("minimum", stop, self.values[last]), start)
        return start, stop

    @contextmanager
    def _counting(self, *counters: Value) -> Iterator[None]:
        self.counters += counters
        yield
        del self.counters[-len(counters) :]

    def _in_blocks(self, start: Value, stop: Value, step: int, run: Callable[[Value, Value], None]) -> None:
        """Run a loop whose turns each add one vector to the totals."""
        b, values = self.b, self.kernel.instructions
        long = {
            x: totals
            for x, totals in self.totals.items()
            if totals[0].like.dtype != SINGLE == values[x.value].dtype
        }
        if not long or not self.passes[0]:
            run(start, stop)
            return
        with b.loop(start, stop, _BLOCK * step) as first:
            self.totals |= {write: self._new_totals(write, SINGLE) for write in long}
            run(first, b.apply("minimum", first + _BLOCK * step, stop))
            for write, totals in long.items():
                for total, part in zip(totals, self.totals[write]):
                    total.set(total.get() + b.cast(part.get(), _DOUBLE))
        self.totals |= long

    def _passes_over(self, start: Value, stop: Value) -> None:
        b, (*whole, lanes) = self.b, self.passes
        if whole:
            middle = start + ((stop - start) & -whole[0])
            with b.loop(start, middle, whole[0]) as counter:
                self._body(counter, 0, None)
            start = middle
        with b.loop(start, stop, lanes or 1) as counter:
            self._body(
                counter, len(whole), b.apply("minimum", stop - counter, b.constant(lanes)) if lanes else None
            )

    def _body(self, counter: Value, which: int, count: Value | int | None) -> None:
        b, lanes, scatters = self.b, self.passes[which], []
        with self.on_lanes(lanes, count), self._counting(counter):
            self._compute(self.inner)
            for write in self.kernel.writes:
                value = b.splat(self.values[write.value], lanes)
                if write in self.totals:
                    total = self.totals[write][which]
                    joined = self._combiner(write)(b.cast(value, total.like.dtype), so_far := total.get())
                    total.set(b.select(b.live, joined, so_far) if b.live else joined)
                elif (
                    lanes
                    and write.address.gathers
                    and (write.address.strides[-1] == 0 or self._has_lanes_of_indices(write.address))
                ):
                    scatters.append(write)
                else:
                    self.write(write, value)
            if scatters:
                self.write_lane_by_lane(scatters)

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
            self.counters[0] = b.apply("minimum", now + _AHEAD, self.number(self.kernel.extents[0]) - 1)
            row = b.cast(self._instruction(index), INT64) * self.number((argument,))
            self.counters[0] = now
            self.prefetch(address, row, self.ranges[1:])

    # Instructions

    def _compute(self, depth: int) -> None:
        for k, instruction in enumerate(self.kernel.instructions):
            if self.depths[k] == depth:
                self.values[k] = self._instruction(instruction)
                self.check(k)

    def _instruction(self, instruction: Instruction) -> Value:
        b, (name, dtype, given, detail) = self.b, instruction
        if name == "number":
            bits = b.cast(self.number(detail), BOOL if dtype == BOOL else np.dtype(f"i{dtype.itemsize}"))
            return b.bitcast(bits, dtype)
        if (
            name == "cast"
            and dtype.kind == "u"
            and (source := self.kernel.instructions[given[0]]).name == "position"
        ):
            return self._position(source.detail, dtype)
        if name == "position":
            return self._position(detail, dtype)
        if name == "load":
            return self.load(detail)
        operands = [b.splat(self.values[k], self.lanes) for k in given]
        if name == "cast":
            return b.cast(operands[0], dtype)
        if name in POLYNOMIALS:
            return POLYNOMIALS[name](*operands)
        return b.library(MATH[name], *operands) if name in MATH else b.apply(name, *operands)

    def _position(self, address: Address, dtype: DType) -> Value:
        """In a narrow dtype, a vector of them takes fewer registers."""
        b, lanes = self.b, self.lanes
        first = b.cast(self.affine(address, self.counters) + self.number((address.pointer + 1,)), dtype)
        step = b.splat(b.cast(self.number(address.strides[-1]), dtype), lanes)
        return b.splat(first, lanes) + b.vector(list(range(lanes)), dtype) * step if lanes else first


def _depth(strides: tuple[object, ...]) -> int:
    return max([axis for axis, stride in enumerate(strides) if stride != 0], default=-1)
