"""Runs a graph with a device's own primitives, one call for each node."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from devicerules.compiler.simplifying import Simplified
from devicerules.core.bodies import repeat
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


def looping(body: Simplified, turn: Callable[[list[Value]], list[Value]]) -> Callable[..., list[Value]]:
    """The function of a loop's node, from that of its body."""
    count, copy = len(body.outputs), body.inputs[0].like.device.copy
    return lambda *arrays: repeat(turn, list(map(copy, arrays[:count])), arrays[count:], body.turns)


def store(values: dict[int, Value], node: Node, result: Value) -> None:
    if node.results is None:
        values[node.position] = result
    else:
        values.update(zip([x.position for x in node.results], result))


class Replay:
    """Each value is freed after its last use, and a buffer that is updated again and again is not copied."""

    def __init__(
        self, nodes: list[Node], inputs: list[Node], outputs: list[Node], device: Device,
        carries: Sequence[Node] = (),
    ) -> None:  # fmt: skip
        """It may overwrite the `carries`."""
        self.device, own = device, {*carries, *[x for x in nodes if x.kind is Kind.UPDATE]}
        self._kept = [x in own and sum(x is y for y in outputs) == 1 for x in outputs] if carries else []
        self.inputs, self.outputs = [x.position for x in inputs], [x.position for x in outputs]
        last_use = {x.position: node.position for node in nodes for x in node.parents}
        last_use |= dict.fromkeys(self.outputs, -1)
        # Views of a buffer that may be overwritten are copied, as tracers do, so that they cannot change.
        reused = {node.operands[0].position for node in nodes if _reuses(node, last_use, own)}
        self.steps = []
        for node in nodes:
            if node.operation is table.input:
                continue
            if node.kind is Kind.LOOP:
                body = node.statics[0]
                function = looping(body, Replay(body.nodes, body.inputs, body.outputs, device, body.carries))
            else:
                function = function_of(node, device, _reuses(node, last_use, own))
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
        pairs = itertools.zip_longest(self.outputs, self._kept)
        return [values[k] if is_kept else self.device.copy(values[k]) for k, is_kept in pairs]


def _reuses(node: Node, last_use: dict[int, int], own: set[Node]) -> bool:
    if node.kind is not Kind.UPDATE:
        return False
    base = node.operands[0]
    return base in own and last_use[base.position] == node.position and node.operands[1] is not base


def _copying(function: Callable[..., Value], device: Device) -> Callable[..., Value]:
    return lambda *arrays: result if device.owns(result := function(*arrays)) else device.copy(result)
