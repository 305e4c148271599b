"""The dtypes that are not NumPy's own: bfloat16, and that of a traced MLX array."""

import functools
import sys
from typing import Any

import numpy as np

from devicerules_gpu.dtypes import BFLOAT16
from devicerules_gpu.shapes import DType


class MlxDType:
    """Equal to both libraries' dtype. NumPy takes it for its own, because of the attribute `dtype`."""

    def __init__(self, dtype: DType) -> None:
        mx = sys.modules["mlx.core"]
        self.dtype, self._own = dtype, getattr(mx, "bool_" if dtype.kind == "b" else dtype.name)
        _let_mlx_defer(mx.Dtype)

    def __eq__(self, other: Any) -> bool:
        return bool(self._own == other if type(other) is type(self._own) else self.dtype == other)

    def __hash__(self) -> int:
        return hash(self._own)

    def __repr__(self) -> str:
        return repr(self._own)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._own if hasattr(self._own, name) else self.dtype, name)


@functools.cache
def _let_mlx_defer(kind: Any) -> None:
    """MLX's `==` says False of any foreign type, where it should ask that type."""
    equal = kind.__eq__
    kind.__eq__ = lambda own, other: NotImplemented if type(other) is MlxDType else equal(own, other)


def plain_dtype(dtype: Any) -> Any:
    """NumPy's dtype for one of MLX's. Anything else stays."""
    is_mlxs = type(dtype) is MlxDType or type(dtype).__module__ == "mlx.core"
    return np.dtype(repr(dtype).rpartition(".")[2]) if is_mlxs else dtype


def _as_numpys(dtype: Any) -> Any:
    """NumPy knows nothing of bfloat16, which is of the same kinds as float16."""
    return np.float16 if getattr(dtype, "type", dtype) in (BFLOAT16.type, "bfloat16") else dtype


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """`numpy.issubdtype`, to which bfloat16 is floating."""
    arg1, arg2 = plain_dtype(arg1), plain_dtype(arg2)
    is_abstract = any(arg2 is kind for kind in (np.floating, np.inexact, np.number))
    return np.issubdtype(_as_numpys(arg1) if is_abstract else arg1, arg2)


def isdtype(dtype: Any, kind: Any) -> bool:
    """`numpy.isdtype`, to which bfloat16 is floating."""
    dtype, kind = plain_dtype(dtype), plain_dtype(kind)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str):
        return np.isdtype(_as_numpys(dtype), kind)
    return np.isdtype(_as_numpys(dtype), _as_numpys(kind)) and np.dtype(dtype) == np.dtype(kind)


EXPORTS = {"bfloat16": BFLOAT16.type, "issubdtype": issubdtype, "isdtype": isdtype}
