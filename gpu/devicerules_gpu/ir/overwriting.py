"""Finds the results that can be computed straight into the inputs that they replace."""

from collections import defaultdict
from collections.abc import Sequence

from devicerules_gpu.ir.loops import Buffer, Loop
from devicerules_gpu.ir.program import Contraction, Product, Program, Step, reads, writes

Replaced = Sequence[int]
"""The positions of the inputs whose next values are the first outputs."""


def overwritable(program: Program, steps: list[Step], replaced: Replaced) -> dict[int, int]:
    """From each such output's position to its input's. None is written before a step that can fail."""
    if not replaced:
        return {}
    safe_from = max([k + 1 for k, step in enumerate(steps) if can_fail(step)], default=0)
    last_read = {buffer: k for k, step in enumerate(steps) for buffer in reads(step)}
    writers: dict[Buffer, list[int]] = defaultdict(list)
    for k, step in enumerate(steps):
        for buffer in writes(step):
            writers[buffer].append(k)

    def may_share(new: Buffer, old: Buffer) -> bool:
        first, read = min(writers[new], default=-1), last_read.get(old, -1)
        return first >= safe_from and (read < first or (read == first and _in_step(steps[first], new, old)))

    return {k: j for k, j in enumerate(replaced) if may_share(program.outputs[k].buffer, program.inputs[j])}


def can_fail(step: Step) -> bool:
    if isinstance(step, Loop):
        return any(access.gathers for access in step.accesses())
    return not isinstance(step, (Product, Contraction))


def _in_step(step: Step, new: Buffer, old: Buffer) -> bool:
    """Whether each turn reads only the elements that it stores. A kernel does all of a turn's loads first."""
    if not isinstance(step, Loop) or any(sink.kind != "set" for sink in step.sinks):
        return False
    stored = {sink.access._replace(buffer=old) for sink in step.sinks if sink.access.buffer is new}
    return all(load.detail in stored for load in step.loads() if load.detail.buffer is old)
