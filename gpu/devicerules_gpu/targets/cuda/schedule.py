"""Spreads a loop over blocks and threads, in two stages where one reduction needs many blocks."""

from collections.abc import Iterator, Sequence
from math import prod

from devicerules_gpu.devices.runtime import THREADS
from devicerules_gpu.ir.kernel import Launch, Site, nested
from devicerules_gpu.ir.loops import Access, Buffer, Expression, Expressions, Loop, Sink
from devicerules_gpu.shapes import Shape, row_major
from devicerules_gpu.targets.cuda.render import Mapping, render
from devicerules_gpu.targets.cuda.source import Grid

_WARP = 32
_ENOUGH_BLOCKS = 1024  # to fill a large GPU
_FEWEST_TERMS, _MOST_TERMS = 16, 1024  # for one thread; more would cost a float32 sum its accuracy
_BATCH, _LONGEST_BATCHED = 4, 48  # terms; instructions
_WIDE_FROM = 1 << 30  # elements; this leaves room for a block that runs past the end


def part_of(loop: Loop, sinks: list[Sink], extents: Shape | None = None) -> Loop:
    """A loop for these sinks, which may use the expressions of `loop`."""
    part = Loop(loop.extents if extents is None else extents, [], loop.origins)
    part.sinks, part.forwarded = sinks, loop.forwarded

    def collect(x: Expression) -> None:
        if x not in part.expressions:
            for operand in (loop.forwarded[x],) if x in loop.forwarded else x.operands:
                collect(operand)
            part.expressions[x] = None

    for sink in sinks:
        for x in (*[gather.position for gather in sink.access.gathers], sink.value):
            collect(x)
    return part


def dense_over(extents: Shape, axes: Sequence[int]) -> tuple[int, ...]:
    """Strides that count through `axes` in row-major order, and ignore the other loops."""
    strides = dict(zip(axes, row_major(tuple([extents[axis] for axis in axes]))))
    return tuple([strides.get(axis, 0) for axis in range(len(extents))])


def grids(loop: Loop, e: Expressions) -> Iterator[Grid]:
    """Threads are laid out for one reduction, so sinks that reduce other axes get a kernel of their own."""
    groups: dict[tuple[int, ...], list[Sink]] = {}
    for sink in loop.sinks:
        groups.setdefault(_reduced_axes(sink), []).append(sink)
    if len(groups) > 1 and (others := groups.pop((), None)):
        next(iter(groups.values())).extend(others)
    for reduced, sinks in groups.items():
        yield from _stages(part_of(loop, sinks), reduced, e)


def _reduced_axes(sink: Sink) -> tuple[int, ...]:
    if sink.kind == "set" or sink.access.gathers:
        return ()
    return tuple([axis for axis, stride in enumerate(sink.access.strides) if stride == 0])


def _stages(loop: Loop, reduced: tuple[int, ...], e: Expressions) -> Iterator[Grid]:
    axes = nested(loop)
    kept = tuple([bool(reduced) and axis not in reduced for _, axis in axes]) or (False,)
    rows = prod([extent for (extent, _), is_kept in zip(axes, kept) if is_kept])
    terms = prod(loop.extents) // rows
    lanes = _lanes(rows, terms, kept[-1]) if reduced else THREADS
    tiles = -(-rows * lanes // THREADS)
    each = _terms_per_thread(-(-terms // lanes), tiles, bool(reduced))
    parts = -(-terms // (each * lanes))
    reduces = tuple([bool(_reduced_axes(sink)) for sink in loop.sinks])
    second: list[Sink] = []
    row_axes = [axis for axis in range(len(loop.extents)) if axis not in reduced]
    if reduced and parts > 1:
        second = _through_partials(loop, row_axes, parts, e)
    launch = Launch(loop, axes)
    arguments = [0 if type(x) is Site else x for x in launch.arguments]
    wide = max(rows * terms, *[_reach(access, loop.extents) for access in loop.accesses()]) >= _WIDE_FROM
    fresh = tuple([sink.fresh for sink in loop.sinks])
    batch = _BATCH if each >= _BATCH and len(launch.kernel.instructions) <= _LONGEST_BATCHED else 1
    source = render(launch.kernel, Mapping(kept, lanes, batch, reduces, fresh, wide), len(arguments))
    description = f"{' x '.join(map(str, launch.extents))}: {launch.kernel.summary()}"
    yield Grid(source, tiles * parts, [*arguments, rows, terms, each * lanes, tiles], description, loop)
    if second:
        yield from grids(Loop((parts, *[loop.extents[axis] for axis in row_axes]), second, loop.origins), e)


def _reach(access: Access, extents: Shape) -> int:
    """A bound on the offsets of an access, from where it starts."""
    gathered = sum(abs(gather.stride) * gather.length for gather in access.gathers)
    return gathered + sum(abs(stride) * extent for stride, extent in zip(access.strides, extents))


def _lanes(rows: int, terms: int, rows_are_innermost: bool) -> int:
    """How many threads share a row: enough for whole warps to read side by side, and to fill the GPU."""
    if rows_are_innermost:
        least, most = 1, THREADS // min(_power_of_two(rows), _WARP)
    else:
        least, most = _WARP, THREADS
    wanted = _power_of_two(min(-(-_ENOUGH_BLOCKS * THREADS // rows), -(-terms // _BATCH)))
    return min(max(wanted, least), most, _power_of_two(terms))


def _terms_per_thread(in_all: int, tiles: int, reduces: bool) -> int:
    """A thread's share of a row. If that is less than `in_all`, more blocks take the rest."""
    filling = in_all * tiles // _ENOUGH_BLOCKS
    if not reduces:
        return _BATCH if filling else 1
    if in_all <= 4 * _FEWEST_TERMS:  # too few to repay a second stage
        return in_all
    return min(max(filling // _BATCH * _BATCH, _FEWEST_TERMS), _MOST_TERMS)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _through_partials(loop: Loop, row_axes: list[int], parts: int, e: Expressions) -> list[Sink]:
    """Send each block's totals to a buffer instead. Returns the sinks that finish the reductions."""
    shape = tuple([loop.extents[axis] for axis in row_axes])
    finishing = []
    for k, sink in enumerate(loop.sinks):
        if not _reduced_axes(sink):
            continue
        partials, final = Buffer(sink.value.dtype, parts * prod(shape)), sink.access
        # In the final buffer's order, so that loops which ran through that as one do so here too.
        order = sorted(row_axes, key=lambda axis: -abs(final.strides[axis]))
        strides = dense_over(loop.extents, order)
        loop.sinks[k] = sink._replace(access=Access(partials, 0, strides), fresh=True)
        partial = e.load(Access(partials, 0, (prod(shape), *[strides[axis] for axis in row_axes])))
        final = final._replace(strides=(0, *[final.strides[axis] for axis in row_axes]))
        finishing.append(sink._replace(access=final, value=partial))
    return finishing
