"""Products of vectors that broadcast over the other axes, and the Kronecker product."""

from typing import Any

from devicerules.numpy._composing import common, composition, require, xp
from devicerules.numpy._indexing import deliver_exactly
from devicerules_gpu import shapes

__all__ = ["cross", "kron", "matvec", "vecdot", "vecmat"]


def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: int = -1) -> Any:
    a, b = xp.moveaxis(x1, axis, -1), xp.moveaxis(x2, axis, -1)
    require(
        a.shape[-1] == b.shape[-1], f"vecdot: shapes {xp.shape(x1)} and {xp.shape(x2)} differ on axis {axis}."
    )
    return xp.einsum("...i,...i->...", a.conj(), b, out=out)


def matvec(x1: Any, x2: Any, /, out: Any = None) -> Any:
    require(
        xp.ndim(x1) > 1 and xp.ndim(x2),
        f"matvec: {xp.shape(x1)} and {xp.shape(x2)} are no matrix and vector.",
    )
    return deliver_exactly(xp.squeeze(xp.matmul(x1, xp.expand_dims(x2, -1)), -1), out)


def vecmat(x1: Any, x2: Any, /, out: Any = None) -> Any:
    require(
        xp.ndim(x1) and xp.ndim(x2) > 1,
        f"vecmat: {xp.shape(x1)} and {xp.shape(x2)} are no vector and matrix.",
    )
    return deliver_exactly(xp.squeeze(xp.matmul(xp.expand_dims(xp.conj(x1), -2), x2), -2), out)


@composition
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = common(a, b)
    u, v = xp.unstack(x, axis=axisa), xp.unstack(y, axis=axisb)
    require({len(u), len(v)} <= {2, 3}, f"shapes {x.shape} and {y.shape} hold no vectors of 2 or 3 elements.")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = (*u, xp.zeros_like(u[0])), (*v, xp.zeros_like(v[0]))
    return xp.stack([u[j] * v[k] - u[k] * v[j] for j, k in ((1, 2), (2, 0), (0, 1))], axisc)


@composition
def kron(a: Any, b: Any) -> Any:
    x, y = common(a, b, weak=False)
    pairs = list(zip(shapes.padded(x.shape, y.ndim), shapes.padded(y.shape, x.ndim)))
    blocks = x.reshape([k for m, _ in pairs for k in (m, 1)]) * y.reshape(
        [k for _, n in pairs for k in (1, n)]
    )
    return blocks.reshape([m * n for m, n in pairs])
