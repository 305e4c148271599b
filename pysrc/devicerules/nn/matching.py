"""Optimal matching."""

from typing import Any

from devicerules.core.primitive import detached, spec_of
from devicerules.core.tracer import wrap
from devicerules.numpy._operands import array_of, inexact
from devicerules.rules.vocabulary import op, widened
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError
from devicerules_gpu.indexing import Index


def linear_sum_assignment(cost: Any, maximize: bool = False) -> tuple[Any, Any]:
    """The rows and the columns of the cheapest one-to-one matching, as in SciPy, on the cost's device.

    Leading axes are a batch. A matrix may be rectangular, and an infinite cost forbids its pair.
    The result is indices, so it carries no gradient; index the cost with it to get one.
    """
    value = detached(array_of("linear_sum_assignment", cost))
    if len(value.shape) < 2:
        raise ArgumentError(
            f"linear_sum_assignment: needs a matrix or a batch of them, not shape {value.shape}."
        )
    if spec_of(value).dtype.kind == "c":
        raise ArgumentTypeError("linear_sum_assignment: the costs must be real.")
    value = widened(inexact(value))
    pairs = op.assignment(-value if maximize else value)
    rows, columns = (wrap(op.getindex(pairs, Index.of_row(k))) for k in (0, 1))
    return rows, columns
