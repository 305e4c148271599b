"""The dtypes that layers compute in."""

from typing import Any

from devicerules.core.tracer import Tracer, read
from devicerules.numpy._composing import floating
from devicerules.rules.vocabulary import widened
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.shapes import DType


def in_single(x: Any) -> tuple[Any, DType]:
    """A real array in at least single precision, and the dtype of a result."""
    x = floating(x)
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"needs real numbers, not {x.dtype}.")
    return Tracer(widened(read(x))), x.dtype
