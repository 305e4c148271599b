"""Rewrites for the loop that fills an array, or reads one, a row at a time."""

from collections.abc import Sequence
from typing import Any

from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, table
from devicerules_gpu.indexing import Step


def row_of(steps: Sequence[Step]) -> int | None:
    """The one row, along the first axis, that a path stays within."""
    if steps and steps[0][0] == "slice" and steps[0][1] and type(row := steps[0][1][0]) is int:
        return row
    return None


class RowWrites:
    """A chain of updates, each within one row.

    A read of a row need not wait for the writes to other rows. The backward pass of a loop that fills a
    buffer clears each row after reading it; read this way, none of that clearing is ever needed.
    """

    def __init__(self, origin: Node) -> None:
        self.origin, self.latest = origin, dict[int, Node]()

    def source(self, key: Any) -> tuple[Node | None, Any]:
        """For a read of the chain's end: an earlier array to read, or else the very value that was set."""
        write = self.latest.get(key[0])
        if write is None:  # an origin that is updated in place itself would have to be copied for this
            return (self.origin if self.origin.operation.kind is not Kind.UPDATE else None), None
        is_whole = write.operation is table.setindex and write.statics[0].steps == (("slice", key),)
        return None, write.operands[1] if is_whole else None
