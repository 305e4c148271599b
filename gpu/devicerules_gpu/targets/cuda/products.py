"""A batch of matrix products as calls of cuBLAS's strided batched GEMM, which reads transposes in place."""

import itertools
from math import prod

from devicerules_gpu.devices.runtime import Gemm, Matrices
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.program import Product, leading_dimension

_MOST_CALLS = 16  # beyond these, copying the operands costs less than the launches


def gemms(product: Product) -> list[Gemm] | None:
    """None where CuPy's own product serves as well, or no few calls can."""
    *batch, rows, columns = product.result.layout.shape
    terms = product.a.layout.shape[-1]
    layouts = [place.layout.broadcast((*batch, *place.layout.shape[-2:])) for place in product[:3]]
    if not batch or not terms or any(stride < 0 for layout in layouts for stride in layout.strides):
        return None
    *outer, (count, strides) = sorted(_merged(batch, layouts)) or [(1, (0, 0, 0))]
    if prod(extent for extent, _ in outer) > _MOST_CALLS:
        return None

    def matrices(k: int, at: tuple[int, ...]) -> Matrices:
        stored = leading_dimension(layouts[k])
        assert stored is not None
        return Matrices(*stored, strides[k], sum(n * steps[k] for n, (_, steps) in zip(at, outer)))

    return [
        Gemm(matrices(0, at), matrices(1, at), matrices(2, at), rows, columns, terms, count)
        for at in itertools.product(*[range(extent) for extent, _ in outer])
    ]


def _merged(batch: list[int], layouts: list[Layout]) -> list[tuple[int, tuple[int, ...]]]:
    """The extents and strides of the batch's axes, with those joined that all three run through as one."""
    axes: list[tuple[int, tuple[int, ...]]] = []
    for axis, extent in enumerate(batch):
        strides = tuple(layout.strides[axis] for layout in layouts)
        if extent > 1:
            joins = axes and axes[-1][1] == tuple(stride * extent for stride in strides)
            axes.append((extent * (axes.pop()[0] if joins else 1), strides))
    return axes
