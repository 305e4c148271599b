"""A program's steps as the CPU runs them."""

from collections.abc import Iterator, Sequence
from math import inf, prod
from typing import Any, NamedTuple, Protocol

from devicerules_gpu.ir.costs import Cost, cost_of, joined, product_extents
from devicerules_gpu.ir.kernel import SHORT, Launch, nested, reduces_inner_loops
from devicerules_gpu.ir.loops import Access, Buffer, Expressions, Loop
from devicerules_gpu.ir.program import Call, Contraction, Product, Repeat, Step, flattened
from devicerules_gpu.targets.cpu import blas, elimination, jit, parallel, parts, pipelines, tiles
from devicerules_gpu.targets.cpu.accessing import Schedule
from devicerules_gpu.targets.cpu.builder import Vectors
from devicerules_gpu.targets.cpu.panels import Transposer
from devicerules_gpu.targets.cpu.pipelines import InTurn, Pipeline, Stage
from devicerules_gpu.targets.cpu.render import Scheduled

_SHORT_LAUNCH = 1 << 13  # scalar operations, which take about as long as a few calls
_WORTH_CUTTING = 1024  # turns


class Code(Protocol):
    """What a launch runs. Equal ones have the same machine code."""

    def source(self, vectors: Vectors) -> str: ...


_addresses: dict[tuple[jit.Jit, type, Code], int] = {}


class Entry(NamedTuple):
    """Among a launch's arguments: the address of some code."""

    code: Code

    def address(self) -> int:
        host = jit.host()
        if (address := _addresses.get(key := (host, type(self.code), self.code))) is None:
            address = _addresses[key] = host.address(self.code.source(host.vectors))
        return address


class Native(NamedTuple):
    code: Code
    arguments: list[Any]
    chunks: int = 1
    extents: Any = (1,)
    work: int = 0
    """In scalar operations."""
    step: Loop | Product | Contraction | Call | None = None
    stages: Sequence["Native"] = ()
    """Those of a pipeline."""

    def cost(self) -> Cost:
        return cost_of(self.step) if self.step else joined([x.cost() for x in self.stages])


Fitted = Native | Call | Repeat


