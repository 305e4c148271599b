"""What `explain` returns."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from devicerules_gpu.targets.cpu.plan import Plan
from devicerules_gpu.targets.cuda.plan import Plan as CudaPlan

_MOST_LINES = 60


@dataclass(frozen=True)
class KernelSource:
    name: str
    source: str


@dataclass(frozen=True)
class Temporary:
    dtype: np.dtype[np.generic]
    size: int

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, repr=False)
class Explanation:
    steps: list[str]
    kernels: list[KernelSource]
    """The distinct kernels; many steps may share one."""
    buffers: list[Temporary]
    """What is stored between steps, besides the arguments and the results."""
    workspace: int
    """The bytes that those buffers take, given that they reuse each other's memory."""
    unrolled: list[str] = field(default_factory=list)
    """The loops of a `differentiable` function that are traced turn by turn, each with the reason."""

    @staticmethod
    def of(plan: Plan | CudaPlan) -> "Explanation":
        kernels = [KernelSource(*pair) for pair in plan.sources().items()]
        buffers = [Temporary(buffer.dtype, buffer.size) for buffer in plan.temporaries]
        return Explanation(plan.describe(), kernels, buffers, plan.workspace_bytes)

    def __repr__(self) -> str:
        lines = [
            f"{len(self.steps)} steps, {len(self.kernels)} kernels, {self.workspace:,} bytes of workspace"
        ]
        lines += _abridged(self.steps)
        largest = sorted(self.buffers, key=lambda buffer: (-buffer.nbytes, buffer.dtype.name))
        groups = [(buffer, len(list(same))) for buffer, same in itertools.groupby(largest)]
        lines += ["buffers:"] if groups else []
        lines += _abridged([f"{count} x {b.dtype}[{b.size}], {b.nbytes:,} bytes each" for b, count in groups])
        lines += ["unrolled:", *_abridged(self.unrolled)] if self.unrolled else []
        return "\n".join(lines)


def _abridged(lines: list[str]) -> list[str]:
    hidden = [f"... and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return [f"  {line}" for line in lines[:_MOST_LINES] + hidden]
