"""The reported functions that need more than one line."""

from typing import Any

import numpy as np

from devicerules.testing.adapter import Array

__users_code__ = True  # so that an error names the line in here


def scatter_product(xp: Any, x: Array, seg: Array) -> Array:
    out = xp.ones(2, dtype=x.dtype)
    out = xp.update("multiply", out, seg, x)
    return xp.sum(out)


def shifted_segment_sums(xp: Any, x: Array, seg: Array, n: int) -> Array:
    top = xp.full((n,), -np.inf, dtype=x.dtype)
    top = xp.update("maximum", top, seg, x)
    e = xp.exp(x - top[seg])
    total = xp.zeros(n, dtype=x.dtype)
    total = xp.update("add", total, seg, e)
    return top, e, total


def segment_softmax(xp: Any, x: Array, seg: Array, w: Array) -> Array:
    _, e, total = shifted_segment_sums(xp, x, seg, 3)
    return xp.sum(w * e / total[seg])


def segment_logsumexp(xp: Any, x: Array, seg: Array, used: Array) -> Array:
    top, _, total = shifted_segment_sums(xp, x, seg, 4)
    return xp.sum((top + xp.log(total))[used])


def scatter_max(xp: Any, x: Array, seg: Array, w: Array) -> Array:
    top = xp.full((2,), -np.inf, dtype=x.dtype)
    top = xp.update("maximum", top, seg, x)
    return xp.sum(w * top)


def assign_with_repeats(xp: Any, x: Array, idx: Array, w: Array) -> Array:
    out = xp.zeros(3, dtype=x.dtype)
    out = xp.update("set", out, idx, x)
    return xp.sum(w * out)


def match_by_argmin(xp: Any, pred: Array, target: Array) -> Array:
    cost = (pred[:, None] - target[None, :]) ** 2
    chosen = xp.argmin(cost, axis=0)
    wanted = xp.zeros(3, dtype=pred.dtype)
    wanted = xp.update("set", wanted, chosen, target)
    return xp.sum((pred - wanted) ** 2)


def paste_block(xp: Any, x: Array, w: Array) -> Array:
    canvas = xp.zeros((2, 3), dtype=x.dtype)
    canvas = xp.update("set", canvas, np.s_[:, 1:], x)
    return xp.sum(w * canvas)


def running_product(xp: Any, x: Array) -> Array:
    state = xp.ones(4, dtype=x.dtype)
    for t in range(3):
        state = xp.update("set", state, t + 1, state[t] * x[t])
    return xp.sum(state)


def write_through_view(xp: Any, x: Array) -> Array:
    grid = x * 1.0
    row, column = grid[0], grid[:, 1]
    row *= 3.0
    return xp.sum(column * column)


def reuse_scratch(xp: Any, x: Array) -> Array:
    scratch, total = xp.zeros(2, dtype=x.dtype), 0.0
    for k in (1.0, 2.0, 4.0):
        scratch = xp.update("set", scratch, np.s_[:], k)
        total = total + xp.sum(scratch * x)
    return total


def scatter_broadcast(xp: Any, x: Array, rows: Array, w: Array) -> Array:
    out = xp.zeros((3, 2), dtype=x.dtype)
    out = xp.update("add", out, rows, x)
    return xp.sum(w * out)


def long_chain(xp: Any, x: Array, sign: Array) -> Array:
    return xp.sum(xp.loop(50_001, lambda _, x: sign * x + 0.5, x))


def many_reads(xp: Any, x: Array) -> Array:
    total = 0.0
    for k in range(200):
        total = total + k * xp.mean(x)
    return total


def horner(xp: Any, coeffs: Array, t: Array) -> Array:
    acc = 0.0
    for i in range(coeffs.shape[0]):
        acc = acc * t + coeffs[i]
    return acc


def untraced_buffer(xp: Any, x: Array) -> Array:
    out = np.zeros(2)  # deliberately plain NumPy, whatever xp is
    out[0] = x[0] * x[1]
    out[1] = 5.0 * x[1]
    return 0 * x[0] + float(out[0] + out[1])
