"""Graphs whose shapes may be flexible."""

from collections.abc import Iterator
from contextlib import contextmanager

from devicerules.compiler.simplifying import Simplifier
from devicerules.core import inference
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Operation, Statics, Value, table
from devicerules.rules.convolutions import CONVOLUTIONS
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import users_line
from devicerules_gpu.sizes.dimensions import Dimensions
from devicerules_gpu.sizes.size import Size


@contextmanager
def within(dimensions: Dimensions) -> Iterator[None]:
    before, context.dimensions = context.dimensions, dimensions
    try:
        yield
    finally:
        context.dimensions = before


class Flexible(Simplifier):
    """Products and convolutions stay whole, since some formats have them. Each node knows its line."""

    left_alone = frozenset({table.matmul, *CONVOLUTIONS})
    hoists = False

    def inner(self) -> Simplifier:
        return Flexible(self.device)

    def new(self, operation: Operation, operands: tuple[Value, ...], statics: Statics, like: Spec) -> Node:
        node = super().new(operation, operands, statics, like)
        node.line = users_line()
        return node

    @staticmethod
    def has_sizes(operands: tuple[Value, ...]) -> bool:
        return Size in map(type, operands)

    def primitive(self, operation: Operation, operands: tuple[Value, ...], statics: Statics) -> Value:
        if self.has_sizes(operands):
            is_elementwise = operation.kind is Kind.ELEMENTWISE
            dtypes = (
                inference.signature(operation, operands) if is_elementwise else [operands[0].like.dtype] * 2
            )
            given = [op.cast(x, dtypes[k]) if type(x) is Size else x for k, x in enumerate(operands)]
            return self.primitive(operation, tuple(given), statics)
        assert context.dimensions
        with context.dimensions.estimating():
            return super().primitive(operation, operands, statics)
