"""Products whose derivatives are exact at every order.

Where factors are zero, the rules of `prod` and `mulindex` are exact up to the second derivative. Beyond
that, these functions take running products instead, which are slower.
"""

from math import prod

from devicerules.core.graph import has_order
from devicerules.core.primitive import Value, spec_of, table
from devicerules.rules.vocabulary import op
from devicerules_gpu import shapes
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Axes
from devicerules_gpu.sizes.size import estimate
from devicerules_gpu.updates import POSITION


def product(x: Value, axes: Axes) -> Value:
    if estimate(spec_of(x).size) < 2 or not has_order(x, 3):
        return op.prod(x, axes)
    shape, merged = shapes.reduced(x.shape, axes), axes or tuple(range(len(x.shape)))
    kept = [axis for axis in range(len(x.shape)) if axis not in merged]
    rows = op.reshape(op.transpose(x, (*merged, *kept)), (spec_of(x).size // prod(shape), prod(shape)))
    return op.reshape(op.getindex(op.cumprod(rows, 0), Index.basic(rows.shape, -1)), shape)


def multiplied_at(x: Value, factors: Value, index: Index) -> Value:
    like, selected = spec_of(x), index.selected(x.shape)
    if not index.arrays or not prod(selected) or not has_order(factors, 3):
        return table.mulindex(x, factors, index)
    flat = (prod(selected),)
    places = op.reshape(op.getindex(op.positions(like.with_dtype(POSITION)), index), flat)
    order = Index((), (op.argsort(places, 0),))
    places = op.getindex(places, order)
    factors = op.getindex(op.reshape(op.broadcast(factors, selected), flat), order)
    # Sorted, each element's factors are a run. The product so far starts afresh with each run.
    first = (places != op.previous(places, 0)) | (op.positions(spec_of(places)) == 0)
    so_far = op.recurrence(op.where(first, 0, factors), op.where(first, factors, 0), 0)
    running = op.where(first, factors, so_far * factors)
    ones = op.full(1, like.with_shape((like.size,)))
    return x * op.reshape(op.setindex(ones, running, Index((), (places,))), like.shape)


op.mulindex = multiplied_at
