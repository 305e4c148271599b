"""Merges loops over the same extents, where that saves a pass over memory."""

from collections import defaultdict
from math import prod

from devicerules_gpu.ir.loops import MATH, Buffer, Expression, Loop
from devicerules_gpu.ir.program import Program, Repeat, Step, reads, writes

_SMALL_LIMITS, _LARGE_LIMITS = (
    (8, 96),
    (40, 480),
)  # sinks and expressions, whose compiling a large loop repays
_MOST_PARTNERS = 4
_MOST_STREAMS = 8  # stores, unless a merger may make some of them needless
_WORTH_SHARING = 1 << 14  # elements


def merged(program: Program) -> list[Step]:
    """The program's steps with loops merged, and without stores that nothing reads any more."""
    steps: list[Step] = []
    written: dict[Buffer, int] = {}  # the last step that did
    read: dict[Buffer, int] = {}
    computed: dict[Expression, list[int]] = defaultdict(list)  # the last few steps that did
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
            partners, costly = [producer], []
            if prod(step.extents) >= _WORTH_SHARING:
                costly = [x for x in loads if x.detail.gathers or all(x.detail.strides)]
                costly += [x for x in step.expressions if x.varies and (x.name in MATH or x.name == "divide")]
                partners += [k for x in costly for k in computed[x]]
            for partner in sorted(set(partners), reverse=True):
                is_safe = partner > hazard or (
                    partner == hazard >= 0 and _add_up_together(steps[partner], step)
                )
                if partner >= producer and is_safe and _absorb(steps[partner], step):
                    place = partner
                    break
            for x in costly:
                computed[x] = [*computed[x][-_MOST_PARTNERS:], place]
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
    most_sinks, most_expressions = _LARGE_LIMITS if prod(host.extents) >= _WORTH_SHARING else _SMALL_LIMITS
    if len(host.sinks) + len(guest.sinks) > most_sinks:
        return False
    if len(host.expressions.keys() | guest.expressions.keys()) > most_expressions:
        return False
    targets = set(writes(host))
    stored = {sink.access: sink.value for sink in host.sinks if sink.kind == "set"}
    dependent = [load for load in guest.loads() if load.detail.buffer in targets]
    earlier = set(host.loads())  # of what it overwrites, they must not see the new value
    if any(load.detail not in stored or load in earlier for load in dependent):
        return False
    stores = sum(sink.kind == "set" for sink in (*host.sinks, *guest.sinks))
    if stores > _MOST_STREAMS and not dependent and any(sink.kind == "set" for sink in guest.sinks):
        return False
    host.forwarded.update({load: stored[load.detail] for load in dependent})
    host.sinks += guest.sinks
    host.origins |= guest.origins
    host.collect(guest.sinks)
    return True


def is_sequential(loop: Loop) -> bool:
    """Whether the loop scatters elements whose order matters."""
    return any(sink.access.gathers and sink.kind == "set" and sink.access.is_indirect for sink in loop.sinks)


def _add_up_together(host: Step, guest: Loop) -> bool:
    """Whether the two only scatter sums into the buffers that the guest writes, so that any order will do."""
    if not isinstance(host, Loop) or (targets := set(writes(guest))) & {*reads(host), *reads(guest)}:
        return False
    shared = [sink for sink in (*host.sinks, *guest.sinks) if sink.access.buffer in targets]
    return all(sink.kind == "add" and sink.access.is_indirect for sink in shared)


def _without_dead_stores(steps: list[Step], program: Program) -> list[Step]:
    needed = {buffer for step in steps for buffer in reads(step)} | {
        place.buffer for place in program.outputs
    }
    for step in steps:
        if isinstance(step, Loop):
            kept = [sink for sink in step.sinks if sink.access.buffer in needed or sink.access.gathers]
            if len(kept) < len(step.sinks):
                step.sinks = kept
                step.prune()
    return [step for step in steps if not isinstance(step, Loop) or step.sinks]
