"""One turn of a loop on a tape, and the backward loop that walks such turns."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from devicerules.autodiff.backward import Backward, Cotangent, Record
from devicerules.autodiff.quick import QuickTape
from devicerules.autodiff.tape import Variable
from devicerules.core import scope
from devicerules.core.bodies import Body
from devicerules.core.primitive import Value, innermost, spec_of
from devicerules.rules.masks import Masked, settled, unpacked
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices.accumulator import Accumulator
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import wide
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.size import estimate


class Sum(NamedTuple):
    """A cotangent at its full shape. Its mask is None, a scalar, or of that shape too."""

    value: Value
    mask: Value = None

    @staticmethod
    def of(cotangent: Value, like: Spec) -> "Sum":
        """None is a cotangent that nothing has reached."""
        if cotangent is None:
            return Sum(op.full(0, like), op.full(False, like.scalar.with_dtype(bool)))
        value, mask = unpacked(cotangent)
        is_whole = mask is not None and mask.shape
        return Sum(op.broadcast(value, like.shape), op.broadcast(mask, like.shape) if is_whole else mask)

    def cast_to(self, like: Spec) -> "Sum":
        return Sum(op.cast(self.value, like.dtype), self.mask)

    def masked_as(self, shape: Shape) -> "Sum":
        like = spec_of(self.value).with_shape(shape).with_dtype(bool)
        return Sum(self.value, op.full(True, like) if self.mask is None else op.broadcast(self.mask, shape))

    def without(self, holes: Sequence[Index]) -> "Sum":
        """What a turn has overwritten contributes exactly zero."""
        mask = self.masked_as(self.value.shape).mask
        for hole in holes:
            mask = op.setindex(mask, False, hole)
        return Sum(self.value, mask)

    def joined(self) -> Value:
        return self.value if self.mask is None else Masked(self.value, self.mask)


def _unpulled(backward: Backward, cotangent: Cotangent, record: Record) -> None:
    """Marks an input as a version of an array that is written to. The walk ends before it."""


_unpulled.is_write = True  # type: ignore[attr-defined]


class Turn:
    def __init__(self, body: Body, active: Sequence[int], counter: Value, operands: Sequence[Value]) -> None:
        tape, inputs, written = QuickTape(), list(operands), body.written
        for k in active:
            inputs[k] = tape.variable(inputs[k], spec_of(inputs[k]), _unpulled if k in written else None)
        outputs = scope.call(body.run, (counter, *inputs), {}, body.device, tape)
        self._slots = {k: x.slot for k, x in enumerate(outputs) if type(x) is Variable and x.level is tape}
        self.outputs = [x.value if k in self._slots else x for k, x in enumerate(outputs)]
        self._records = tape.close()

    def back(self, sums: dict[int, Sum], given: Container[int]) -> dict[int, Sum]:
        """From the carries' cotangents after the turn to those before it. Those of the constants grow.

        The `given` operands had a derivative before the loop.
        """
        backward, count = Backward(dict(self._records)), len(self.outputs)
        for slot, (k, (value, mask)) in enumerate(sums.items()):
            if k >= count:
                backward.accumulator(slot).resume(value, mask)
        for k, (value, mask) in sums.items():
            if k in self._slots:
                backward.hand_back(self._slots[k], value, mask, False, [])
        backward.run(until=len(sums))
        found = {}
        for slot, (k, before) in enumerate(sums.items()):
            like, cotangent = spec_of(before.value), backward.cotangents.get(slot)
            if k >= count:
                cotangent = Sum(*backward.accumulator(slot).pause()).joined()
            total = None if cotangent is None else backward.resolved(cotangent, stays_wide=True)
            found[k] = Sum.of(total, like).cast_to(like)
            if k in given and type(cotangent) is Accumulator and cotangent.holes:
                found[k] = found[k].without(cotangent.holes)
        return found


def examples_in(values: Sequence[Value]) -> int:
    """How many examples the `vmap`s outside the tape may make of each array."""
    return max(estimate(spec_of(innermost(x)).size) // max(estimate(spec_of(x).size), 1) for x in values)


def summing(like: Spec) -> Spec:
    """Half precision is too narrow for a sum over the turns."""
    return like.with_dtype(wide(like.dtype))


def unwound(
    body: Body, start: Callable[[], tuple[Body, Turn]], firsts: dict[int, Sum], given: Container[int]
) -> dict[int, Sum]:
    """Run the backward loop. `start` gives a new body for it, and the turn that this body walks.

    A mask is carried like its cotangent, so the body is traced until it is known which masks there are.
    """
    count, sums, may_drop = len(body.outputs), dict(firsts), set(body.written)
    while True:
        loop, turn = start()
        carried = {k: Sum(*[x if x is None else loop.carry(x) for x in each]) for k, each in sums.items()}
        with loop.recording():
            after = turn.back(carried, given)
        changes = {}
        for k in sums:
            old, new = carried[k].mask, after[k].mask
            if old is not None and new is not old and k in may_drop:
                # A turn may apply it to the whole array. It comes back if the turn makes one anyway.
                changes[k] = Sum(settled(firsts[k].joined()))
            elif new is not None and (old is None or len(new.shape) > len(old.shape)):
                changes[k] = firsts[k].masked_as(new.shape or getattr(firsts[k].mask, "shape", ()))
        may_drop -= changes.keys()
        if not changes:
            break
        sums |= changes
    everywhere = {k for k in sums if k >= count and after[k].mask is None}
    with loop.recording():
        for k, (value, mask) in carried.items():
            loop.next[value] = after[k].value
            if mask is not None and k not in everywhere:
                loop.next[mask] = after[k].masked_as(mask.shape).mask
    last = loop.finish()
    found = {k: Sum(*[x if x is None else last[x] for x in each]) for k, each in carried.items()}
    for k in everywhere:
        value, mask = found[k]
        found[k] = Sum(value, None if body.turns or mask is None else mask | (last[loop.limit] > 0))
    return found
