"""Chooses how a traced graph runs on its device."""

from collections.abc import Callable
from typing import NamedTuple

from devicerules.compiler import splitting
from devicerules.compiler.explanation import Explanation
from devicerules.compiler.lowering import Traits, lower
from devicerules.compiler.replay import Replay
from devicerules.compiler.stages import Stages
from devicerules.core.graph import Node
from devicerules.core.primitive import Value
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.ir.overwriting import Replaced
from devicerules_gpu.targets.cpu import jit
from devicerules_gpu.targets.cpu.plan import Plan
from devicerules_gpu.targets.cpu.workspace import Workspaces
from devicerules_gpu.targets.cuda.linking import Linked
from devicerules_gpu.targets.cuda.plan import Plan as CudaPlan


class Computation(NamedTuple):
    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node]
    device: Device


def runnable(
    computation: Computation, workspaces: Workspaces, replaced: Replaced = (), flushes: bool = False
) -> Callable[[list[Value]], list[Value]]:
    """A function from the inputs' arrays to new arrays for the outputs. It may reuse those `replaced`."""
    if computation.device is CPU:
        return for_cpu(computation, workspaces, replaced, flushes).link()
    if computation.device.runtime:
        return Linked(for_cuda(computation, replaced), computation.device)
    return _unlowered(computation)


def _unlowered(computation: Computation) -> Replay | Stages:
    nodes, inputs, outputs, device = computation
    return Stages(nodes, inputs, outputs, device) if isinstance(device, LazyDevice) else Replay(*computation)


def for_cpu(
    computation: Computation, workspaces: Workspaces, replaced: Replaced = (), flushes: bool = False
) -> Plan:
    graph = computation[:3]
    if computation.device is CPU and splitting.is_needed(computation.nodes):
        graph = splitting.split(*computation)
    return Plan(
        lower(*graph, CPU, Traits(guards=jit.host().vectors.has_masked_moves, reorders=True)),
        workspaces,
        replaced,
        flushes,
    )


def for_cuda(computation: Computation, replaced: Replaced = ()) -> CudaPlan:
    return CudaPlan(lower(*computation, Traits(rounds_each_step=True, guards=True)), replaced)


def explained(computation: Computation, target: str | None) -> Explanation:
    if target not in (None, "cpu", "cuda"):
        raise ArgumentError(f'explain: target must be "cpu", "cuda" or None, not {target!r}.')
    if target == "cuda" or (target is None and computation.device.runtime):
        return Explanation.of(for_cuda(computation))
    if target is None and computation.device is not CPU:
        return Explanation(_unlowered(computation).describe(), [], [], 0)
    return Explanation.of(for_cpu(computation, Workspaces()))
