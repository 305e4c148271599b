"""Forward mode: each value carries its tangent along."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from devicerules.core.primitive import NUMBERS, Differentiated, Rule, Value, ended, next_depth, spec_of
from devicerules.rules.lengths import followed
from devicerules.rules.masks import settled
from devicerules.rules.vocabulary import IN_PLACE, WRITES, needs_single, op, widened
from devicerules_gpu.errors import NoRuleError


class Dual(Differentiated):
    __slots__ = ("owns_tangent", "tangent")

    def __init__(self, value: Value, tangent: Value, level: "Forward", owns_tangent: bool = False) -> None:
        self.value, self.tangent, self.level, self.like = value, tangent, level, spec_of(value)
        self.owns_tangent = owns_tangent


class Forward:
    def __init__(self) -> None:
        self.depth, self.open = next_depth(), True
        self.has_lengths = False

    def follow_lengths(self) -> None:
        self.has_lengths = True

    def apply(self, rule: Rule, arguments: Sequence[Any]) -> Value:
        result = self._dual(rule, arguments)
        return followed(rule, arguments, result) if self.has_lengths else result

    def _dual(self, rule: Rule, arguments: Sequence[Any]) -> Value:
        if not self.open:
            raise ended("jvp")
        tangents = {k: x.tangent for k, x in enumerate(arguments) if type(x) is Dual and x.level is self}
        values = [x.value if k in tangents else x for k, x in enumerate(arguments)]
        result = rule.apply(*values)
        tangents = {k: t for k, t in tangents.items() if rule.has_derivative(k)}
        if not tangents or (like := spec_of(result)).dtype.kind not in "fc":
            return result
        if rule.form == "linear":
            if rule.name in IN_PLACE and 0 in tangents and not arguments[0].owns_tangent:
                rule = op.rules[IN_PLACE[rule.name]]
            return Dual(result, _linear(rule, values, tangents), self, owns_tangent=rule.name in WRITES)
        with np.errstate(all="ignore"):  # a later `where` may discard a NaN
            total = _summed(rule, values, tangents, result)
        return (
            result
            if total is None
            else Dual(result, op.broadcast(op.cast(total, like.dtype), like.shape), self)
        )


def _linear(rule: Rule, values: list[Any], tangents: dict[int, Value]) -> Value:
    """The operation itself, on the tangents."""
    arguments = list(values)
    for k in range(rule.arity(values)):
        if k in tangents:
            arguments[k] = tangents[k]
        elif rule.has_derivative(k):
            arguments[k] = 0 if type(values[k]) in NUMBERS else op.full(0, spec_of(values[k]))
    return rule.apply(*arguments)


def _summed(rule: Rule, values: list[Any], tangents: dict[int, Value], result: Value) -> Value:
    formulas = rule.pullbacks if rule.elementwise else rule.pushforwards
    total, in_single = None, spec_of(result).dtype.char == "e" and needs_single(rule)
    for k, tangent in tangents.items():
        if not formulas or (formula := formulas[0 if rule.variadic else k]) is None:
            raise NoRuleError(f"{rule.name} has no forward rule.", "Use reverse mode: dr.vjp or dr.grad.")
        arguments = (tangent, *rule.saver(formula)(values, result, k))
        term = settled(formula(*map(widened, arguments) if in_single else arguments))
        if type(term) not in NUMBERS:
            total = term if total is None else total + term
    return total
