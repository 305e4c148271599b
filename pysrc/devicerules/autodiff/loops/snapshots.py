"""Going back through a loop of any length in a fixed memory, by running its turns again from snapshots.

With `s` snapshots, up to about s² / 2 turns are each repeated three times, and more are repeated more often.
"""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from devicerules.autodiff.loops.activity import active_operands
from devicerules.autodiff.loops.turns import Sum, Turn, examples_in, unwound
from devicerules.core.bodies import COUNT, Body, as_count, count_of, row
from devicerules.core.graph import nesting
from devicerules.core.primitive import Value, spec_of
from devicerules.rules.vocabulary import op
from devicerules_gpu.sizes.size import estimate

_FEWEST, _USUAL, _USUAL_BYTES = 16, 128, 1 << 28  # for a loop without a bound


class Snapshots:
    def __init__(self, body: Body, values: Sequence[Value]) -> None:
        self._body, self._values, self._order = body, values, max(map(nesting, values))
        self._kept = [k for k in range(1, len(body.outputs)) if not body.only_writes(k)]
        size = sum(like.size * like.dtype.itemsize for like in [spec_of(values[k]) for k in self._kept])
        affordable = max(_USUAL_BYTES // max(estimate(size * examples_in(values)), 1), _FEWEST)
        self._room = min(_USUAL if body.most is None else isqrt(2 * estimate(body.most)) + 2, affordable)

    def run(self) -> list[Value]:
        results = list(op.loop(*self._values, self._body))
        self._count = results[0]
        return results

    def back(self, sums: dict[int, Sum], given: set[int], seeded: set[int], order: int) -> dict[int, Sum]:
        """A carry that leads to no `seeded` one is left out, so no higher derivative meets its slopes."""
        count, order = len(self._body.outputs), max(order, self._order)
        sums = {
            k: x
            for k, x in sums.items()
            if k >= count or seeded.intersection(active_operands(self._body, {k}))
        }
        return unwound(self._body, lambda: self._start([*sums], order), sums, given)

    def _start(self, active: Sequence[int], order: int) -> tuple[Body, Turn]:
        """The first of the stacks tells which turn each snapshot comes before."""
        zero = count_of(0, self._body.device)
        firsts = [self._stack_of(x) for x in (zero, *[self._values[k] for k in self._kept])]
        loop = self._body.derived(self._count, order)
        top, stacks = loop.carry(zero), list(map(loop.carry, firsts))
        with loop.recording():
            wanted = loop.limit - 1 - loop.counter
            reached, filled = self._fill(top, stacks, wanted, order)
            loop.next |= zip([top, *stacks], [reached - 1, *filled])
            carries = [op.getindex(x, row(reached)) for x in filled[1:]]
            return loop, Turn(self._body, active, wanted, self._operands(loop, carries))

    def _operands(self, loop: Body, carries: Sequence[Value]) -> list[Value]:
        count, known = len(self._body.outputs), dict(zip(self._kept, carries)) | {0: self._count}
        starts = [known[k] if k in known else op.empty(spec_of(self._values[k])) for k in range(count)]
        return list(map(loop.lifted, [*starts, *self._values[count:]]))

    def _stack_of(self, first: Value) -> Value:
        like = spec_of(first)
        return op.setindex(
            op.empty(like.with_shape((self._room, *like.shape))), first, row(count_of(0, like.device))
        )

    def _fill(
        self, top: Value, stacks: Sequence[Value], wanted: Value, order: int
    ) -> tuple[Value, list[Value]]:
        """Push snapshots until the top one is that of the wanted turn."""
        loop = Body(as_count(op.getindex(stacks[0], row(top)) < wanted), None, order=order)
        top, stacks = loop.carry(top), list(map(loop.carry, stacks))
        with loop.recording():
            turn, *carries = (op.getindex(x, row(top)) for x in stacks)
            stride = _stride(wanted - turn, self._room - 1 - top)
            later = [turn + stride, *self._advanced(turn, stride, carries, order)]
            loop.next |= {x: op.setindex(x, new, row(top + 1)) for x, new in zip(stacks, later)}
            loop.next |= {top: top + 1, loop.limit: loop.limit + as_count(later[0] < wanted)}
        last = loop.finish()
        return last[top], [last[x] for x in stacks]

    def _advanced(self, turn: Value, stride: Value, carries: Sequence[Value], order: int) -> list[Value]:
        loop = Body(stride, None, order=order)
        carries = list(map(loop.carry, carries))
        with loop.recording():
            after = self._body.run(turn + loop.counter, *self._operands(loop, carries))
            loop.next |= zip(carries, [after[k] for k in self._kept])
        last = loop.finish()
        return [last[x] for x in carries]


def _stride(gap: Value, free: Value) -> Value:
    """The turns to the next snapshot. The fewer places are free, the shorter a stretch they can serve."""
    single = np.dtype(np.float32)
    share = op.cast(op.ceil(2 * op.cast(gap, single) / op.cast(free, single)), COUNT)
    return op.where(gap <= free, 1, op.where(free <= 2, gap, share))
