"""Forward mode: each value carries its tangent along."""

import numpy as np

from devicerules.core.context import context, enclosed
from devicerules.core.primitive import (
    NUMBERS,
    Arguments,
    Differentiated,
    Kind,
    Operation,
    Value,
    ended,
    next_depth,
    spec_of,
)
from devicerules.rules.lengths import followed
from devicerules.rules.masks import settled
from devicerules.rules.vocabulary import needs_single, op, widened
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import is_half, is_inexact
from devicerules_gpu.errors import NoRuleError


class Dual(Differentiated):
    __slots__ = ("owns_tangent", "tangent")
    level: "Forward"

    def __init__(self, value: Value, tangent: Value, level: "Forward", owns_tangent: bool = False) -> None:
        self.value, self.tangent, self.level, self.like = value, tangent, level, spec_of(value)
        self.owns_tangent = owns_tangent


class Forward:
    def __init__(self) -> None:
        self.depth: float = next_depth()
        self.open = True
        self.has_lengths = False

    def follow_lengths(self) -> None:
        self.has_lengths = True

    def apply(self, operation: Operation, arguments: Arguments) -> Value:
        if not self.open:
            raise ended("jvp")
        if context.enclosing > self.depth:
            return enclosed(operation, arguments)
        if operation.kind is Kind.LOOP:
            return op.pushed_loop(self, arguments[:-1], arguments[-1])
        if operation.kind is Kind.CONTROL:
            return arguments[-1].differentiated(arguments[-1], self, arguments[:-1])
        if operation.whole:
            return self.apply(operation.whole[0], arguments)[operation.whole[1]]
        tangents = {k: x.tangent for k, x in enumerate(arguments) if type(x) is Dual and x.level is self}
        values = [x.value if k in tangents else x for k, x in enumerate(arguments)]
        result = operation.apply(*values)
        if operation.parts:
            pairs = zip(operation.parts, result)
            return tuple([self._dual(part, values, tangents, value, result) for part, value in pairs])
        tangents = {k: t for k, t in tangents.items() if operation.pullback(k)}
        if not tangents or not is_inexact(spec_of(result).dtype):
            return result
        if operation.form != "linear":
            dual = self._dual(operation, values, tangents, result, result)
        else:
            is_shared = operation.is_write and 0 in tangents and not arguments[0].owns_tangent
            tangent = _linear(operation.original if is_shared else operation, values, tangents)
            dual = Dual(result, tangent, self, owns_tangent=operation.is_write)
        return followed(operation, arguments, dual) if self.has_lengths else dual

    def _dual(
        self,
        operation: Operation,
        values: list[Value],
        tangents: dict[int, Value],
        value: Value,
        results: Value,
    ) -> Value:
        like = spec_of(value)
        with np.errstate(all="ignore"):  # a later `where` may discard a NaN
            total = _summed(operation, operation.with_whole_index(values), tangents, results, like)
        return (
            value
            if total is None
            else Dual(value, op.broadcast(op.cast(total, like.dtype), like.shape), self)
        )


def _linear(operation: Operation, values: list[Value], tangents: dict[int, Value]) -> Value:
    """The operation itself, on the tangents."""
    arguments = list(values)
    for k in range(operation.arity(values)):
        if k in tangents:
            arguments[k] = tangents[k]
        elif operation.pullback(k):
            arguments[k] = 0 if type(values[k]) in NUMBERS else op.full(0, spec_of(values[k]))
    return operation.apply(*arguments)


def _summed(
    operation: Operation, values: Arguments, tangents: dict[int, Value], result: Value, like: Spec
) -> Value:
    formulas = operation.pullbacks if operation.has_partials else operation.pushforwards
    total, in_single = None, is_half(like.dtype) and needs_single(operation)
    for k, tangent in tangents.items():
        if not formulas or (formula := formulas[0 if operation.variadic else k]) is None:
            raise NoRuleError(
                f"{operation.name} has no forward rule.", "Use reverse mode: dr.vjp or dr.grad."
            )
        arguments = (tangent, *operation.saver(formula)(values, result, k))
        term = settled(formula(*map(widened, arguments) if in_single else arguments))
        if type(term) not in NUMBERS:
            total = term if total is None else total + term
    return total
