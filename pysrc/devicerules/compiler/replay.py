"""Runs a graph with a device's own primitives, one call for each node."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.compiler.graph import VIEWS, Node
from devicerules.core.primitive import Value
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import Device
from devicerules_gpu.errors import Error
from devicerules_gpu.indexing import Index


def function_of(node: Node, device: Device, in_place: bool = False) -> Callable[..., Value]:
    """A function from the arrays of the node's parents to its own."""
    name, statics, like = node.name, node.statics, node.like
    compute: Callable[..., Value]
    if name in ("full", "empty", "positions"):
        return lambda: getattr(device, name)(like.shape, like.dtype, *statics)
    if name == "callback":
        return statics[0]
    if name == "item":
        return lambda results: results[statics[0]]
    if name == "gather":
        return lambda x, *indices: device.take(x, indices)
    if name == "update":

        def compute(x: Value, value: Value, *rest: Any) -> Value:
            *indices, kind, steps = rest
            target = x if in_place else device.writable(x)
            return device.update(kind, target, value, Index(steps, tuple(indices)))

    else:
        compute = getattr(device, name) if name in VIEWS else op.rules[name].native(device)
    line = node.line
    numbers = [(k, x) for k, x in enumerate(node.operands) if type(x) is not Node]

    def call(*arrays: Value) -> Value:
        operands = list(arrays)
        for k, number in numbers:
            operands.insert(k, number)
        try:
            return compute(*operands, *statics)
        except Error as error:  # the stack now leads only to the call of the whole plan
            raise type(error)(*error._parts[:2], line) from None

    return call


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
            if node.name == "input":
                continue
            function = function_of(node, device, _reuses(node, last_use))
            parents = [x.position for x in node.parents]
            if reused.intersection(parents) and node.name not in ("update", "gather", "callback"):
                function = _copying(function, device)
            dead = [k for k in set(parents) if last_use[k] == node.position]
            self.steps.append((node.position, function, parents, dead))
        self._description = [
            f"{node.name} -> {node.like}" for node in nodes if node.name not in ("input", "callback")
        ]

    def describe(self) -> list[str]:
        return self._description

    def __call__(self, arrays: Sequence[Value]) -> list[Value]:
        values = dict(zip(self.inputs, arrays))
        with np.errstate(all="ignore"):
            for position, function, parents, dead in self.steps:
                values[position] = function(*[values[k] for k in parents])
                for k in dead:
                    del values[k]
        return [self.device.copy(values[k]) for k in self.outputs]


def _reuses(node: Node, last_use: dict[int, int]) -> bool:
    if node.name != "update":
        return False
    base = node.operands[0]
    return base.name == "update" and last_use[base.position] == node.position and node.operands[1] is not base


def _copying(function: Callable[..., Value], device: Device) -> Callable[..., Value]:
    return lambda *arrays: result if device.owns(result := function(*arrays)) else device.copy(result)
