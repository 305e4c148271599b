"""A loop in forward mode: the tangents are carried too."""

from collections.abc import Sequence

from devicerules.autodiff.forward import Dual, Forward
from devicerules.autodiff.loops.activity import active_operands
from devicerules.core.bodies import Body
from devicerules.core.graph import nesting
from devicerules.core.primitive import Value, spec_of
from devicerules.rules.vocabulary import op


def pushed(level: Forward, operands: Sequence[Value], body: Body) -> list[Value]:
    given = {k: x.tangent for k, x in enumerate(operands) if type(x) is Dual and x.level is level}
    values = [x.value if k in given else x for k, x in enumerate(operands)]
    count, active = len(body.outputs), active_operands(body, set(given))
    both = body.derived(values[0], max(map(nesting, [*values, *given.values()])))
    carries = [both.limit, *map(both.carry, values[1:count])]
    tangents = {
        k: both.carry(given[k] if k in given else op.full(0, spec_of(values[k]))) for k in active if k < count
    }
    with both.recording():
        inner, inputs = Forward(), [*carries, *map(both.lifted, values[count:])]
        for k in active:
            inputs[k] = Dual(inputs[k], tangents[k] if k < count else both.lifted(given[k]), inner)
        for k, x in enumerate(body.run(both.counter, *inputs)):
            is_dual = type(x) is Dual and x.level is inner
            both.next[carries[k]] = x.value if is_dual else x
            if k in tangents:
                both.next[tangents[k]] = x.tangent if is_dual else op.full(0, spec_of(x))
    last = both.finish()
    return [
        Dual(last[x], last[tangents[k]], level) if k in tangents else last[x] for k, x in enumerate(carries)
    ]
