"""A constant matrix of `scipy.sparse` times an array."""

import sys
from types import FrameType
from typing import Any

from devicerules.numpy._composing import composition, require, traced, xp


def is_sparse(x: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and issubclass(type(x), (module.sparray, module.spmatrix))


def is_sparse_matrix(x: Any) -> bool:
    """Whether it is of the older kind, whose `*` is the product of matrices."""
    return is_sparse(x) and sys.modules["scipy.sparse"].isspmatrix(x)


def is_sparse_product(frame: FrameType) -> bool:
    """Whether SciPy is finding out if it can multiply by an operand. If it cannot, it leaves that to us."""
    return frame.f_code.co_name in ("_matmul_dispatch", "_mul_dispatch", "_rmatmul_dispatch") and str(
        frame.f_globals.get("__name__")
    ).startswith("scipy.sparse")


def sparse_product(a: Any, b: Any) -> Any:
    return (
        _product("matmul", b, a) if is_sparse(a) else xp.transpose(_product("matmul", xp.transpose(a), b.T))
    )


@composition
def _product(name: str, dense: Any, matrix: Any) -> Any:
    x, entries = traced(dense), matrix.tocoo()
    fits = matrix.ndim == 2 and x.ndim in (1, 2) and len(x) == matrix.shape[1]
    require(
        fits,
        f"a sparse matrix of shape {matrix.shape} and an array of shape {x.shape} do not fit.",
        "To scale it, write a * (matrix @ x)." * (not x.ndim),
    )
    rows, columns, values = (xp.array(part, like=x) for part in (entries.row, entries.col, entries.data))
    terms = values.reshape(-1, *[1] * (x.ndim - 1)) * x[columns]
    result = xp.zeros((matrix.shape[0], *x.shape[1:]), terms.dtype)
    xp.add.at(result, rows, terms)
    return result
