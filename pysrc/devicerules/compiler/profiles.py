"""What `profile` returns, and how it is measured."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod

from devicerules.compiler import scalars
from devicerules.compiler.targets import Computation, for_cpu, for_cuda, runnable
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Value, table
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.errors import Line
from devicerules_gpu.ir.costs import Cost, Timing, joined
from devicerules_gpu.targets.cpu import limits
from devicerules_gpu.targets.cpu.workspace import Workspaces
from devicerules_gpu.targets.cuda import stopwatch

_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 0.25, 3, 200
_MOST_ROWS, _MOST_LINES = 20, 4


@dataclass(frozen=True)
class KernelTime:
    """All its runs in one call, together."""

    name: str
    runs: int
    seconds: float
    bytes: int
    operations: int
    lines: list[Line]


@dataclass(frozen=True, repr=False)
class Profile:
    kernels: list[KernelTime]
    """The slowest first."""
    seconds: float
    """Of a whole call, with no clocks in it."""
    bytes: int
    """Of the arguments and the results, which any plan must move."""
    operations: int
    """With each value computed once."""
    bandwidth: float | None
    """The bytes a second of a copy of that size. Like `peak`, it is measured only on the CPU."""
    peak: float | None
    """Operations a second, in the dtype of most of the work."""

    @property
    def limit(self) -> float | None:
        """The seconds that the bytes or the operations need on this machine, whichever is longer."""
        if self.bandwidth is None or self.peak is None:
            return None
        return max(self.bytes / self.bandwidth, self.operations / self.peak)

    def __repr__(self) -> str:
        lines = [
            f"{1e3 * self.seconds:.3g} ms for {self.bytes / 1e6:.3g} MB and {self.operations:.3g} operations"
        ]
        if self.limit and self.bandwidth and self.peak:
            speeds = f"{self.bandwidth / 1e9:.0f} GB/s and {self.peak / 1e9:.0f} GFLOPS"
            lines.append(f"At {speeds}, this machine needs {1e3 * self.limit:.3g} ms")
        lines.append(f"{'ms':>9}{'runs':>7}{'MB':>9}{'GB/s':>7}{'GFLOPS':>8}  kernel")
        for x in self.kernels[:_MOST_ROWS]:
            amounts = f"{1e3 * x.seconds:9.3f}{x.runs:7}{x.bytes / 1e6:9.2f}"
            rates = [amount / 1e9 / x.seconds if x.seconds else 0 for amount in (x.bytes, x.operations)]
            lines.append(f"{amounts}{rates[0]:7.0f}{rates[1]:8.0f}  {x.name}")
            lines += [" " * 44 + text for text in _cited(x.lines)]
        if rest := self.kernels[_MOST_ROWS:]:
            lines.append(f"{1e3 * sum(x.seconds for x in rest):9.3f}{'':33}{len(rest)} others")
        return "\n".join(lines)


def _cited(lines: Sequence[Line]) -> list[str]:
    texts = [str(x).replace(x.path, os.path.basename(x.path), 1) for x in lines[:_MOST_LINES]]
    rest = [
        str(x.number) if x.path == lines[0].path else f"{os.path.basename(x.path)}:{x.number}" for x in lines
    ]
    return texts + [f"and lines {', '.join(rest[_MOST_LINES:])}"] * (len(lines) > _MOST_LINES)


def profiled(computation: Computation, inputs: list[Value], flushes: bool) -> Profile:
    nodes, _, _, device = computation
    run = runnable(computation, Workspaces(), flushes=flushes)

    def call() -> None:
        results = run(list(inputs))
        if isinstance(device, LazyDevice):
            device.settle(results)
        elif device.runtime:
            stopwatch.wait(device)

    seconds = _median_time(call)
    moved = _bytes(computation)
    work: dict[int, int] = defaultdict(int)
    _count(nodes, 1, work)
    operations, bandwidth, peak = sum(work.values()), None, None
    if device is CPU:
        timings = for_cpu(computation, Workspaces(), flushes=flushes).timings(list(inputs), _patience())
        bandwidth, peak = limits.bandwidth(moved), limits.peak() / (2 if 2 * work[8] > operations else 1)
    elif device.runtime:
        timings = stopwatch.timings(for_cuda(computation), device, inputs, _patience())
    else:
        origins = frozenset(filter(None, [x.origin for x in nodes if x.operation is not table.input]))
        timings = [
            Timing(f"all, in the kernels of {device.name}", Cost(moved, operations, origins), 1, seconds)
        ]
    return Profile(_grouped(timings), seconds, moved, operations, bandwidth, peak)


def _patience() -> Callable[[int], bool]:
    """Tells whether so many calls are enough. The first only warms up."""
    start = 0.0

    def is_enough(calls: int) -> bool:
        nonlocal start
        start = time.perf_counter() if calls <= 1 else start
        return calls > _MOST_CALLS or (calls > _FEWEST_CALLS and time.perf_counter() - start > _SECONDS)

    return is_enough


def _median_time(call: Callable[[], None]) -> float:
    is_enough, times = _patience(), list[float]()
    while not is_enough(len(times)):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def _grouped(timings: Iterable[Timing]) -> list[KernelTime]:
    """The turns of an unrolled loop become one row."""
    groups: dict[tuple[str, frozenset[Line]], list[Timing]] = defaultdict(list)
    for x in timings:
        if x.runs:
            groups[x.description, x.cost.origins].append(x)
    found = []
    for (name, lines), same in groups.items():
        cost = joined([Cost(x.cost.bytes * x.runs, x.cost.operations * x.runs) for x in same])
        runs, seconds = sum(x.runs for x in same), sum(x.seconds for x in same)
        found.append(KernelTime(name, runs, seconds, cost.bytes, cost.operations, sorted(lines)))
    return sorted(found, key=lambda x: -x.seconds)


def _bytes(computation: Computation) -> int:
    """Of an argument that is only sliced or gathered from, just those parts count."""
    nodes, inputs, outputs, _ = computation
    needed: dict[Node, int] = defaultdict(int, {x: x.like.size for x in outputs})
    for node in reversed(nodes):
        for k, x in enumerate(node.parents):
            is_part = node.kind in (Kind.VIEW, Kind.GATHER) and not k
            needed[x] = min(needed[x] + (needed[node] if is_part else x.like.size), x.like.size)
    return sum(needed[x] * x.like.dtype.itemsize for x in (*inputs, *outputs))


def _count(nodes: Sequence[Node], times: int, work: dict[int, int]) -> None:
    """Add up the operations, by the bytes of their elements. A loop of unknown length counts once."""
    for node in nodes:
        if node.kind is Kind.LOOP:
            turns = node.statics[0].turns
            _count(node.statics[0].nodes, times * (1 if turns is None else turns), work)
        else:
            dtype = node.like.dtype
            parts = 2 if dtype.kind == "c" else 1
            work[dtype.itemsize // parts] += times * parts**2 * _operations(node)


def _operations(node: Node) -> int:
    size = node.like.size
    if node.kind is Kind.ELEMENTWISE:
        return size * scalars.operations(node.operation)
    if node.kind is Kind.REDUCTION or node.operation in (table.cumsum, table.cumprod):
        return node.operands[0].like.size
    if node.kind is Kind.UPDATE and node.operation.combiner != "set":
        return getattr(node.operands[1], "like", node.like.scalar).size
    if node.operation in (table.convolve, table.convolve_back, table.correlate):
        signals, other = node.operands
        filters, responses = {table.convolve: (other, node), table.correlate: (node, other)}.get(
            node.operation, (other, signals)
        )
        return 2 * responses.like.size * prod(filters.shape[-len(node.statics[0]) - 1 :])
    return 2 * size * node.operands[0].shape[-1] if node.operation is table.matmul else 0
