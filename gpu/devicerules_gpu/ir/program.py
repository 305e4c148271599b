"""A compiled function before it is fitted to a target: a list of steps over buffers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from devicerules_gpu import indexing
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import Buffer, Expressions, Loop


class Place(NamedTuple):
    buffer: Buffer
    layout: Layout

    def follow(self, steps: tuple[indexing.Step, ...]) -> "Place":
        layout = self.layout.follow(steps)
        assert layout is not None, "a path that is written through must consist of views"
        return Place(self.buffer, layout)


class Call(NamedTuple):
    """A Python function of arrays, whose results are copied into place."""

    name: str
    function: Callable[..., list[Any]]
    operands: list[Place]
    results: list[Place]


class Product(NamedTuple):
    """A batch of matrix products, for BLAS."""

    a: Place
    b: Place
    result: Place

    @staticmethod
    def accepts(layout: Layout) -> bool:
        return leading_dimension(layout) is not None


def leading_dimension(layout: Layout) -> tuple[bool, int] | None:
    """Whether a matrix is stored by columns, and the distance between its rows or columns."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return False, max(down, columns)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return True, max(across, rows)
    return None


Step = Loop | Call | Product


class Program(NamedTuple):
    steps: list[Step]
    inputs: list[Buffer]
    outputs: list[Place]
    expressions: Expressions


def reads(step: Step) -> list[Buffer]:
    if isinstance(step, Loop):
        return [load.detail.buffer for load in step.loads()]
    return [place.buffer for place in (step.operands if isinstance(step, Call) else (step.a, step.b))]


def writes(step: Step) -> list[Buffer]:
    if isinstance(step, Loop):
        return [sink.access.buffer for sink in step.sinks]
    return [place.buffer for place in (step.results if isinstance(step, Call) else (step.result,))]
