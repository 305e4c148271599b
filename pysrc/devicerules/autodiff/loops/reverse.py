"""A loop on a tape: one record, whose pullback is another loop."""

from collections.abc import Sequence

from devicerules.autodiff.backward import Backward
from devicerules.autodiff.loops import undoing
from devicerules.autodiff.loops.activity import active_operands
from devicerules.autodiff.loops.snapshots import Snapshots
from devicerules.autodiff.loops.stacks import Stacks
from devicerules.autodiff.loops.turns import Sum, summing
from devicerules.autodiff.tape import Tape, Variable
from devicerules.core.bodies import Body
from devicerules.core.graph import nesting
from devicerules.core.primitive import Value, spec_of
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.sizes.size import estimate

_FEW_BYTES, _MOST_STACKED = 1 << 6, 1 << 30


def recorded(tape: Tape, operands: Sequence[Value], body: Body) -> list[Value]:
    slots = {k: x.slot for k, x in enumerate(operands) if type(x) is Variable and x.level is tape}
    values = [x.value if k in slots else x for k, x in enumerate(operands)]
    count, active, written = len(body.outputs), active_operands(body, set(slots)), body.written
    carried, likes = [k for k in active if k < count], list(map(spec_of, values))
    if not carried:
        return list(op.loop(*values, body))
    memory = _memory(body, active, values, is_checkpointed=tape.stretch is not None)
    results = memory.run()

    def walk(backward: Backward, cotangents: dict[int, Value]) -> None:
        sums = {k: Sum.of(cotangents.get(place), likes[k]) for place, k in enumerate(carried)}
        sums |= {k: sums[k].cast_to(summing(likes[k])) for k in carried if k in written}
        sums |= {k: _taken(backward, slots[k], summing(likes[k])) for k in active[len(carried) :]}
        seeded = {carried[place] for place in cotangents}
        found = memory.back(sums, set(slots), seeded, max(nesting(each.value) for each in sums.values()))
        for k in reversed(slots):
            if k >= count:
                backward.accumulator(slots[k]).resume(*found[k])
            elif k in found:
                backward.hand_back(slots[k], *found[k], False, [])

    updated = [place for place, k in enumerate(carried) if k in written]
    for k, variable in zip(carried, tape.several([results[k] for k in carried], walk, updated)):
        results[k] = variable
    return results


def _taken(backward: Backward, slot: int, like: Spec) -> Sum:
    """A loop adds to a constant's sum so far, so that one within another starts no whole array anew."""
    if slot not in backward.cotangents:
        return Sum.of(None, like)
    value, reach = backward.accumulator(slot).pause()
    del backward.cotangents[slot]
    return Sum.of(Sum(value, reach).cast_to(like).joined(), like)


def _memory(
    body: Body, active: Sequence[int], values: Sequence[Value], is_checkpointed: bool
) -> Stacks | Snapshots:
    if body.most is None or (is_checkpointed and estimate(body.most) > 1):
        return Snapshots(body, values)
    owed = undoing.owed(body, values)
    stacks = Stacks(body, active, values, owed)
    if estimate(stacks.bytes_a_turn) > _FEW_BYTES and (possible := undoing.possible(body, active, values)):
        stacks = min(
            stacks, Stacks(body, active, values, owed | possible), key=lambda x: estimate(x.bytes_a_turn)
        )
    is_affordable = body.most == 1 or estimate(stacks.bytes_a_turn * body.most) <= _MOST_STACKED
    return stacks if owed or is_affordable else Snapshots(body, values)
