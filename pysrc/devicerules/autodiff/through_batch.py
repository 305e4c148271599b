"""Batches an operation that is a formula, such as `softmax`, a user's rule or a `custom_rule`.

Its value is the formula on batched values. But a derivative outside the batch must follow the operation's
rule, and not that formula. So the two levels change places: the derivative is taken of one example, inside
the batch.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from devicerules.autodiff.backward import Backward
from devicerules.autodiff.forward import Dual, Forward
from devicerules.autodiff.tape import Tape, Variable
from devicerules.core.primitive import (
    Arguments,
    Batched,
    Callee,
    Differentiating,
    Formula,
    Kind,
    Level,
    Operation,
    Statics,
    Value,
    spec_of,
)
from devicerules.rules.masks import Masked, unpacked
from devicerules.rules.vocabulary import op
from devicerules_gpu.shapes import Shape


class Batching(Level, Protocol):
    """See `batching.py`."""

    sources: dict[Batched, tuple[Value, Value]]

    def running(self) -> AbstractContextManager[None]: ...
    def holds(self, x: Value) -> bool: ...
    def stacked(self, x: Value) -> Value: ...


class MappedCall:
    def __init__(self, batch: Batching, operation: Operation, statics: Statics) -> None:
        self._batch, self._operation, self._statics = batch, operation, statics

    def apply(self, operands: Arguments) -> Value:
        self._is_mapped = list(map(self._batch.holds, operands))
        values = [x.value if is_mapped else x for x, is_mapped in zip(operands, self._is_mapped)]
        results = op.ruled_call(*values, Callee(self._run, self._differentiated))
        examples = [Batched(x, self._batch) for x in results]
        return examples if self._operation.kind is Kind.CONTROL else examples[0]

    def _examples(self, values: Sequence[Value]) -> list[Value]:
        pairs = zip(values, self._is_mapped, strict=True)
        return [Batched(x, self._batch) if is_mapped else x for x, is_mapped in pairs]

    def _results(self, function: Formula, operands: Sequence[Value]) -> Sequence[Value]:
        result = function(*operands, *self._statics)
        return result if self._operation.kind is Kind.CONTROL else [result]

    def _run(self, *values: Value) -> list[Value]:
        assert self._operation.value
        with self._batch.running():
            results = self._results(self._operation.value, self._examples(values))
        return list(map(self._batch.stacked, results))

    def _differentiated(self, _: Callee, level: Differentiating, operands: Sequence[Value]) -> list[Value]:
        active = {k: x for k, x in enumerate(operands) if getattr(x, "level", None) is level}
        values = self._examples([x.value if k in active else x for k, x in enumerate(operands)])
        with self._batch.running():
            if isinstance(level, Tape):
                return self._reverse(level, values, {k: x.slot for k, x in active.items()})
            assert isinstance(level, Forward)
            return self._forward(level, values, {k: x.tangent for k, x in active.items()})

    def _forward(self, level: Forward, values: list[Value], tangents: dict[int, Value]) -> list[Value]:
        inner, stacked = Forward(), self._batch.stacked
        for k, tangent in tangents.items():
            values[k] = Dual(
                values[k], Batched(tangent, self._batch) if self._is_mapped[k] else tangent, inner
            )
        return [
            Dual(stacked(x.value), stacked(x.tangent), level)
            if type(x) is Dual and x.level is inner
            else stacked(x)
            for x in self._results(self._operation.apply, values)
        ]

    def _reverse(self, tape: Tape, values: list[Value], parents: dict[int, int]) -> list[Value]:
        inner, batch = Tape(), self._batch
        for k in parents:
            values[k] = inner.variable(values[k], spec_of(values[k]))
        results = list(self._results(self._operation.apply, values))
        made = {k: x for k, x in enumerate(results) if type(x) is Variable and x.level is inner}
        stacks = [batch.stacked(made[k].value if k in made else x) for k, x in enumerate(results)]
        slots, shapes, records = (
            [x.slot for x in made.values()],
            [stacks[k].shape for k in made],
            inner.close(),
        )
        tape.needs_arrays |= inner.needs_arrays

        def walk(backward: Backward, cotangents: dict[int, Value]) -> None:
            with batch.running():
                each = Backward(dict(records))
                for k, cotangent in cotangents.items():
                    each.add(slots[k], *unpacked(_changed(cotangent, shapes[k], lambda x: Batched(x, batch))))
                each.run(until=len(parents))
                for slot, (k, parent) in enumerate(parents.items()):
                    if slot in each.cotangents:
                        shape = records[slot][0].shape
                        found = _changed(each.resolved(each.cotangents[slot]), shape, batch.stacked)
                        total = found if self._is_mapped[k] else op.reshape(op.sum(found, (0,)), shape)
                        backward.add(parent, *unpacked(total))

        for k, variable in zip(made, tape.several([stacks[k] for k in made], walk)):
            stacks[k] = variable
        return stacks


def _changed(cotangent: Value, shape: Shape, change: Callable[[Value], Value]) -> Value:
    """Applies `change` to the value and to the mask, both at their full shape."""
    value, mask = (x if x is None else change(op.broadcast(x, shape)) for x in unpacked(cotangent))
    return value if mask is None else Masked(value, mask)
