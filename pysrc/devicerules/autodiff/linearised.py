"""Whole Jacobians from one tape, many rows or columns at a time."""

from collections.abc import Sequence

import numpy as np

from devicerules.autodiff.backward import Backward, Record
from devicerules.autodiff.batching import Batch
from devicerules.autodiff.quick import QuickTape
from devicerules.autodiff.stretches import Stretch
from devicerules.autodiff.tape import Variable
from devicerules.core.context import context
from devicerules.core.primitive import Batched, Value
from devicerules.rules.masks import Masked
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.dtypes import is_floating, is_half
from devicerules_gpu.indexing import Index
from devicerules_gpu.sizes.size import estimate, is_flexible
from devicerules_gpu.updates import POSITION

MOST_ELEMENTS = 1 << 23
"""In all the cotangents of one batch of rows."""

_TALL = 4  # columns cost one more walk, and an overflow among them costs all the rows


class Linearised:
    """A tape's records, whose first slots are its inputs."""

    def __init__(self, records: dict[int, Record], inputs: Sequence[Spec], may_batch: bool) -> None:
        self._records, self._inputs = records, inputs
        self._may_batch = may_batch and not context.debugging
        # A chain of writes shares one cotangent.
        size = sum(like.size for like, pull, *_ in records.values() if not getattr(pull, "is_write", False))
        self._at_once = max(MOST_ELEMENTS // (estimate(size) or 1), 1) if self._may_batch else 1

    def jacobians(self, results: Sequence[Variable]) -> list[list[Value]]:
        """For each result and each input, an array of shape `result.shape + input.shape`."""
        if self._suits_columns(results):
            found = self._by_columns(results)
            # The two modes overflow in different places, and spread a NaN in different directions.
            if all(np.isfinite(x).all() for block in found for x in block):
                return found
        return [self._by_rows(x) for x in results]

    def _suits_columns(self, results: Sequence[Variable]) -> bool:
        """They need their data at hand to be checked, a wide range, and room for what a checkpoint forgot."""
        if context.graph or sum(x.like.size for x in results) <= _TALL * sum(x.size for x in self._inputs):
            return False
        is_at_hand = all(isinstance(x.value, (np.ndarray, np.generic)) for x in results)
        if not (self._may_batch and is_at_hand and all(is_floating(x.dtype) for x in self._inputs)):
            return False
        return not any(
            is_half(like.dtype) or isinstance(getattr(pull, "__self__", None), Stretch)
            for like, pull, *_ in self._records.values()
        )

    def _pulled(self, seeds: Sequence[tuple[int, Value]]) -> list[Value]:
        return Backward(dict(self._records)).gradients(seeds, len(self._inputs))

    def _by_rows(self, result: Variable) -> list[Value]:
        like, size = result.like, result.like.size
        positions, ones = op.positions(like.with_dtype(POSITION)), op.full(1, like)

        def row(k: Value) -> list[Value]:
            # A mask, not zeros: an infinite derivative of another element must not reach this row as NaN.
            return self._pulled([(result.slot, Masked(ones, op.equal(positions, k)))])

        def rows(start: int, count: int) -> list[Value]:
            if count == 1:
                return [op.reshape(x, (1, *x.shape)) for x in row(start)]
            with (batch := Batch(count)).running():
                k = op.positions(spec((count,), POSITION, like.device)) + start
                return [
                    x.value if batch.holds(x) else op.copy(batch.stacked(x)) for x in row(Batched(k, batch))
                ]

        if (is_flexible(size) and self._may_batch) or 0 < size <= self._at_once:
            matrices = rows(0, size)
        else:
            matrices = [op.full(0, x.with_shape((size, *x.shape))) for x in self._inputs]
            for start in range(0, size, self._at_once):
                span = range(size)[start : start + self._at_once]
                place = Index((("slice", (span,)),))
                matrices = [
                    op.set_in_place(matrix, x, place) for matrix, x in zip(matrices, rows(start, len(span)))
                ]
        return [op.reshape(x, like.shape + x.shape[1:]) for x in matrices]

    def _by_columns(self, results: Sequence[Variable]) -> list[list[Value]]:
        """The walk back is linear in its seeds, so its own Jacobian is this one transposed."""
        tape = QuickTape()
        try:
            seeds = [(x.slot, tape.variable(op.full(1, x.like), x.like)) for x in results]
            gradients = self._pulled(seeds)
        finally:
            records = tape.close()
        transposed = Linearised(records, [x.like for x in results], may_batch=True)
        blocks: list[list[Value]] = [[] for _ in results]
        for gradient, like in zip(gradients, self._inputs):
            is_reached = type(gradient) is Variable and gradient.level is tape
            columns = transposed._by_rows(gradient) if is_reached else [None] * len(results)
            for block, result, x in zip(blocks, results, columns):
                rank, whole = len(like.shape), like.with_shape(result.shape + like.shape)
                order = (*range(rank, len(whole.shape)), *range(rank))
                block.append(
                    op.full(0, whole) if x is None else op.copy(op.cast(op.transpose(x, order), like.dtype))
                )
        return blocks
