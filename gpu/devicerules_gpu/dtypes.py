"""What kind of number a dtype holds.

bfloat16 comes from ml_dtypes. To NumPy its `kind` is "V" and it is no `np.floating`, so ask here instead.
The answers are cached, which makes a question no Python call.
"""

from functools import cache

import ml_dtypes
import numpy as np

from devicerules_gpu.shapes import DType

FLOAT16, BFLOAT16, SINGLE = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16), np.dtype(np.float32)
HALVES = frozenset({FLOAT16, BFLOAT16})

INEXACT_SCALARS = (np.inexact, ml_dtypes.bfloat16)
"""For `isinstance`."""


@cache
def is_half(dtype: DType) -> bool:
    return dtype.type in (np.float16, ml_dtypes.bfloat16)


@cache
def is_floating(dtype: DType) -> bool:
    """Real, and no integer."""
    return dtype.kind == "f" or is_half(dtype)


@cache
def is_inexact(dtype: DType) -> bool:
    """Floating or complex: what can have a derivative."""
    return dtype.kind == "c" or is_floating(dtype)


@cache
def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biu" or is_inexact(dtype)


def kind_of_number(dtype: DType) -> str:
    """NumPy's `kind`, but "f" for bfloat16 too."""
    return "f" if is_floating(dtype) else dtype.kind


def wide(dtype: DType) -> DType:
    """The dtype that sums and intermediates of this one are kept in."""
    return SINGLE if is_half(dtype) else dtype
