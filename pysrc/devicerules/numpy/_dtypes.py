"""The `dtype` of a traced MLX array, which users compare with MLX's dtypes as well as with NumPy's."""

import functools
import sys
from typing import Any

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
