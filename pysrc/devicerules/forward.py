"""Forward mode: each value carries its tangent along."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules import boundary, objects, scope
from devicerules.boundary import Result
from devicerules.entrance import Entrance, differentiated
from devicerules.lengths import followed
from devicerules.masks import settled
from devicerules.primitive import NUMBERS, Differentiated, Rule, Value, ended, next_depth, spec_of
from devicerules.tracer import is_array, like_of, wrap
from devicerules.vocabulary import IN_PLACE, WRITES, needs_single, op, widened
from devicerules_gpu.errors import ArgumentTypeError, NoRuleError
from devicerules_gpu.spec import Spec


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


def require_tuples(name: str, primals: Any, tangents: Any) -> None:
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise ArgumentTypeError(
            f"{name}: primals and tangents must be tuples, with one entry for each argument.",
            f"For one argument, write {name}(f, (x,), (v,)).",
        )


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction `tangents`.

    The tangents are trees like the primals, in which None stands for zero. An integer result's is None.
    """
    require_tuples("jvp", primals, tangents)
    leaves, structure = differentiated(tuple(primals))
    directions = boundary.matching("The tangents", tuple(tangents), structure)
    level, entrance, floating = Forward(), Entrance(scope.device_of(leaves)), []

    def entered(leaf: Any, direction: Any) -> Any:
        def activate(value: Value, like: Spec) -> Value:
            floating.append(like)
            if direction is None:
                return value
            tangent = boundary.derivative_for("A tangent", direction, like)
            return Dual(value, entrance.held(tangent) if is_array(tangent) else tangent, level)

        return entrance.enter(leaf, activate)

    try:
        args = structure.unflatten(list(map(entered, leaves, directions)))
        if not floating:
            raise boundary.nothing_floating(leaves)
        results, shape = entrance.call(f, (args, {}), (primals, {}), objects.is_opened(structure), level)
    finally:
        level.open = False
        entrance.release()
    pairs = [_separated(x, level) for x in results]
    return shape.unflatten([value for value, _ in pairs]), shape.unflatten([slope for _, slope in pairs])


def _separated(leaf: Any, level: Forward) -> tuple[Any, Any]:
    if type(leaf) is Result:
        if type(x := leaf.value) is Dual and x.level is level:
            return boundary.handed_out(x.value), boundary.handed_out(x.tangent)
        leaf = boundary.handed_out(x)
    if is_array(leaf) and like_of(leaf).dtype.kind in "fc":
        return leaf, wrap(op.full(0, like_of(leaf)))
    return leaf, 0.0 if isinstance(leaf, (float, complex)) else None
