"""A loop under `vmap`. If the examples differ in their limits, it runs until all have stopped."""

from collections.abc import Sequence

from devicerules.autodiff.through_batch import Batching
from devicerules.core.bodies import COUNT, Body, row
from devicerules.core.graph import nesting
from devicerules.core.primitive import Batched, Value, spec_of
from devicerules.rules.vocabulary import aligned, op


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
        inputs: list[Value] = [*carries, *map(whole.lifted, values[count:])]
        given = {k: inputs[k] for k in mapped}
        if is_ragged:
            # An example that has stopped repeats one that has not, so it meets no bad index or endless loop.
            goes_on = whole.counter < carries[0]
            positions = op.positions(spec_of(goes_on).with_dtype(COUNT))
            other = op.max(op.where(goes_on, positions, 0), None)
            for k, x in given.items():
                inputs[k] = _selected(goes_on, x, aligned(op.getindex(x, row(other)), len(x.shape)))
        inputs = [Batched(x, inner) if k in mapped else x for k, x in enumerate(inputs)]
        if is_ragged:
            examples = op.where(goes_on, positions, other)
            inner.sources = {inputs[k]: (x, examples) for k, x in given.items()}
        for k, (old, x) in enumerate(zip(carries, body.run(whole.counter, *inputs))):
            new = inner.stacked(x) if k in mapped else x
            whole.next[old] = _selected(goes_on, new, old) if is_ragged else new
        if is_ragged:
            whole.next[whole.limit] = op.max(whole.next[carries[0]], None)
    last = whole.finish()
    return [Batched(last[x], batch) if k in mapped else last[x] for k, x in enumerate(carries)]


def _selected(examples: Value, x: Value, y: Value) -> Value:
    return op.where(op.reshape(examples, (*examples.shape, *(1,) * (len(x.shape) - 1))), x, y)
