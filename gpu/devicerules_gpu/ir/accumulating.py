"""Has a matrix product add to an array, where it would be stored only for a loop to do that."""

from collections import Counter

from devicerules_gpu.ir.loops import Buffer, Loop
from devicerules_gpu.ir.program import Place, Product, Program, Repeat, Step, reads, writes
from devicerules_gpu.shapes import row_major

_FURTHEST = 16  # steps, by which a product may be put off


def accumulated(program: Program) -> Program:
    readers = Counter(buffer for step in program.steps for buffer in reads(step))
    readers.update([place.buffer for place in program.outputs])
    return program._replace(steps=_accumulated(program.steps, readers))


def _accumulated(steps: list[Step], readers: Counter[Buffer]) -> list[Step]:
    found: list[Step] = []
    for step in steps:
        if isinstance(step, Repeat):
            step = step._replace(steps=_accumulated(step.steps, readers))
        elif isinstance(step, Loop) and (pair := _sum_and_term(step)) and readers[pair[1]] == 1:
            step = _taken_out(found, *pair) or step
        found.append(step)
    return found


def _sum_and_term(loop: Loop) -> tuple[Buffer, Buffer] | None:
    """If all that the loop does is to add one whole buffer to another."""
    if len(loop.sinks) != 1 or len(loop.expressions) != 3:
        return None
    kind, target, value, _ = loop.sinks[0]
    if kind != "set" or value.name != "add" or any(x.name != "load" for x in value.operands):
        return None
    term, *others = [x.detail for x in value.operands if x.detail != target] or [target]
    is_whole = target[1:] == term[1:] == (0, row_major(loop.extents), (), None)
    is_alike = target.buffer.size == term.buffer.size == row_major((1, *loop.extents))[0]
    return (target.buffer, term.buffer) if is_whole and is_alike and not others else None


def _taken_out(steps: list[Step], total: Buffer, term: Buffer) -> Product | None:
    """The product that gives the term, if it can wait until now, and go into the total."""
    overwritten = {total}
    for k in reversed(range(len(steps))[-_FURTHEST:]):
        if term not in writes(step := steps[k]):
            overwritten.update(writes(step))
        elif isinstance(step, Product) and not step.accumulates and overwritten.isdisjoint(reads(step)):
            del steps[k]
            return step._replace(result=Place(total, step.result.layout), accumulates=True)
        else:
            break
    return None
