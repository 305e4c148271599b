"""Which operands of a loop have a derivative."""

from devicerules.core.bodies import Body
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind
from devicerules_gpu.dtypes import is_inexact


def active_operands(body: Body, given: set[int]) -> list[int]:
    """Those that are given one, and the carries that come to have one in some turn."""
    return sorted(body.spread(given, _has_derivative))


def _has_derivative(node: Node, position: int) -> bool:
    if not is_inexact(node.like.dtype):
        return False
    operation = node.operation
    return bool(operation.pullback(position) or operation.parts or node.kind in (Kind.CONTROL, Kind.OPAQUE))
