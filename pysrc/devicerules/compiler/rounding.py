"""Which values of half precision a kernel may leave in float32, since rounding costs more than arithmetic.

The choice is made for a node and not for a use of it, so a value has the same bits wherever it is computed.
"""

from collections.abc import Sequence

from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, table
from devicerules.rules.vocabulary import op
from devicerules_gpu.dtypes import is_half

_NAMES = """add multiply divide negative abs square sqrt maximum minimum where exp exp2 expm1 log log2 log10
logaddexp sin cos sinh cosh tanh""".split()
_TOLERANT = frozenset(map(op.rules.__getitem__, _NAMES))
"""Not a comparison, a difference that may have to be exactly 0, or a function whose domain ends at 1."""


def may_stay_wide(node: Node, users: Sequence[Node]) -> bool:
    if node.kind is not Kind.ELEMENTWISE or node.operation is table.cast or not is_half(node.like.dtype):
        return False
    return all(_is_tolerant(user) and user.like.dtype == node.like.dtype for user in users)


def _is_tolerant(user: Node) -> bool:
    return user.operation in _TOLERANT or (
        user.operation is table.power and type(user.operands[1]) is not Node
    )
