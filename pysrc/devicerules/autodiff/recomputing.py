"""A call of which reverse mode keeps the operands alone.

Unlike a checkpoint, it runs the function again, and so forgets the values that carry no gradient too. That
suits only a function of its operands and nothing else.
"""

from collections.abc import Callable, Sequence

from devicerules.autodiff.backward import Backward
from devicerules.autodiff.tape import Tape, Variable
from devicerules.core import scope
from devicerules.core.context import context
from devicerules.core.primitive import Callee, Differentiating, Value, spec_of
from devicerules.rules.masks import unpacked
from devicerules.rules.vocabulary import op


def recomputed(function: Callable[..., Value], *operands: Value) -> Value:
    """`function(*operands)`, which is one inexact array."""
    device = spec_of(operands[0]).device

    def run(*values: Value) -> list[Value]:
        return [scope.call(function, values, {}, device)]

    return op.custom_rule(*operands, Callee(run, _differentiated))[0]


def _differentiated(callee: Callee, level: Differentiating, operands: Sequence[Value]) -> Sequence[Value]:
    if not isinstance(level, Tape):
        return callee.run(*operands)
    parents = {k: x.slot for k, x in enumerate(operands) if type(x) is Variable and x.level is level}
    values = [x.value if k in parents else x for k, x in enumerate(operands)]

    def walk(backward: Backward, cotangents: dict[int, Value]) -> None:
        if context.graph is not None:
            context.graph.forget_duplicates()
        inner = Tape()
        (result,) = callee.run(
            *[inner.variable(x, spec_of(x)) if k in parents else x for k, x in enumerate(values)]
        )
        each = Backward(inner.close())
        each.add(result.slot, *unpacked(cotangents[0]))
        each.run(until=len(parents))
        for slot, parent in enumerate(parents.values()):
            backward.add(parent, each.accumulator(slot).dense(), None, True)

    return level.several(op.custom_rule(*values, callee), walk)
