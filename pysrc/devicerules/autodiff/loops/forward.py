"""A loop in forward mode: the tangents are carried too."""

from collections.abc import Container, Sequence

from devicerules.autodiff.forward import Dual, Forward
from devicerules.autodiff.loops.activity import active_operands
from devicerules.core.bodies import Body, as_count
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
    state = [*carries, *tangents.values()]

    def turn(loop: Body, state: Sequence[Value], moving: Container[int]) -> None:
        """Only the `moving` operands are given their tangents."""
        inner, slopes = Forward(), given | dict(zip(tangents, state[count:]))
        inputs = list(map(loop.lifted, [*state[:count], *values[count:]]))
        inputs = [Dual(x, loop.lifted(slopes[k]), inner) if k in moving else x for k, x in enumerate(inputs)]
        for k, x in enumerate(body.run(loop.lifted(both.counter), *inputs)):
            is_dual = type(x) is Dual and x.level is inner
            loop.next[state[k]] = x.value if is_dual else x
            if k in tangents:
                loop.next[slopes[k]] = x.tangent if is_dual else op.full(0, spec_of(x))

    # In the first turn a constant start has no tangent, which is not a zero: its slope may be infinite.
    first = given.keys() | body.written.intersection(active)
    with both.recording():
        if body.most == 1 or len(first) == len(active):
            turn(both, state, first)
        else:
            now: Sequence[Value] = state
            for is_its_turn, moving in ((both.counter == 0, first), (both.counter > 0, set(active))):
                once = Body(as_count(is_its_turn), 1, order=both.order)
                now = list(map(once.carry, now))
                with once.recording():
                    turn(once, now, moving)
                now = list(map(once.finish().__getitem__, now))
            both.next |= zip(state, now)
    last = both.finish()
    return [
        Dual(last[x], last[tangents[k]], level) if k in tangents else last[x] for k, x in enumerate(carries)
    ]
