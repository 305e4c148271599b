"""Matrix products that need no BLAS, or less of it."""

from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, table
from devicerules.rules.vocabulary import op

_MOST_STEPS = 6  # back from an operand, in search of a broadcast


def summed(a: Node, b: Node) -> Node:
    """The product as a sum of terms, which fuses with its operands and shares a pass over them."""
    (rows, depth), columns, rank = a.shape[-2:], b.shape[-1], len(a.shape)
    matrix = a if rows > columns else b
    if 1 in (rows, columns) and depth > 1 and _is_transposed(matrix):  # go through it as it lies in memory
        return _swapped(summed(_swapped(b), _swapped(a)))
    terms = op.reshape(a, (*a.shape, 1)) * op.reshape(b, (*b.shape[:-2], 1, depth, columns))
    return op.reshape(op.sum(terms, (rank - 1,)), (*terms.shape[:-2], columns))


def _last_two_swapped(x: Node) -> tuple[int, ...]:
    return (*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2)


def _is_transposed(x: Node) -> bool:
    return x.operation is table.transpose and x.statics[0] == _last_two_swapped(x)


def _swapped(x: Node) -> Node:
    if 1 in x.shape[-2:]:
        return op.reshape(x, (*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return op.transpose(x, _last_two_swapped(x))


def without_repeats(a: Node, b: Node) -> Node | None:
    """The product, if an operand's rows or columns are all alike, as in the gradient of a sum."""
    left, right = _distinct(a, _MOST_STEPS), _distinct(b, _MOST_STEPS)
    if left.shape[-2:] == a.shape[-2:] and right.shape[-2:] == b.shape[-2:]:
        return None
    rank, depth = len(a.shape), a.shape[-1]
    if left.shape[-1] == right.shape[-2] == 1:
        left = op.multiply(left, depth)
    elif left.shape[-1] == 1:
        right = op.sum(right, (rank - 2,))
    elif right.shape[-2] == 1:
        left = op.sum(left, (rank - 1,))
    shape = (*map(max, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return op.broadcast(op.matmul(left, right), shape)


def _distinct(x: Node, steps: int) -> Node:
    """`x`, with a length of 1 on each axis along which it is seen to repeat itself."""
    ones = (1,) * len(x.shape)
    if x.operation is table.full:
        return op.full(x.statics[0], x.like.with_shape(ones))
    if not steps or not x.shape:
        return x
    if x.operation is table.broadcast:
        return op.reshape(source := _distinct(x.operands[0], steps - 1), source.shape or ones)
    if x.operation is table.transpose:
        return op.transpose(_distinct(x.operands[0], steps - 1), x.statics[0])
    if x.operation is table.reshape and x.operands[0].shape[-1:] == x.shape[-1:]:
        source = _distinct(x.operands[0], steps - 1)
        return op.reshape(source, (*ones[1:], source.shape[-1])) if set(source.shape[:-1]) <= {1} else x
    if x.kind is Kind.ELEMENTWISE:
        operands = [_distinct(y, steps - 1) if type(y) is Node else y for y in x.operands]
        is_smaller = tuple(map(max, ones, *[y.shape or ones for y in operands if type(y) is Node])) != x.shape
        return x.redone(operands) if is_smaller else x
    return x
