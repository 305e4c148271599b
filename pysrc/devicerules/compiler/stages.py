"""Runs a graph on a lazy device: in stages, each compiled by the device and evaluated before the next."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from devicerules.compiler import scalars
from devicerules.compiler.graph import VIEWS, Node
from devicerules.compiler.inference import REDUCTIONS
from devicerules.compiler.replay import function_of
from devicerules.compiler.rows import row_of
from devicerules.primitive import Value
from devicerules_gpu.devices.base import LazyDevice
from devicerules_gpu.indexing import Index

_MOST_NODES = 4096  # in one stage; Metal counts each one's buffer until the stage is evaluated
_TRACEABLE = frozenset(
    [*VIEWS, *REDUCTIONS, *"full empty positions gather update concatenate matmul cumsum argsort".split()]
)

Operation = tuple[Node, Callable[..., Value], list[Node]]
"""A node, its function, and the nodes whose arrays that takes."""


class Stages:
    def __init__(
        self, nodes: list[Node], inputs: list[Node], outputs: list[Node], device: LazyDevice
    ) -> None:
        self.device = device
        self.inputs, self.outputs = [x.position for x in inputs], [x.position for x in outputs]
        groups = list(_grouped(list(_operations(nodes, outputs, device))))
        last_use = {x: k for k, group in enumerate(groups) for _, _, parents in group for x in parents}
        last_use |= dict.fromkeys(outputs, len(groups))
        self.stages: list[Any] = []
        self._description: list[str] = []
        for k, group in enumerate(groups):
            made = {node: None for node, _, _ in group}
            takes = list({x: None for _, _, parents in group for x in parents if x not in made})
            gives = [x for x in made if last_use.get(x, k) > k]
            function = _stage(group, takes, gives)
            compiled = _traceable(group[0][0])
            self._description.append(
                f"{len(group)} operations, compiled" if compiled else f"{group[0][0].name}, unfused"
            )
            dead = [x.position for x in takes if last_use[x] == k]
            positions = [[x.position for x in side] for side in (takes, gives)]
            full = len(group) == _MOST_NODES
            self.stages.append((device.compiled(function) if compiled else function, *positions, dead, full))

    def describe(self) -> list[str]:
        return self._description

    def __call__(self, arrays: Sequence[Value]) -> list[Value]:
        values = dict(zip(self.inputs, arrays))
        for function, takes, gives, dead, full in self.stages:
            results = function(*[values[k] for k in takes])
            values.update(zip(gives, results))
            for k in dead:
                del values[k]
            if full:
                self.device.settle(results)
        return [self.device.snapshot(values[k]) for k in self.outputs]


def _traceable(node: Node) -> bool:
    """Anything else may read the host, which the device's compiler does not allow."""
    return scalars.supports(node) if node.elementwise else node.name in _TRACEABLE


def _grouped(operations: list[Operation]) -> Iterator[list[Operation]]:
    group: list[Operation] = []
    for operation in operations:
        if group and (
            len(group) == _MOST_NODES or not (_traceable(operation[0]) and _traceable(group[0][0]))
        ):
            yield group
            group = []
        group.append(operation)
    if group:
        yield group


def _stage(group: list[Operation], takes: list[Node], gives: list[Node]) -> Callable[..., list[Value]]:
    steps = [(node.position, function, [x.position for x in parents]) for node, function, parents in group]
    inputs, outputs = [x.position for x in takes], [x.position for x in gives]

    def run(*arrays: Value) -> list[Value]:
        values = dict(zip(inputs, arrays))
        for position, function, parents in steps:
            values[position] = function(*[values[k] for k in parents])
        return [values[k] for k in outputs]

    return run


def _operations(nodes: list[Node], outputs: list[Node], device: LazyDevice) -> Iterator[Operation]:
    """One for each node, except that writes to consecutive rows become one write.

    A lazy device updates in place only if nothing else refers to the array just then, so each of a
    loop's writes might copy the whole of it.
    """
    uses = Counter([*outputs, *(x for node in nodes for x in node.parents)])
    runs: dict[Node, list[Node]] = {}  # by their last write
    for node in nodes:
        if (row := _whole_row(node)) is not None:
            base = node.operands[0]
            joins = base in runs and uses[base] == 1 and base.statics[0] == node.statics[0]
            run = runs.pop(base) if joins and _continues(runs[base], row) else []
            run.append(node)
            runs[node] = run
    for node in nodes:
        if len(run := runs.get(node, [])) > 1:
            yield node, _write_rows(run, device), [run[0].operands[0], *(write.operands[1] for write in run)]
        elif node.name != "input" and (node in runs or _whole_row(node) is None):
            yield node, function_of(node, device), node.parents


def _whole_row(node: Node) -> Any:
    if node.name != "update" or len(node.operands) != 2 or type(node.operands[1]) is not Node:
        return None
    row = row_of(steps := node.statics[1])
    return row if steps == (("slice", (row,)),) else None


def _continues(run: list[Node], row: int) -> bool:
    step = row - _whole_row(run[-1])
    return abs(step) == 1 and (len(run) == 1 or step == _whole_row(run[1]) - _whole_row(run[0]))


def _write_rows(run: list[Node], device: LazyDevice) -> Callable[..., Value]:
    first, last, kind, shape = _whole_row(run[0]), _whole_row(run[-1]), run[0].statics[0], run[0].shape[1:]
    index = Index((("slice", (range(min(first, last), max(first, last) + 1),)),))

    def write(x: Value, *rows: Value) -> Value:
        block = device.lib.stack([device.broadcast(row, shape) for row in rows[:: 1 if first < last else -1]])
        return device.update(kind, x, block, index)

    return write
