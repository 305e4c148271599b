"""Matrix products by a kernel of our own, which keeps a tile of the result in registers.

It reads `a` where it lies, one element at a time, so any strides serve and a convolution needs no matrix of
patches. Only `b` is copied, a panel at a time. No sum is split between threads.
"""

import itertools
from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

import numpy as np

from devicerules_gpu.ir.costs import product_extents
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import INT64, Access, Buffer, coalesce
from devicerules_gpu.ir.program import Contraction, Product
from devicerules_gpu.shapes import DType
from devicerules_gpu.targets.cpu import blas
from devicerules_gpu.targets.cpu.builder import SIGNATURE, Builder, Value, Variable, Vectors, type_of
from devicerules_gpu.targets.cpu.parallel import Split
from devicerules_gpu.targets.cpu.pipelines import Stage, agreed, period

SPEED = 8
"""The terms that a product takes in the time that a kernel does one operation."""

_PANEL_DEPTH = 256
_WORTH_A_PANEL = 256  # rows
_PART_BYTES = 1 << 19  # of `a`, which stay in the second cache while the panels go by
_WORD = np.dtype("i4")


class Tile(NamedTuple):
    dtype: DType
    rows: int
    vectors: int
    lanes: int
    transposes: bool
    """Whether the elements of each column of `b` lie side by side."""

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def source(self, vectors: Vectors) -> str:
        return _Writer(self).b.function(f"@kernel{SIGNATURE}")


class _Sizes(NamedTuple):
    """A launch's arguments, after the three buffers and their offsets. The lists of axes follow them."""

    jobs: int
    share: int
    """The jobs of one chunk."""
    rows: int
    columns: int
    depth: int
    part_rows: int
    part_columns: int
    column_stride: int
    accumulates: int
    batch_axes: int
    row_axes: int
    depth_axes: int
    """Where a list starts. It has its length, and from the last axis on, an extent and two strides."""


_SIZES_AT = 6


def beats_blas(product: Product, vectors: Vectors, cpu: str) -> bool:
    """BLAS copies both operands, which only large matrices repay, and on AMD's Zen not even those.

    This is tuned for AVX-512 alone.
    """
    (rows, depth), columns = product.a.layout.shape[-2:], product.b.layout.shape[-1]
    return vectors.masked and 0 < min(rows, columns, depth) <= (inf if cpu.startswith("znver") else 512)