class Fitter:
    def __init__(self, e: Expressions, threads: int, homes: dict[Buffer, Buffer]) -> None:
        """Only a product by tiles is cut up according to `threads`, since no cut changes its result."""
        self._e, self._threads, self._host = e, max(threads, 2), jit.host()
        self._homes = homes

    def fitted(self, steps: Sequence[Step]) -> Iterator[Fitted]:
        pipeline = Pipeline(self._homes)
        for step in map(self._by_tiles, steps):
            is_small = isinstance(step, Loop) and prod(step.extents) < _WORTH_CUTTING
            stage = None if is_small and not pipeline.stages else self._stage(step)
            if stage and pipeline.stages and pipeline.takes(stage):
                pipeline.add(stage)
                continue
            if pipeline.stages and not (
                pipeline.ignores(step) and (not stage or stage.work * 4 < pipeline.stages[0].work)
            ):
                yield from self._together(pipeline)
                pipeline = Pipeline(self._homes)
            if stage and not is_small and not pipeline.stages:
                pipeline.add(stage)
            else:
                yield from self._alone(step)
        yield from self._together(pipeline)

    def _by_tiles(self, step: Step) -> Step:
        suits = isinstance(step, Product) and tiles.beats_blas(step, self._host.vectors, self._host.cpu)
        return step.as_contraction() if isinstance(step, Product) and suits else step

    def _alone(self, step: Step) -> Iterator[Fitted]:
        if isinstance(step, Loop):
            yield from self._in_chunks([step], [None])
        elif isinstance(step, Product):
            yield _product(step, blas.Gemm(), *blas.launch(step))
        elif isinstance(step, Contraction):
            yield _product(step, *tiles.launch(step, self._host.vectors, self._threads))
        elif isinstance(step, Repeat):
            yield step._replace(steps=list(self.fitted(step.steps)))
        elif moves := parts.move(step, self._e):
            loop, stand_in, whole = moves
            for native in self._alone(loop):
                assert isinstance(native, Native)
                yield native._replace(arguments=[whole if x is stand_in else x for x in native.arguments])
        elif found := elimination.launch(step):
            code, arguments, chunks, work = found
            yield Native(code, arguments, chunks, step.operands[0].layout.shape, work, step)
        else:
            yield step

    def _together(self, pipeline: Pipeline) -> Iterator[Fitted]:
        steps = [stage.step for stage in pipeline.stages]
        if len(steps) > 1 and (shares := pipeline.shares())[0] < pipeline.stages[0].split.extent:
            yield from self._in_chunks(steps, shares)
        else:
            for step in steps:
                yield from self._alone(step)

    def _in_chunks(self, steps: Sequence[Step], shares: Sequence[int | None]) -> Iterator[Fitted]:
        before, stages, after = list[Loop](), list[Native](), list[Loop]()
        for step, share in zip(steps, shares):
            if isinstance(step, Loop):
                native, copies = self._kernel(step, share)
                before, after = before + copies.before, after + copies.after
            else:
                assert isinstance(step, Contraction)
                native = _product(step, *tiles.launch(step, self._host.vectors, self._threads, share))
            stages.append(native)
        for loop in before:
            yield from self._alone(loop)
        if len(stages) == 1:
            yield stages[0]
        else:
            listed = [word for x in stages for word in (Entry(x.code), 2 + len(x.arguments), *x.arguments)]
            yield Native(
                InTurn(), [*listed, 0], stages[0].chunks, work=sum(x.work for x in stages), stages=stages
            )
        for loop in after:
            yield from self._alone(loop)

    def _arranged(self, loop: Loop) -> tuple[parallel.Axes, list[Access], parallel.Split]:
        axes = nested(loop, for_vectors=True)
        turned = parallel.turned(loop, axes) if self._host.vectors.has_masked_moves else []
        return axes, turned, parallel.split_of(loop, axes, bool(turned))

    def _kernel(self, loop: Loop, share: int | None) -> tuple[Native, parallel.Copies]:
        work, is_large = parallel.operations(loop), prod(loop.extents) >= _WORTH_CUTTING
        if share is None and not is_large:
            axes, turned, place, share, chunks = nested(loop), list[Access](), 0, _WORTH_CUTTING, 1
        else:
            axes, turned, split = self._arranged(loop)
            place, share = split.place, share or split.share(work)
            chunks = -(-split.extent // share)
        copies = parallel.with_copies(loop, axes, place, chunks, self._e)
        launch = Launch(
            loop,
            axes,
            parallel.longest_short(loop, axes, self._host.vectors.lanes)
            if place == 0 and self._host.vectors.masked
            else SHORT,
        )
        panels = [
            address for x, address in launch.addresses if x in turned and launch.kernel.span == (None, None)
        ]
        streamed = [
            y.pointer for x, y in launch.addresses if is_large and x.buffer and parallel.is_streamed(loop, x)
        ]
        schedule = Schedule(len(launch.arguments), place, tuple([x.pointer for x in panels]), tuple(streamed))
        code = Scheduled(launch.kernel, schedule)
        extra = [share, *[Entry(Transposer(x.dtype.itemsize)) for x in panels], *copies.arguments]
        return Native(code, launch.arguments + extra, chunks, launch.extents, work, loop), copies

    def _stage(self, step: Step) -> Stage | None:
        if isinstance(step, Contraction):
            return tiles.stage(step)
        if not isinstance(step, Loop) or not step.extents:
            return None
        axes, _, split = self._arranged(step)
        extent, axis = axes[split.place]

        strides = {
            x: [x.access.strides[k] for _, k in axes] for x in step.sinks if parallel.is_long_sum(step, x)
        }
        late = {x.access.buffer for x, each in strides.items() if not reduces_inner_loops(each)}

        def period(x: Access) -> int | None:
            others = [(n, x.strides[k]) for n, k in axes if k != axis]
            return (
                None
                if x.gathers or x.buffer in late
                else pipelines.period(others, x.offset, extent, x.strides[axis])
            )

        moves = [x.detail for x in step.loads()] + [sink.access for sink in step.sinks]
        return Stage(
            step, split, pipelines.agreed([(x.buffer, period(x)) for x in moves]), parallel.operations(step)
        )


def _product(step: Product | Contraction, code: Code, arguments: list[Any], chunks: int) -> Native:
    extents = product_extents(step)
    return Native(code, arguments, chunks, extents, prod(extents) // tiles.SPEED, step)


def is_native(step: Fitted) -> bool:
    return all(type(x) is Native for x in flattened([step]))


def is_nest(step: Fitted) -> bool:
    """Whether this is a loop of launches so short that it repays being compiled as a whole."""
    if type(step) is not Repeat or not all(
        type(x) is Native and x.chunks == 1 for x in flattened(step.steps)
    ):
        return False
    works = [x.work for x in flattened(step.steps)]
    return sum(works) <= _SHORT_LAUNCH * len(works)


def work_of(step: Fitted) -> float:
    if type(step) is Repeat:
        return inf if step.most is None else max(step.most, 1) * sum(map(work_of, step.steps))
    return step.work if type(step) is Native else 0


def buffers_of(step: Fitted) -> list[Buffer]:
    if isinstance(step, Repeat):  # a later turn may need any of them
        return step.state() + [buffer for each in step.steps for buffer in buffers_of(each)]
    if isinstance(step, Call):
        return [place.buffer for place in (*step.operands, *step.results)]
    return [x for x in step.arguments if type(x) is Buffer]
