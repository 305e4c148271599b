"""A program fitted to a GPU: its steps as launches, and its temporaries in one workspace."""

from collections.abc import Iterator

from devicerules_gpu.devices.runtime import Source, deterministic
from devicerules_gpu.ir import memory
from devicerules_gpu.ir.loops import Buffer, Loop
from devicerules_gpu.ir.merging import merged
from devicerules_gpu.ir.program import Call, Product, Program, reads, writes
from devicerules_gpu.targets.cuda import assignment, scatters
from devicerules_gpu.targets.cuda.source import Grid


class Plan:
    """Needs no GPU until it is linked. Slot 0 is the workspace; the inputs and the outputs follow."""

    def __init__(self, program: Program) -> None:
        self.steps = list(_fitted(program))
        self.outputs = [(place.layout.shape, place.buffer.dtype) for place in program.outputs]
        given = [*program.inputs, *(place.buffer for place in program.outputs)]
        self.slots = {buffer: slot for slot, buffer in enumerate(given, start=1)}
        uses = [[x for x in _buffers(step) if x not in self.slots] for step in self.steps]
        self.offsets, self.workspace_bytes = memory.arrange(uses, 0)
        self.temporaries = list(self.offsets)

    def _names(self) -> dict[Source, str]:
        sources = dict.fromkeys(step.source for step in self.steps if isinstance(step, Grid))
        return {source: f"kernel {k}" for k, source in enumerate(sources)}

    def sources(self) -> dict[str, str]:
        return {name: source.text for source, name in self._names().items()}

    def describe(self) -> list[str]:
        names, lines = self._names(), []
        for step in self.steps:
            if isinstance(step, Grid):
                lines.append(f"{names[step.source]} over {step.description}; grid of {step.blocks}")
            elif isinstance(step, Product):
                extents = (*step.result.layout.shape, step.a.layout.shape[-1])
                lines.append(f"matmul over {' x '.join(map(str, extents))}")
            else:
                lines.append(f"{step.name}, unfused")
        return lines


def _fitted(program: Program) -> Iterator[Grid | Call | Product]:
    for step in merged(program):
        if isinstance(step, Loop):
            yield from scatters.launches(step, program.expressions, deterministic())
        elif isinstance(step, Call) and step.name == "assignment":
            yield from assignment.launches(step.operands[0], step.results[0], program.expressions)
        else:
            yield step


def _buffers(step: Grid | Call | Product) -> list[Buffer]:
    if isinstance(step, Grid):
        return [x for x in step.arguments if type(x) is Buffer]
    return reads(step) + writes(step)