def stage(step: Contraction) -> Stage | None:
    """A pipeline divides the first of its result's axes that has a length."""
    (*lead, columns), depth = step.result.layout.shape, product_extents(step)[-1]
    if prod(lead) == 1:
        return None
    axis, extent = next((k, n) for k, n in enumerate(lead) if n > 1)

    def period_of(layout: Layout) -> int | None:
        others = [pair for k, pair in enumerate(zip(layout.shape, layout.strides)) if k != axis]
        return (
            period(others, layout.offset, extent, layout.strides[axis])
            if layout.shape[axis] == extent
            else None
        )

    periods = [
        (x.buffer, period_of(x.layout) if k != 1 or axis < step.batch else None)
        for k, x in enumerate(step[:3])
    ]
    most = extent if axis < step.batch else max(prod(lead) // _WORTH_A_PANEL, 1)
    return Stage(step, Split(0, extent, most), agreed(periods), prod(lead) * columns * depth // SPEED)


def launch(
    step: Contraction, vectors: Vectors, threads: int, share: int | None = None
) -> tuple[Tile, list[int | Buffer], int]:
    """The kernel, its arguments and the number of chunks. A pipeline gives a chunk's `share` of its axis."""
    (*lead, columns), dtype = step.result.layout.shape, step.result.buffer.dtype
    batch, split = lead[: step.batch], len(lead)
    a, b = (x.layout.broadcast((*batch, *x.layout.shape[step.batch :])) for x in step[:2])
    rows, depth = prod(lead[step.batch :]), prod(a.shape[split:])
    transposes = b.strides[-1] != 1 and b.strides[step.batch : -1] == (1,)
    tile = _tile(dtype, columns, vectors, transposes)
    chunks = blas.threads_for(prod(lead) * columns * depth, threads)
    row_parts, column_parts = -(-rows * min(depth, _PANEL_DEPTH) * dtype.itemsize // _PART_BYTES), 1
    if prod(batch) * row_parts < 4 * chunks and not share:
        if columns > max(rows, chunks * tile.columns):
            column_parts = chunks
        else:
            row_parts += -row_parts % chunks
    part_rows, part_columns = _share(rows, row_parts, tile.rows), _share(columns, column_parts, tile.columns)
    extent = next((n for n in lead if n > 1), 1)
    if share and prod(batch) == 1:
        part_rows = rows // extent * share
    jobs = prod(batch) * -(-rows // part_rows) * -(-columns // part_columns)
    if share:
        each = 1 if prod(batch) == 1 else jobs // extent * share
    else:
        each = -(-jobs // (4 * chunks)) if chunks > 1 else jobs
    lists = [
        _axes(batch, a.strides[: step.batch], b.strides[: step.batch]),
        _axes(lead[step.batch :], *[a.strides[step.batch : split]] * 2),
        _axes(a.shape[split:], a.strides[split:], b.strides[step.batch : -1]),
    ]
    starts = [_SIZES_AT + len(_Sizes._fields) + sum(map(len, lists[:k])) for k in range(3)]
    arguments: list[int | Buffer] = [
        x for place in step[:3] for x in (place.buffer, place.layout.offset * dtype.itemsize)
    ]
    arguments += _Sizes(
        jobs, each, rows, columns, depth, part_rows, part_columns, b.strides[-1], step.accumulates, *starts
    )
    return tile, arguments + [word for words in lists for word in words], -(-jobs // each)


def _tile(dtype: DType, columns: int, vectors: Vectors, transposes: bool) -> Tile:
    lanes = vectors.lanes * 4 // dtype.itemsize
    needed, most = -(-columns // lanes), 4 if vectors.masked else 2  # of 32 registers, or of 16
    count = -(-needed // -(-needed // most))
    return Tile(dtype, 6 if count == most else 8, count, lanes, transposes)


def _share(length: int, parts: int, unit: int) -> int:
    return -(-length // (parts * unit)) * unit


def _axes(extents: Sequence[int], first: Sequence[int], second: Sequence[int]) -> list[int]:
    accesses = [Access(None, 0, tuple(strides)) for strides in (first, second)]  # type: ignore[arg-type]
    axes = coalesce(extents, [k for k, n in enumerate(extents) if n > 1], accesses)
    words = [word for n, k in reversed(axes) for word in (n, first[k], second[k])] or [1, 0, 0]
    return [len(words) // 3, *words]


def _divided(x: Value, y: Value) -> tuple[Value, Value]:
    quotient = x.builder.emit(f"udiv {x}, {y.text}", INT64)
    return quotient, x - quotient * y


class _Walk:
    """Goes through a list of axes in row-major order, with an offset for each of their two strides."""

    def __init__(self, axes: Value, start: Value) -> None:
        b = self._b = axes.builder
        self._axes, self._position, self._run_end = axes, b.variable(start), b.variable(start)
        self._offsets = [b.variable(start) for _ in range(2)]
        self._seek()

    def _seek(self) -> None:
        b, position = self._b, self._position.get()
        run = b.word(self._axes + 1)
        self._run_end.set(position + run - _divided(position, run)[1])
        rest = b.variable(position)
        for offset in self._offsets:
            offset.set(b.constant(0))
        with b.loop(self._axes + 1, self._axes + b.word(self._axes) * 3, 3) as at:
            outer, counter = _divided(rest.get(), b.word(at))
            rest.set(outer)
            for k, offset in enumerate(self._offsets, start=1):
                offset.set(offset.get() + counter * b.word(at + k))

    def offsets(self) -> list[Value]:
        return [offset.get() for offset in self._offsets]

    def advance(self) -> None:
        b = self._b
        self._position.set(self._position.get() + 1)
        for k, offset in enumerate(self._offsets, start=2):
            offset.set(offset.get() + b.word(self._axes + k))
        with b.rarely(self._position.get().equals(self._run_end.get())):
            self._seek()


class _Writer:
    def __init__(self, tile: Tile) -> None:
        b = self.b = Builder()
        self._tile, self._vector = tile, b.constant(0, tile.dtype, tile.lanes)
        self._size = dict(zip(_Sizes._fields, [b.word(_SIZES_AT + k) for k in range(len(_Sizes._fields))]))
        self._panel = b.allocate(f"[{_PANEL_DEPTH * tile.vectors} x {self._vector.type}], align 64")
        self._depth_offsets = [b.allocate(f"[{_PANEL_DEPTH} x i64]") for _ in range(2)]
        with b.loop(b.constant(0), b.apply("minimum", self._size["depth"], b.constant(_PANEL_DEPTH))) as k:
            for j in range(tile.vectors * tile.transposes):  # or a subnormal beyond the last column is slow
                self._in_panel(k, j).set(self._vector)
        first = Value(b, "%chunk", INT64) * self._size["share"]
        with b.loop(first, b.apply("minimum", first + self._size["share"], self._size["jobs"])) as job:
            self._job(job)

    def _at(self, pointer: str, offset: Value) -> str:
        return self.b.element(pointer, offset, self._tile.dtype)

    def _buffer(self, k: int, offset: Value) -> str:
        b = self.b
        return self._at(b.buffer(b.word(2 * k), b.word(2 * k + 1)), offset)

    def _depth_offset(self, operand: int, k: Value) -> Variable:
        return Variable(self.b.raw(f"getelementptr i64, ptr {self._depth_offsets[operand]}, {k}"), k)

    def _in_panel(self, k: Value, vector: int) -> Variable:
        return Variable(
            self._at(self._panel, k * self._tile.columns + vector * self._tile.lanes), self._vector
        )

    def _part(self, job: Value, name: str) -> tuple[Value, Value, Value]:
        """What is left of the job's number, and where its rows or its columns start and stop."""
        whole, part = self._size[name], self._size[f"part_{name}"]
        job, k = _divided(job, _divided(whole + part - 1, part)[0])
        return job, k * part, self.b.apply("minimum", k * part + part, whole)

    def _job(self, job: Value) -> None:
        b, size, tile = self.b, self._size, self._tile
        job, first_column, end_column = self._part(job, "columns")
        matrix, first_row, end_row = self._part(job, "rows")
        offsets = [*_Walk(size["batch_axes"], matrix).offsets(), matrix * size["rows"] * size["columns"]]
        left, right, result = (self._buffer(k, offset) for k, offset in enumerate(offsets))
        along = _Walk(size["depth_axes"], b.constant(0))
        with b.loop(b.constant(0), size["depth"], _PANEL_DEPTH) as done:
            depth = b.apply("minimum", size["depth"] - done, b.constant(_PANEL_DEPTH))
            with b.loop(b.constant(0), depth) as k:
                for operand, offset in enumerate(along.offsets()):
                    self._depth_offset(operand, k).set(offset)
                along.advance()
            with b.loop(first_column, end_column, tile.columns) as column:
                width = b.apply("minimum", end_column - column, b.constant(tile.columns))
                pack = self._pack_transposed if tile.transposes else self._pack
                pack(self._at(right, column * size["column_stride"]), width, depth)
                down = _Walk(size["row_axes"], first_row)
                with b.loop(first_row, end_row, tile.rows) as row:
                    sources, targets = self._rows(down, row, end_row)
                    for x, j in itertools.product(targets, range(tile.vectors)):
                        b.prefetch(self._at(result, x + column + j * tile.lanes))
                    totals = self._multiplied([self._at(left, x) for x in sources], depth)
                    self._add(
                        [self._at(result, x + column) for x in targets],
                        totals,
                        width,
                        done + size["accumulates"] > 0,
                    )

    def _rows(self, down: _Walk, first: Value, end: Value) -> tuple[list[Value], list[Value]]:
        """Where a tile's rows are in `a` and in the result. Its first stands for any beyond the end."""
        sources, targets, b = [down.offsets()[0]], [], self.b
        for k in range(self._tile.rows):
            sources.append(b.select(first + k < end, down.offsets()[0], sources[0]))
            targets.append(b.select(first + k < end, first + k, first) * self._size["columns"])
            down.advance()
        return sources[1:], targets

    def _masks(self, width: Value) -> list[Value]:
        b, lanes = self.b, self._tile.lanes
        limit = b.splat(b.cast(width, _WORD), lanes)
        return [
            b.vector(list(range(k, k + lanes)), _WORD) < limit for k in range(0, self._tile.columns, lanes)
        ]

    def _load(self, pointer: str, mask: Value) -> Value:
        return self.b.masked_load(pointer, mask, self._tile.dtype)

    def _pack(self, corner: str, width: Value, depth: Value) -> None:
        b, tile, stride, zero = self.b, self._tile, self._size["column_stride"], self.b.constant(0)
        adjacent = b.select(stride.equals(1), width, 0)
        masks = self._masks(adjacent)
        with b.loop(zero, depth) as k:
            row = self._at(corner, self._depth_offset(1, k).get())
            for j, mask in enumerate(masks):
                self._in_panel(k, j).set(self._load(self._at(row, b.constant(j * tile.lanes)), mask))
        with b.loop(adjacent, width) as column:
            source, target = self._at(corner, column * stride), self._at(self._panel, column)
            with b.loop(zero, depth) as k:
                element = self._element(self._at(source, self._depth_offset(1, k).get()))
                b.lines.append(f"store {element}, ptr {self._at(target, k * tile.columns)}")

    def _pack_transposed(self, corner: str, width: Value, depth: Value) -> None:
        b, lanes, zero = self.b, self._tile.lanes, self.b.constant(0)
        with b.loop(zero, width, lanes) as first, b.loop(zero, depth, lanes) as k:
            mask, start = self._masks(depth - k)[0], self._at(corner, self._depth_offset(1, k).get())
            columns = [b.apply("minimum", first + j, width - 1) for j in range(lanes)]
            square = [self._load(self._at(start, j * self._size["column_stride"]), mask) for j in columns]
            for j, row in enumerate(b.transposed(square)):
                Variable(self._at(self._panel, (k + j) * self._tile.columns + first), row).set(row)

    def _element(self, pointer: str) -> Value:
        return self.b.emit(f"load {type_of(self._tile.dtype)}, ptr {pointer}", self._tile.dtype)

    def _multiplied(self, rows: list[str], depth: Value) -> list[list[Value]]:
        b, tile = self.b, self._tile
        totals = [[b.variable(self._vector) for _ in range(tile.vectors)] for _ in rows]
        with b.loop(b.constant(0), depth) as k:
            offset = self._depth_offset(0, k).get()
            b.prefetch(self._at(rows[-1], offset + 2 * tile.rows))  # for when `a` is transposed
            vectors = [self._in_panel(k, j).get() for j in range(tile.vectors)]
            for row, sums in zip(rows, totals):
                factor = b.splat(self._element(self._at(row, offset)), tile.lanes)
                for vector, total in zip(vectors, sums):
                    total.set(b.intrinsic("fmuladd", factor, vector, total.get()))
        return [[total.get() for total in sums] for sums in totals]

    def _add(self, rows: list[str], totals: list[list[Value]], width: Value, is_begun: Value) -> None:
        """All loads come before the stores, so a row that stands for several is added once."""
        b, lanes, stores = self.b, self._tile.lanes, []
        masks = list(zip(self._masks(b.select(is_begun, width, 0)), self._masks(width)))
        for row, sums in zip(rows, totals):
            for j, (total, (earlier, within)) in enumerate(zip(sums, masks)):
                pointer = self._at(row, b.constant(j * lanes))
                stores.append((pointer, within, total + self._load(pointer, earlier)))
        for store in stores:
            b.masked_store(*store)
