"""What a step costs on any target: the bytes that it touches, and its arithmetic."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from devicerules_gpu.ir.loops import MATH, Access, Buffer, Expression, Loop, Origins
from devicerules_gpu.ir.program import Call, Contraction, Product

FUNCTION = 16
"""The operations that an elementary function counts as."""


class Cost(NamedTuple):
    bytes: int = 0
    """An element that is read, or written, many times counts once."""
    operations: int = 0
    origins: Origins = frozenset()


class Timing(NamedTuple):
    """Of one step, in one call of its plan."""

    description: str
    cost: Cost
    """Of one run."""
    runs: int
    seconds: float


def cost_of(step: Loop | Call | Product | Contraction) -> Cost:
    if isinstance(step, Loop):
        loads, stores = [x.detail for x in step.loads()], [sink.access for sink in step.sinks]
        touched = _bytes(loads, step.extents) + _bytes(stores, step.extents)
        return Cost(touched, _arithmetic(step), step.origins)
    places = [*step.operands, *step.results] if isinstance(step, Call) else step[:3]
    touched = sum(min(prod(x.layout.shape), x.buffer.size) * x.buffer.dtype.itemsize for x in places)
    return Cost(touched, 0 if isinstance(step, Call) else 2 * prod(product_extents(step)), step.origins)


def product_extents(step: Product | Contraction) -> tuple[int, ...]:
    """The result's, and last the depth."""
    batch = step.batch if isinstance(step, Contraction) else -2
    return (*step.result.layout.shape, prod(step.b.layout.shape[batch:-1]))


def joined(costs: Sequence[Cost]) -> Cost:
    origins = frozenset().union(*[x.origins for x in costs])
    return Cost(sum(x.bytes for x in costs), sum(x.operations for x in costs), origins)


def _bytes(accesses: list[Access], extents: Sequence[int]) -> int:
    elements: dict[Buffer, int] = defaultdict(int)
    for x in accesses:
        elements[x.buffer] += prod([n for n, stride in zip(extents, x.strides) if stride or x.gathers])
    return sum(min(count, buffer.size) * buffer.dtype.itemsize for buffer, count in elements.items())


def _arithmetic(loop: Loop) -> int:
    axes: dict[Expression, set[int]] = {}  # along which each varies
    total = prod(loop.extents) * sum(sink.kind != "set" for sink in loop.sinks)
    for x in loop.expressions:
        own = (
            {k for k, stride in enumerate(x.detail.strides) if stride} if type(x.detail) is Access else set()
        )
        axes[x] = own.union(*[axes[y] for y in x.operands])
        if x.detail is None:
            total += prod([loop.extents[k] for k in axes[x]]) * (FUNCTION if x.name in MATH else 1)
    return total
