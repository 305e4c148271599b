"""Runs a graph with a device's own primitives, one call for each node."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Value, table
from devicerules_gpu.devices import Device
from devicerules_gpu.errors import Error


def function_of(node: Node, device: Device, in_place: bool = False) -> Callable[..., Value]:
    """A function from the arrays of the node's parents to its own, or to those of all its results."""
    operation, statics, like = node.operation, node.statics, node.like
    if node.kind is Kind.SOURCE:
        return lambda: getattr(device, operation.name)(like.shape, like.dtype, *statics)
    if operation is table.callback:
        return statics[0]
    compute = partial(device.update, operation.combiner) if in_place else operation.native(device)
    count = len(operation.operands) + 1 if in_place else None
    line = node.line
    numbers = [(k, x) for k, x in enumerate(node.operands) if type(x) is not Node]

    def call(*arrays: Value) -> Value:
        operands = list(arrays)
        for k, number in numbers:
            operands.insert(k, number)
        try:
            return compute(*operation.with_whole_index((*operands, *statics))[:count])
        except Error as error:  # the stack now leads only to the call of the whole plan
            raise type(error)(*error._parts[:2], line) from None

    return call


def store(values: dict[int, Value], node: Node, result: Value) -> None:
    if node.results is None:
        values[node.position] = result
    else:
        values.update(zip([x.position for x in node.results], result))


class Replay:
    """Each value is freed after its last use, and a buffer that is updated again and again is not copied."""

    def __init__(self, nodes: list[Node], inputs: list[Node], outputs: list[Node], device: Device) -> None:
        self.device = device
        self.inputs, self.outputs = [x.position for x in inputs], [x.position for x in outputs]
        last_use = {x.position: node.position for node in nodes for x in node.parents}
        last_use |= dict.fromkeys(self.outputs, -1)
        # Views of a buffer that may be overwritten are copied, as tracers do, so that they cannot change.
        reused = {node.operands[0].position for node in nodes if _reuses(node, last_use)}
        self.steps = []
        for node in nodes:
            if node.operation is table.input:
                continue
            function = function_of(node, device, _reuses(node, last_use))
            parents = [x.position for x in node.parents]
            if (
                reused.intersection(parents)
                and node.kind not in (Kind.UPDATE, Kind.GATHER)
                and node.results is None
            ):
                function = _copying(function, device)
            dead = [k for k in set(parents) if last_use[k] == node.position]
            self.steps.append((node, function, parents, dead))
        self._description = [
            f"{x.operation.name} -> {x.like}" for x, *_ in self.steps if x.operation is not table.callback
        ]

    def describe(self) -> list[str]:
        return self._description

    def __call__(self, arrays: Sequence[Value]) -> list[Value]:
        values = dict(zip(self.inputs, arrays))
        with np.errstate(all="ignore"):
            for node, function, parents, dead in self.steps:
                store(values, node, function(*[values[k] for k in parents]))
                for k in dead:
                    del values[k]
        return [self.device.copy(values[k]) for k in self.outputs]


def _reuses(node: Node, last_use: dict[int, int]) -> bool:
    if node.kind is not Kind.UPDATE:
        return False
    base = node.operands[0]
    return (
        base.kind is Kind.UPDATE and last_use[base.position] == node.position and node.operands[1] is not base
    )


def _copying(function: Callable[..., Value], device: Device) -> Callable[..., Value]:
    return lambda *arrays: result if device.owns(result := function(*arrays)) else device.copy(result)
