"""What our kernels can compute with no library to call, which is what C and Swift can express."""

from typing import Any

from devicerules.compiler import convolving, products, scalars
from devicerules.compiler.fusion import has_kernel
from devicerules.core import inference
from devicerules.core.graph import Node
from devicerules.core.primitive import Operation, Value, table
from devicerules.exporting.expansions import loops
from devicerules.exporting.expansions.scalars import functions
from devicerules.exporting.rewriting import Dialect, is_structure
from devicerules.rules.convolutions import CONVOLUTIONS
from devicerules.rules.vocabulary import op
from devicerules_gpu.shapes import DType


def _functions(dtype: DType) -> set[str]:
    return {"indivisible", *scalars.names_for(dtype)}


def _products(operation: Operation, *arguments: Any) -> Value:
    """The C has products of two matrices of float32, or of float64."""
    if operation is not table.matmul and operation not in CONVOLUTIONS:
        return None
    a, b = arguments[:2]
    if operation is not table.matmul:
        return None if convolving.suits(operation, *arguments) else operation.fallback(*arguments)  # type: ignore[misc]
    like = inference.result_of(operation, arguments)
    if not like.size:
        return op.empty(like)
    if a.like.dtype != b.like.dtype:
        return op.matmul(op.cast(a, like.dtype), op.cast(b, like.dtype))
    return op.cast(products.summed(a, b), like.dtype) if like.dtype.kind in "biu" else None


def _has(node: Node) -> bool:
    return is_structure(node) or has_kernel(node) or node.operation in (table.matmul, *CONVOLUTIONS)


DIALECT = Dialect(
    "C",
    [loops.recurrences_and_systems, loops.running_sums, loops.sorting, functions(_functions), _products],
    _has,
    left_alone=frozenset(),
)
