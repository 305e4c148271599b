"""Merges loops over the same extents, where that saves a pass over memory."""

from collections import defaultdict
from math import prod

from devicerules_gpu.ir.loops import Buffer, Expression, Loop
from devicerules_gpu.ir.program import Program, Repeat, Step, reads, writes

_MOST_SINKS, _MOST_EXPRESSIONS = 8, 96
_WORTH_SHARING = 1 << 14  # elements


def merged(program: Program) -> list[Step]:
    """The program's steps with loops merged, and without stores that nothing reads any more."""
    steps: list[Step] = []
    written: dict[Buffer, int] = {}  # the last step that did
    read: dict[Buffer, int] = {}
    loaded: dict[Expression, int] = {}
    fills: dict[Buffer, Step] = {}  # put off until they are needed, so that they keep no loops apart
    before: dict[int, list[Step]] = defaultdict(list)
    for step in program.steps:
        if isinstance(step, Repeat):
            step = step._replace(steps=merged(program._replace(steps=step.steps, outputs=step.carries)))
        sources, targets, place = reads(step), writes(step), len(steps)
        if _is_fill(step) and not any(targets[0] in used for used in (written, read, fills)):
            fills[targets[0]] = step
            continue
        if isinstance(step, Loop):
            loads = step.loads()
            producer = max([written.get(buffer, -1) for buffer in sources], default=-1)
            hazard = max([max(written.get(buffer, -1), read.get(buffer, -1)) for buffer in targets])
            partners = [producer]
            if prod(step.extents) >= _WORTH_SHARING:
                partners += [loaded.get(x, -1) for x in loads if x.detail.gathers or all(x.detail.strides)]
            for partner in sorted(set(partners), reverse=True):
                if partner >= producer and partner > hazard and _absorb(steps[partner], step):
                    place = partner
                    break
            for load in loads:
                loaded[load] = max(place, loaded.get(load, -1))
        if place == len(steps):
            steps.append(step)
        for buffer in fills.keys() & {*sources, *targets} if fills else ():
            before[place].append(fills.pop(buffer))
            written[buffer] = place
        for buffer in sources:
            read[buffer] = max(place, read.get(buffer, -1))
        written.update(dict.fromkeys(targets, place))
    ordered = [each for k, step in enumerate(steps) for each in (*before.get(k, ()), step)]
    return _without_dead_stores([*ordered, *fills.values()], program)


def _is_fill(step: Step) -> bool:
    """Whether the step only sets a buffer to one number."""
    return (
        isinstance(step, Loop)
        and len(step.sinks) == len(step.expressions) == 1
        and step.sinks[0].kind == "set"
        and step.sinks[0].value.name == "number"
    )


def _absorb(host: Step, guest: Loop) -> bool:
    if (
        not isinstance(host, Loop)
        or host.extents != guest.extents
        or is_sequential(host)
        or is_sequential(guest)
    ):
        return False
    if len(host.sinks) + len(guest.sinks) > _MOST_SINKS:
        return False
    if len(host.expressions.keys() | guest.expressions.keys()) > _MOST_EXPRESSIONS:
        return False
    targets = set(writes(host))
    stored = {sink.access: sink.value for sink in host.sinks if sink.kind == "set"}
    dependent = [load for load in guest.loads() if load.detail.buffer in targets]
    earlier = set(host.loads())  # of what it overwrites, they must not see the new value
    if any(load.detail not in stored or load in earlier for load in dependent):
        return False
    host.forwarded.update({load: stored[load.detail] for load in dependent})
    host.sinks += guest.sinks
    host.origins |= guest.origins
    host.collect(guest.sinks)
    return True


def is_sequential(loop: Loop) -> bool:
    """Whether the loop scatters single elements, or ones whose order matters."""
    return any(
        sink.access.gathers and (sink.kind == "set" or not any(sink.access.strides[-1:]))
        for sink in loop.sinks
    )


def _without_dead_stores(steps: list[Step], program: Program) -> list[Step]:
    needed = {buffer for step in steps for buffer in reads(step)} | {
        place.buffer for place in program.outputs
    }
    for step in steps:
        if isinstance(step, Loop):
            step.sinks = [sink for sink in step.sinks if sink.access.buffer in needed or sink.access.gathers]
    return [step for step in steps if not isinstance(step, Loop) or step.sinks]
