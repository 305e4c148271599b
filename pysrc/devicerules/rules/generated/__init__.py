# Generated from rules/src, do not edit.
"""The derivative rules, one module per family. Importing this package registers them."""

from devicerules.core.primitive import op
from devicerules.rules.generated import (
    activations,
    arithmetic,
    convolutions,
    exponential,
    factorisations,
    fourier,
    indexing,
    matrices,
    piecewise,
    products,
    reductions,
    shapes,
    special,
    systems,
    trigonometric,
    underived,
)

op.register(
    activations,
    arithmetic,
    convolutions,
    exponential,
    factorisations,
    fourier,
    indexing,
    matrices,
    piecewise,
    products,
    reductions,
    shapes,
    special,
    systems,
    trigonometric,
    underived,
)
