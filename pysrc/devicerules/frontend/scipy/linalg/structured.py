"""Matrices that are made of blocks, or of one or two vectors."""

from typing import Any

from devicerules.numpy._composing import common, composition, require, xp


@composition
def block_diag(*arrs: Any) -> Any:
    blocks = [xp.atleast_2d(x) for x in common(*arrs, weak=False)]
    require(all(x.ndim == 2 for x in blocks), "needs numbers, vectors or matrices.")
    width, rows, start = sum(x.shape[1] for x in blocks), [], 0
    for x in blocks:
        rows.append(xp.pad(x, [(0, 0), (start, width - start - x.shape[1])]))
        start += x.shape[1]
    return xp.concatenate(rows)


def _vectors(*given: Any) -> list[Any]:
    require(all(xp.ndim(x) == 1 for x in given), "needs vectors.", "For a batch of them, use dr.vmap.")
    return common(*given, weak=False)


@composition
def toeplitz(c: Any, r: Any = None) -> Any:
    column, row = _vectors(c, xp.conj(c) if r is None else r)
    places = xp.arange(len(column))[:, None] + xp.arange(len(row))[::-1]
    return xp.concatenate([row[:0:-1], column])[places]


@composition
def hankel(c: Any, r: Any = None) -> Any:
    column, row = _vectors(c, xp.zeros_like(c) if r is None else r)
    return xp.concatenate([column, row[1:]])[xp.arange(len(column))[:, None] + xp.arange(len(row))]


@composition
def circulant(c: Any) -> Any:
    (column,) = _vectors(c)
    return toeplitz(column, xp.roll(column[::-1], 1))
