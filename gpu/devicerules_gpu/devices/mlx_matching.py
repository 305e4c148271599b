"""Optimal matching in MLX's own operations, for where the costs have no data to read.

It is the method of shortest augmenting paths. MLX has no loop, so each search takes as many steps as it
could need, and stands still once it has reached a free column.
"""

import mlx.core as mx

from devicerules_gpu.errors import TracerError
from devicerules_gpu.shapes import Array

MOST_PAIRS = 32
"""The graph grows with the square of the number of pairs, and not at all with the longer side."""


def assignment(cost: Array) -> Array:
    """The rows and the columns. For a matrix with NaN, -inf or no finite matching, both are -1."""
    *batch, rows, columns = cost.shape
    if (pairs := min(rows, columns)) > MOST_PAIRS:
        raise TracerError(
            f"linear_sum_assignment: under mx.compile or mx.vmap a matrix may have at most {MOST_PAIRS} rows "
            f"or at most {MOST_PAIRS} columns, but this one is {rows} x {columns}.",
            "Use dr.compile, which can call the host. linear_sum_assignment takes a batch by itself.",
        )
    if not cost.size:
        return mx.zeros((2, *batch, pairs), mx.int64)
    cost = mx.stop_gradient(cost).reshape(-1, rows, columns)
    cost = cost if cost.dtype == mx.float64 else cost.astype(mx.float32)
    partners, is_solved = _partners(cost if rows <= columns else cost.swapaxes(1, 2))
    if rows <= columns:
        found = mx.stack([mx.broadcast_to(mx.arange(rows), partners.shape), partners])
    else:
        found = mx.stack([mx.sort(partners, axis=1), mx.argsort(partners, axis=1).astype(mx.int32)])
    return mx.where(is_solved, found, -1).astype(mx.int64).reshape(2, *batch, pairs)


def _partners(cost: Array) -> tuple[Array, Array]:
    """Each row's column, in a batch of matrices that are no taller than wide, and which have a solution."""
    count, rows, columns = cost.shape
    is_solved = mx.all(cost > -mx.inf, axis=(1, 2))[:, None]
    prices, owners = mx.zeros((count, columns), cost.dtype), mx.full((count, columns), -1)
    for row in range(rows):
        prices, owners, length = _augmented(cost, prices, owners, row)
        is_solved &= length < mx.inf
    return mx.argmax(owners[:, None] == mx.arange(rows)[:, None], axis=2).astype(mx.int32), is_solved


def _augmented(cost: Array, prices: Array, owners: Array, row: int) -> tuple[Array, Array, Array]:
    """The columns' prices and owners once this row has a column too, and the length of its path."""
    places = mx.arange(cost.shape[2], dtype=mx.uint32)

    def at(values: Array, column: Array) -> Array:
        return mx.take_along_axis(values, column, axis=1)

    def nearest() -> tuple[Array, Array]:
        left = mx.where(is_settled, mx.inf, distances)
        return mx.argmin(left, axis=1, keepdims=True), mx.min(left, axis=1, keepdims=True)

    reduced = cost - prices[:, None]
    distances, is_settled = reduced[:, row], mx.zeros(prices.shape, mx.bool_)
    previous = mx.broadcast_to(places, prices.shape)  # on the path to each column; the first has itself
    column, length = nearest()
    for _ in range(row):
        owner = at(owners, column)
        is_settled = mx.logical_or(is_settled, (places == column) & (owner >= 0))
        onward = mx.take_along_axis(reduced, mx.maximum(owner, 0)[:, :, None], axis=1)[:, 0]
        through = length + (onward - at(onward, column))
        is_shorter = (through < distances) & ~is_settled & (owner >= 0)
        distances, previous = mx.where(is_shorter, through, distances), mx.where(is_shorter, column, previous)
        column, length = nearest()

    # Each column on the path goes to the owner of the one before it. Doubling the stride finds them all.
    path, back = column, previous
    for _ in range(row.bit_length()):
        path, back = mx.concatenate([path, at(back, path)], axis=1), at(back, back)
    heirs = mx.where(previous == places, row, at(owners, previous))
    owners = mx.where(mx.any(path[:, :, None] == places, axis=1), heirs, owners)
    return mx.where(is_settled, prices + (distances - length), prices), owners, length
