"""Plain operations that every exported format has, and that `export` spells ours with. No device has them."""

from devicerules.core.primitive import Kind, Operation

QUOTIENT = Operation("quotient", "constant", ("x", "y"), dtype="last")
"""Of integers, rounded towards zero. It must neither overflow nor divide by zero."""

TAKE = Operation("take", "constant", ("table", "rows"), kind=Kind.OPAQUE, shape=lambda a, b: (*b, a[1]))
"""Rows of a matrix, at a vector of positions that are not negative. One past the end raises."""

SCATTER = Operation(
    "scatter", "constant", ("table", "values", "rows"), ("kind",), kind=Kind.OPAQUE, shape=lambda a, b, _: a
)
"""The matching update. Rows that are set twice get the same values, and no value of a maximum is NaN."""

GREATEST = Operation("greatest", "constant", ("x",), ("axes",), kind=Kind.REDUCTION, combiner="max")
LEAST = Operation("least", "constant", ("x",), ("axes",), kind=Kind.REDUCTION, combiner="min")
"""These two may overlook NaN."""
