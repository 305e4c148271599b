"""A program's steps as the CPU runs them."""

from math import inf, prod
from typing import Any, NamedTuple

from devicerules_gpu.ir.kernel import Kernel
from devicerules_gpu.ir.loops import Buffer, Expressions, Loop
from devicerules_gpu.ir.program import Call, Contraction, Product, Repeat, Step, flattened
from devicerules_gpu.targets.cpu import blas, jit, tiles
from devicerules_gpu.targets.cpu.parallel import launches, operations
from devicerules_gpu.targets.cpu.render import render

_addresses: dict[tuple[jit.Jit, Kernel | None], int] = {}


class Native(NamedTuple):
    kernel: Kernel | None
    """None for a matrix product."""
    arguments: list[Any]
    chunks: int
    own_arguments: int
    extents: Any
    operations: int
    tile: tiles.Tile | None = None
    """That of a product which does without BLAS."""

    def address(self) -> int:
        host = jit.host()
        if self.tile:
            return host.address(tiles.source(self.tile))
        if (key := (host, self.kernel)) not in _addresses:
            source = render(self.kernel, self.own_arguments, host.vectors) if self.kernel else blas.source()
            _addresses[key] = host.address(source)
        return _addresses[key]


Fitted = Native | Call | Repeat


def fitted(steps: list[Step], e: Expressions, threads: int) -> list[Fitted]:
    found: list[Fitted] = []
    for step in steps:
        if isinstance(step, Loop):
            work = operations(step)
            for launch, chunks, private in launches(step, e, threads):
                own = launch.arguments
                found.append(Native(launch.kernel, own + private, chunks, len(own), launch.extents, work))
                work = 0
        elif isinstance(step, Contraction):
            found.append(_tiled(step, threads))
        elif isinstance(step, Product) and tiles.beats_blas(step, jit.host().vectors, jit.host().cpu):
            found.append(_tiled(Contraction(*step, len(step.result.layout.shape) - 2), threads))
        elif isinstance(step, Product):
            extents = (*step.result.layout.shape, step.a.layout.shape[-1])
            work = prod(extents) // 4  # BLAS does several in the time that a kernel does one
            found.append(Native(None, *blas.launch(step, threads), 0, extents, work))
        elif isinstance(step, Repeat):
            found.append(step._replace(steps=fitted(step.steps, e, threads)))
        else:
            found.append(step)
    return found


def _tiled(step: Contraction, threads: int) -> Native:
    tile, arguments, chunks = tiles.launch(step, jit.host().vectors, threads)
    extents = (*step.result.layout.shape, prod(step.b.layout.shape[step.batch : -1]))
    return Native(None, arguments, chunks, 0, extents, prod(extents) // 4, tile)


def is_nest(step: Fitted) -> bool:
    """Whether this is a loop that needs neither Python nor other threads."""
    return type(step) is Repeat and all(type(x) is Native and x.chunks == 1 for x in flattened(step.steps))


def work_of(step: Fitted) -> float:
    if type(step) is Repeat:
        return inf if step.most is None else max(step.most, 1) * sum(map(work_of, step.steps))
    return step.operations if type(step) is Native else 0


def buffers_of(step: Fitted) -> list[Buffer]:
    if isinstance(step, Repeat):  # a later turn may need any of them
        return step.state() + [buffer for each in step.steps for buffer in buffers_of(each)]
    if isinstance(step, Call):
        return [place.buffer for place in (*step.operands, *step.results)]
    return [x for x in step.arguments if type(x) is Buffer]
