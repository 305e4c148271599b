"""A loop may read far more of an array than it writes, as a factorisation does. Then it saves only what it
overwrites, and the backward loop undoes the writes, so that it can read the array again."""

from collections.abc import Sequence

from devicerules.core.bodies import Body, is_changing, origin, versions
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Operation, Statics, Value, op


class Logging(Body):
    """The body of a forward loop. It reads what it is about to overwrite."""

    def __init__(self, limit: Value, like: Body, order: int) -> None:
        self.undone: set[Node] = set()
        """The carries whose writes will be undone."""
        self.overwritten_by: dict[Node, Node] = {}
        super().__init__(limit, like.most, like.turns is not None, order)

    def constant(self, value: Value) -> Node:
        node = super().constant(value)
        if _is_undone(value):  # it will be as it is now
            self.changing.discard(node)
        return node

    def primitive(self, operation: Operation, operands: tuple[Value, ...], statics: Statics) -> Value:
        if operation.kind is not Kind.UPDATE or origin(operands[0]) not in self.undone:
            return super().primitive(operation, operands, statics)
        old = op.getindex(operands[0], *operands[2:], statics[0])
        write = super().primitive(operation, operands, statics)
        self.overwritten_by[write] = old
        return write


def _is_undone(value: Value) -> bool:
    return type(value) is Node and isinstance(value.level, Logging) and origin(value) in value.level.undone


def owed(body: Body, values: Sequence[Value]) -> set[int]:
    """The carries that a loop around this one undoes, and so this one must."""
    return {k for k in body.written if _is_undone(values[k])}


def possible(body: Body, active: Sequence[int], values: Sequence[Value]) -> set[int]:
    """The carries that it could pay to undo. An outer loop would have to save one that it changes."""
    candidates = body.written.intersection(active)
    return {
        k for k in candidates if not is_changing(values[k]) and not body.only_writes(k) and _can_undo(body, k)
    }


def _can_undo(body: Body, k: int) -> bool:
    """Only the walk back through an inner loop undoes its writes, so each must be walked, and in order."""
    if body.most is None or body.effects:  # a checkpoint goes forward again
        return False
    return all(
        _can_undo(x.statics[0], x.place)
        if x.kind is Kind.LOOP
        else x.operation.is_write
        and not x.operation.with_whole_index((*x.operands, *x.statics))[2].covers(x.shape)
        for x in versions(body.outputs[k])[:-1]
    )
