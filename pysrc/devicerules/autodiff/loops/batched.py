"""A loop under `vmap`. If the examples differ in their limits, it runs until all have stopped."""

from collections.abc import Sequence

from devicerules.autodiff.through_batch import Batching
from devicerules.core.bodies import COUNT, Body, row
from devicerules.core.graph import nesting
from devicerules.core.primitive import Batched, Value, spec_of
from devicerules.rules.vocabulary import op


def batched(batch: Batching, inner: Batching, operands: Sequence[Value], body: Body) -> list[Value]:
    """`inner` is a new batch of the same size, for the replay."""
    mapped = body.spread({k for k, x in enumerate(operands) if batch.holds(x)}, lambda node, position: True)
    values = [batch.stacked(x) if k in mapped else x for k, x in enumerate(operands)]
    count, order, is_ragged = len(body.outputs), max(map(nesting, values)), 0 in mapped
    if is_ragged and not spec_of(values[0]).size:
        return list(operands[:count])
    whole = body.derived(op.max(values[0], None) if is_ragged else values[0], order)
    carries = [whole.carry(x) if k or is_ragged else whole.limit for k, x in enumerate(values[:count])]
    with whole.recording(), inner.running():
        inputs = [*carries, *map(whole.lifted, values[count:])]
        if is_ragged:
            goes_on = whole.counter < carries[0]
            examples = _stand_ins(goes_on)
            inputs = [op.getindex(x, row(examples)) if k in mapped else x for k, x in enumerate(inputs)]
        inputs = [Batched(x, inner) if k in mapped else x for k, x in enumerate(inputs)]
        for k, (old, x) in enumerate(zip(carries, body.run(whole.counter, *inputs))):
            whole.next[old] = new = inner.stacked(x) if k in mapped else x
            if is_ragged:
                whole.next[old] = op.where(
                    op.reshape(goes_on, (*goes_on.shape, *(1,) * len(x.shape))), new, old
                )
        if is_ragged:
            whole.next[whole.limit] = op.max(whole.next[carries[0]], None)
    last = whole.finish()
    return [Batched(last[x], batch) if k in mapped else last[x] for k, x in enumerate(carries)]


def _stand_ins(goes_on: Value) -> Value:
    """An example that has stopped repeats one that has not, so it meets no bad index, NaN or endless loop."""
    positions = op.positions(spec_of(goes_on).with_dtype(COUNT))
    return op.where(goes_on, positions, op.max(op.where(goes_on, positions, 0), None))
