"""A compiled function before it is fitted to a target: a list of steps over buffers."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from devicerules_gpu import indexing
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import Access, Buffer, Expressions, Loop, Origins, Sink
from devicerules_gpu.shapes import row_major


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
    origins: Origins = frozenset()


class Product(NamedTuple):
    """A batch of matrix products, for BLAS."""

    a: Place
    b: Place
    result: Place
    origins: Origins = frozenset()
    accumulates: bool = False
    """Whether it adds to what the result holds. Only the CPU's do."""

    @staticmethod
    def accepts(layout: Layout) -> bool:
        return leading_dimension(layout) is not None

    def as_contraction(self) -> "Contraction":
        return Contraction(*self[:3], len(self.result.layout.shape) - 2, *self[3:])


class Contraction(NamedTuple):
    """The same, where several axes of any strides make up the rows, and several the depth.

    `a` is (batch, rows, depth), `b` is (batch, depth, one axis of columns), and the result is dense. If the
    elements of `a` overlap, this is a convolution.
    """

    a: Place
    b: Place
    result: Place
    batch: int
    """How many axes it has."""
    origins: Origins = frozenset()
    accumulates: bool = False

    def as_product(self, e: Expressions) -> list[Loop | Product]:
        """Through a copy of each operand that is not a matrix already."""
        *lead, columns = self.result.layout.shape
        batch, rows = lead[: self.batch], prod(lead[self.batch :])
        depth = prod(self.b.layout.shape[self.batch : -1])
        copies, matrices = list[Loop | Product](), []
        for place, sides in zip(self[:3], [(rows, depth), (depth, columns), (rows, columns)]):
            shape = (*batch, *sides)
            if (layout := place.layout.reshape(shape)) is None or not Product.accepts(layout):
                buffer, (extents, strides, offset) = Buffer(place.buffer.dtype, prod(shape)), place.layout
                value = e.load(Access(place.buffer, offset, strides))
                copies.append(
                    Loop(extents, [Sink("set", Access(buffer, 0, row_major(extents)), value)], self.origins)
                )
                matrices.append(Place(buffer, Layout.dense(shape)))
            else:
                matrices.append(Place(place.buffer, layout))
        return [*copies, Product(matrices[0], matrices[1], matrices[2], self.origins)]


def leading_dimension(layout: Layout) -> tuple[bool, int] | None:
    """Whether a matrix is stored by columns, and the distance between its rows or columns."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return False, max(down, columns)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return True, max(across, rows)
    return None


class Repeat(NamedTuple):
    """Steps that run again and again, while the counter is below the first carry. They advance it."""

    steps: list[Any]
    counter: Place
    carries: list[Place]
    turns: int | None
    """Their number, if it is known."""
    most: int | None
    """A bound on it, if there is one."""

    def state(self) -> list[Buffer]:
        return [place.buffer for place in (self.counter, *self.carries)]

    def host_turns(self, read: Callable[[Place], Any]) -> Iterator[None]:
        """For running it from Python. `read` fetches the limit."""
        done = 0
        while done < (read(self.carries[0]) if self.turns is None else self.turns):
            yield
            done += 1

    def described(self, lines: list[str]) -> list[str]:
        """`lines` are those of its steps."""
        bound = "" if self.most is None else f" {'' if self.turns else 'at most '}{self.most} times"
        return [f"repeat{bound}:", *[f"  {line}" for line in lines]]


def flattened(steps: Sequence[Any]) -> Iterator[Any]:
    """The steps, with those of each `Repeat` in its place."""
    for step in steps:
        yield from flattened(step.steps) if isinstance(step, Repeat) else (step,)


Step = Loop | Call | Product | Contraction | Repeat


class Program(NamedTuple):
    steps: list[Step]
    inputs: list[Buffer]
    outputs: list[Place]
    expressions: Expressions


def reads(step: Step) -> list[Buffer]:
    if isinstance(step, Repeat):
        return step.state() + [buffer for each in step.steps for buffer in reads(each)]
    if isinstance(step, Loop):
        return [load.detail.buffer for load in step.loads()]
    if isinstance(step, Call):
        return [place.buffer for place in step.operands]
    return [step.a.buffer, step.b.buffer, *[step.result.buffer] * step.accumulates]


def writes(step: Step) -> list[Buffer]:
    if isinstance(step, Repeat):
        return [buffer for each in step.steps for buffer in writes(each)]
    if isinstance(step, Loop):
        return [sink.access.buffer for sink in step.sinks]
    return [place.buffer for place in (step.results if isinstance(step, Call) else (step.result,))]
