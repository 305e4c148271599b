"""The data of a node that follows from constants alone, computed when a shape or a branch asks for it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Differentiated, Kind, Traced, Value, spec_of, table
from devicerules_gpu.sizes.size import Size


def folded(node: Node, reads_users: bool = True) -> Value | None:
    """None if it depends on an argument or a counter; or, unless it `reads_users`, on a captured array."""
    if not node.level.open or (needed := _ancestors([node], _is_known, _outer_sources)) is None:
        return None
    leaves = [x for x in needed if x.operation is table.input and not _outer_sources(x)]
    if not reads_users and any(x.level.is_users(x) for x in leaves):
        return None
    before = context.graph, context.tape, context.enclosing, context.device
    context.graph, context.tape, context.enclosing, context.device = None, None, 0, None
    try:
        with np.errstate(all="ignore"):
            for x in needed:
                x.level.known[x] = _value_of(x)
    finally:
        context.graph, context.tape, context.enclosing, context.device = before
    for x in needed:  # each version of an array that is filled in a loop would be kept
        if x.kind is Kind.UPDATE and x.operands[0] is not node:
            x.level.known.pop(x.operands[0], None)
    return node.level.known[node]


def _is_known(node: Node) -> bool:
    return node.level.known.get(node) is not None


def _given(node: Node) -> Value:
    value = node.level.constants.get(node)
    while isinstance(value, Differentiated):
        value = value.value
    return value


def _outer_sources(node: Node) -> Sequence[Node] | None:
    if node.operation is not table.input:
        return None if node in node.level.known and not _is_known(node) else _sources(node)
    if type(value := _given(node)) is Node:
        return [value]
    return None if value is None or isinstance(value, Traced) else []


def _sources(node: Node) -> Sequence[Node] | None:
    """What it is computed from. None if it must not be computed ahead of its time."""
    if Size in map(type, (*node.shape, *node.operands, *node.statics)):
        return None
    if node.kind is not Kind.LOOP:
        return None if node.operation is table.callback else node.parents
    part = _part(node.statics[0], node.place)
    return None if part is None else [node.operands[k] for k in part[0]]


def _ancestors(
    nodes: Iterable[Node], is_done: Callable[[Node], bool], sources: Callable[[Node], Sequence[Node] | None]
) -> list[Node] | None:
    """Each after its sources. The nodes that wait for one that cannot be computed are marked."""
    found: dict[Node, None] = {}
    path: list[Node] = []
    pending = [iter(nodes)]
    while pending:
        x = next(pending[-1], None)
        if x is None:
            pending.pop()
            found.update(dict.fromkeys([path.pop()] if path else []))
        elif x not in found and not is_done(x):
            path.append(x)
            if (further := sources(x)) is None:
                for waiting in path:
                    waiting.level.known[waiting] = None
                return None
            pending.append(iter(further))
    return list(found)


def _part(body: Any, place: int) -> tuple[list[int], list[Node]] | None:
    """The operands and the nodes of a loop that one of its results needs."""
    operands, count = {0, place}, len(body.outputs)
    positions = {x: k for k, x in enumerate(body.inputs[1:])}
    while True:
        nodes = _ancestors([body.outputs[k] for k in operands if k < count], lambda x: False, _sources)
        if nodes is None:
            return None
        if operands.issuperset(reached := {positions[x] for x in nodes if x in positions}):
            return sorted(operands), [x for x in nodes if x.operation is not table.input]
        operands |= reached


def _value_of(node: Node) -> Value:
    if node.operation is not table.input:
        return _computed(node, node.level.known)
    if type(value := _given(node)) is Node:
        return value.level.known[value]
    node.level.depend_on(value)
    return value


def _computed(node: Node, values: dict[Node, Value]) -> Value:
    if node.kind is Kind.LOOP:
        return _repeated(node, values)
    result = node.redone([values[x] if type(x) is Node else x for x in node.operands])
    return result if node.results is None else result[node.place]


def _repeated(node: Node, outer: dict[Node, Value]) -> Value:
    (body,) = node.statics
    operands, nodes = _part(body, node.place) or ([], [])
    values = {body.inputs[1 + k]: outer[node.operands[k]] for k in operands}
    counter, limit, done = body.inputs[0], body.inputs[1], 0
    device = spec_of(values[limit]).device
    while done < device.download(values[limit]):
        values[counter] = device.full((), counter.like.dtype, done)
        for x in nodes:
            values[x] = _computed(x, values)
        values |= {body.inputs[1 + k]: values[body.outputs[k]] for k in operands if k < len(body.outputs)}
        done += 1
    return values[body.inputs[1 + node.place]]
