"""A program's steps as the CPU runs them."""

from collections.abc import Iterator
from math import inf, prod
from typing import Any, NamedTuple, Protocol

from devicerules_gpu.ir.costs import Cost, cost_of, product_extents
from devicerules_gpu.ir.loops import Buffer, Expressions, Loop
from devicerules_gpu.ir.program import Call, Contraction, Product, Repeat, Step, flattened
from devicerules_gpu.targets.cpu import blas, jit, tiles
from devicerules_gpu.targets.cpu.parallel import launches, operations
from devicerules_gpu.targets.cpu.render import Scheduled, Vectors

_SHORT_LAUNCH = 1 << 13  # scalar operations, which take about as long as a few calls


class Code(Protocol):
    """What a launch runs. Equal ones have the same machine code."""

    def source(self, vectors: Vectors) -> str: ...


_addresses: dict[tuple[jit.Jit, type, Code], int] = {}


class Native(NamedTuple):
    code: Code
    arguments: list[Any]
    chunks: int = 1
    extents: Any = (1,)
    work: int = 0
    """In scalar operations."""
    step: Loop | Product | Contraction | Call | None = None

    def address(self) -> int:
        host = jit.host()
        if (address := _addresses.get(key := (host, type(self.code), self.code))) is None:
            address = _addresses[key] = host.address(self.code.source(host.vectors))
        return address

    def cost(self) -> Cost:
        return cost_of(self.step) if self.step else Cost()


Fitted = Native | Call | Repeat


def fitted(steps: list[Step], e: Expressions, threads: int) -> Iterator[Fitted]:
    """Only a product by tiles is cut up according to `threads`, since no cut changes its result."""
    host = jit.host()
    for step in steps:
        if isinstance(step, Loop):
            for loop, launch, split, chunks, extra in launches(step, e):
                code = Scheduled(launch.kernel, len(launch.arguments), split)
                yield Native(code, launch.arguments + extra, chunks, launch.extents, operations(loop), loop)
        elif isinstance(step, Product) and not tiles.beats_blas(step, host.vectors, host.cpu):
            yield _product(step, blas.Gemm(), *blas.launch(step))
        elif isinstance(step, (Product, Contraction)):
            whole = step if isinstance(step, Contraction) else step.as_contraction()
            yield _product(step, *tiles.launch(whole, host.vectors, max(threads, 2)))
        elif isinstance(step, Repeat):
            yield step._replace(steps=list(fitted(step.steps, e, threads)))
        else:
            yield step


def _product(step: Product | Contraction, code: Code, arguments: list[Any], chunks: int) -> Native:
    extents = product_extents(step)
    return Native(
        code, arguments, chunks, extents, prod(extents) // 4, step
    )  # they take less than a kernel's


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
