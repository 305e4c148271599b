"""A program fitted to a GPU: its steps as launches, and its temporaries in one workspace."""

from collections.abc import Iterator

from devicerules_gpu.devices.runtime import Source, deterministic
from devicerules_gpu.ir import memory
from devicerules_gpu.ir.loops import Buffer, Expressions, Loop
from devicerules_gpu.ir.merging import merged
from devicerules_gpu.ir.overwriting import Replaced, overwritable
from devicerules_gpu.ir.program import (
    Call,
    Contraction,
    Product,
    Program,
    Repeat,
    Step,
    flattened,
    reads,
    writes,
)
from devicerules_gpu.targets.cuda import assignment, scatters
from devicerules_gpu.targets.cuda.source import Grid

Fitted = Grid | Call | Product | Repeat


class Plan:
    """Needs no GPU until it is linked. Slot 0 is the workspace; the inputs and the outputs follow."""

    def __init__(self, program: Program, replaced: Replaced = ()) -> None:
        steps = merged(program)
        self.overwritten = overwritable(program, steps, replaced)
        self.steps = list(_fitted(steps, program.expressions))
        self.outputs = [(place.layout.shape, place.buffer.dtype) for place in program.outputs]
        given = [*program.inputs, *(place.buffer for place in program.outputs)]
        self.slots = {buffer: slot for slot, buffer in enumerate(given, start=1)}
        uses = [[x for x in _buffers(step) if x not in self.slots] for step in self.steps]
        self.offsets, self.workspace_bytes = memory.arrange(uses, 0)
        self.temporaries = list(self.offsets)

    def _names(self) -> dict[Source, str]:
        sources = dict.fromkeys(step.source for step in flattened(self.steps) if isinstance(step, Grid))
        return {source: f"kernel {k}" for k, source in enumerate(sources)}

    def sources(self) -> dict[str, str]:
        return {name: source.text for source, name in self._names().items()}

    def describe(self, steps: list[Fitted] | None = None) -> list[str]:
        return self._lines(self.steps if steps is None else steps, self._names())

    def _lines(self, steps: list[Fitted], names: dict[Source, str]) -> list[str]:
        lines = []
        for step in steps:
            if isinstance(step, Repeat):
                lines += step.described(self._lines(step.steps, names))
            elif isinstance(step, Grid):
                lines.append(f"{names[step.source]} over {step.description}; grid of {step.blocks}")
            elif isinstance(step, Product):
                extents = (*step.result.layout.shape, step.a.layout.shape[-1])
                lines.append(f"matmul over {' x '.join(map(str, extents))}")
            else:
                lines.append(f"{step.name}, unfused")
        return lines


def _fitted(steps: list[Step], e: Expressions) -> Iterator[Fitted]:
    for step in steps:
        if isinstance(step, Repeat):
            yield step._replace(steps=list(_fitted(step.steps, e)))
        elif isinstance(step, Loop):
            yield from scatters.launches(step, e, deterministic())
        elif isinstance(step, Contraction):
            yield from _fitted([*step.as_product(e)], e)
        elif isinstance(step, Call) and step.name == "assignment":
            yield from assignment.launches(step.operands[0], step.results[0], e)
        else:
            yield step


def _buffers(step: Fitted) -> list[Buffer]:
    if isinstance(step, Repeat):  # a later turn may need any of them
        return step.state() + [buffer for each in step.steps for buffer in _buffers(each)]
    if isinstance(step, Grid):
        return [x for x in step.arguments if type(x) is Buffer]
    return reads(step) + writes(step)
