"""Moves what is the same in each turn out of a loop."""

from collections.abc import Sequence

from devicerules.compiler import scalars
from devicerules.compiler.fusion import has_kernel
from devicerules.core.graph import Node, needed_among
from devicerules.core.primitive import Kind, Value, table
from devicerules_gpu.dtypes import is_inexact

_WORTH_A_LOAD = 4  # additions


def hoisted(
    nodes: Sequence[Node], outputs: Sequence[Node], constants: dict[Node, Value]
) -> dict[Node, Value]:
    """The nodes of a body that have become its inputs, each with its value outside."""
    invariant = dict.fromkeys(constants, 0)  # with the cost of each element
    for node in nodes:
        if _cannot_raise(node) and all(x in invariant for x in node.parents):
            invariant[node] = _own_cost(node) + max([invariant[x] for x in node.parents], default=0)
    used = [*outputs, *[x for node in nodes if node not in invariant for x in node.parents]]
    chosen: dict[Node, None] = {}
    pending = set(used)
    for node in reversed(nodes):
        if node in pending and invariant.get(node, 0) >= _WORTH_A_LOAD:
            # What repeats its operands' elements would take more memory than they do.
            is_spread = (
                node.like.size > max(x.like.size for x in node.parents) and node.operation is not table.matmul
            )
            if node.kind is Kind.VIEW or is_spread:
                pending.update(node.parents)
            else:
                chosen[node] = None
    outside = dict(constants)
    for node in needed_among(nodes, list(chosen)):
        if node not in outside:
            outside[node] = node.redone([outside[x] if type(x) is Node else x for x in node.operands])
    for node in chosen:
        node.operation, node.kind, node.operands, node.statics = table.input, table.input.kind, (), ()
    return {node: outside[node] for node in chosen}


def _cannot_raise(node: Node) -> bool:
    """Then it does not matter if the loop has no turn. NumPy's power of integers can."""
    if node.kind is Kind.ELEMENTWISE:
        return is_inexact(node.like.dtype) or has_kernel(node)
    return node.kind in (Kind.VIEW, Kind.REDUCTION) or node.operation in (
        table.matmul,
        table.full,
        table.positions,
    )


def _own_cost(node: Node) -> int:
    if node.kind is Kind.VIEW or not node.parents:
        return 0
    return (
        scalars.cost(node.operation) if node.kind is Kind.ELEMENTWISE and has_kernel(node) else _WORTH_A_LOAD
    )
