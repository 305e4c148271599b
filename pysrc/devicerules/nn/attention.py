"""Attention, with the arguments and layouts of `torch.nn.functional`."""

from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

from devicerules.autodiff.recomputing import recomputed
from devicerules.core.primitive import Value
from devicerules.core.tracer import Tracer, read
from devicerules.nn._precision import in_single
from devicerules.numpy._composing import common, composition, constant, require, traced, xp
from devicerules.random import bernoulli, fold_in
from devicerules_gpu import shapes
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.sizes.size import Size, estimate

_MOST_SCORES = 1 << 21  # beyond this, queries go in blocks, whose scores the backward pass computes again
_FEWEST_ROWS = 128  # of a block; shorter products are slow


@composition
def scaled_dot_product_attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: Any = 0.0, is_causal: bool = False,
    scale: Any = None, enable_gqa: bool = False, *, dropout_key: Any = None,
) -> Any:  # fmt: skip
    """`softmax(scale * query @ key.mT + attn_mask) @ value`, for shapes (..., heads, length, width).

    A boolean mask is true where a query may look. One that may look nowhere gives zeros. With `enable_gqa`,
    neighbouring heads of `query` share a head of `key` and `value`. Dropout needs a key from `dr.random`.
    """
    (q, dtype), (k, _), (v, _) = map(in_single, common(query, key, value))
    require(
        min(q.ndim, k.ndim, v.ndim) >= 2 + bool(enable_gqa)
        and q.shape[-1] == k.shape[-1]
        and k.shape[-2] == v.shape[-2],
        f"query, key and value of shapes {q.shape}, {k.shape} and {v.shape} do not fit together.",
        "They are (..., heads, queries, width), (..., heads, keys, width) and (..., heads, keys, outputs).",
    )
    if enable_gqa:
        k, v = (_for_each_head(x, q.shape[-3]) for x in (k, v))
    rank = max(q.ndim, k.ndim, v.ndim)
    batch = shapes.broadcast(
        "the axes before the last two", [shapes.padded(x.shape, rank)[:-2] for x in (q, k, v)]
    )
    whole = (*batch, q.shape[-2], k.shape[-2])
    q = q * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    extras = {} if attn_mask is None else {"mask": _mask(traced(attn_mask), whole, q.dtype)}
    extras |= _dropout(dropout_p, dropout_key)
    rows = max(_FEWEST_ROWS, _MOST_SCORES // max(estimate(prod(batch) * k.shape[-2]), 1))
    if type(q.shape[-2]) is Size or rows >= q.shape[-2]:
        return _attended(_Block(0, bool(is_causal), batch), q, k, v, **extras).astype(dtype, copy=False)
    blocks = []
    for start in range(0, q.shape[-2], rows):
        queries, keys = slice(start, start + rows), slice(start + rows if is_causal else None)
        parts = {"q": q[..., queries, :], "k": k[..., keys, :], "v": v[..., keys, :], **extras}
        if (mask := parts.get("mask")) is not None:
            parts["mask"] = mask[..., queries if mask.shape[-2] > 1 else slice(None), keys]
        attend = partial(_on_values, _Block(start, bool(is_causal), batch), tuple(parts))
        blocks.append(Tracer(recomputed(attend, *map(read, parts.values()))))
    return xp.concatenate(blocks, -2).astype(dtype, copy=False)


def _for_each_head(x: Any, heads: int) -> Any:
    require(x.shape[-3] and heads % x.shape[-3] == 0, f"{heads} heads cannot share {x.shape[-3]} evenly.")
    shared = xp.broadcast_to(x[..., None, :, :], (*x.shape[:-2], heads // x.shape[-3], *x.shape[-2:]))
    return shared.reshape(*x.shape[:-3], heads, *x.shape[-2:])


def _mask(mask: Any, whole: shapes.Shape, dtype: shapes.DType) -> Any:
    require(
        mask.dtype == bool or is_floating(mask.dtype), f"attn_mask must be boolean or real, not {mask.dtype}."
    )
    require(
        mask.ndim <= len(whole) and shapes.fits(shapes.padded(mask.shape, len(whole)), whole),
        f"attn_mask of shape {mask.shape} does not broadcast to the scores' shape {whole}.",
    )
    return xp.atleast_2d(mask if mask.dtype == bool else mask.astype(dtype, copy=False))


def _dropout(rate: Any, key: Any) -> dict[str, Any]:
    if isinstance(rate, (int, float)):
        require(0 <= rate <= 1, f"dropout_p is {rate}, but must lie between 0 and 1.")
        if not rate:
            return {}
    require(key is not None, "dropout needs random numbers.", "Pass dropout_key=dr.random.key(seed).")
    return {"kept": xp.asarray(1 - rate, xp.float32), "key": fold_in(xp.asarray(key), 0)}


class _Block(NamedTuple):
    start: int
    """The position of its first query."""
    is_causal: bool
    batch: shapes.Shape


def _on_values(block: _Block, names: tuple[str, ...], *values: Value) -> Value:
    return read(_attended(block, **dict(zip(names, map(Tracer, values)))))


def _attended(
    block: _Block, q: Any, k: Any, v: Any, mask: Any = None, kept: Any = None, key: Any = None
) -> Any:
    scores = q @ k.mT
    if mask is not None:
        scores = xp.where(mask, scores, -inf) if mask.dtype == bool else scores + mask
    if block.is_causal:
        queries, keys = (xp.arange(n, dtype=xp.int32) for n in (q.shape[-2], k.shape[-2]))
        scores = xp.where(keys <= queries[:, None] + block.start, scores, -inf)
    top = xp.max(constant(scores), -1, keepdims=True, initial=-inf)
    weights = xp.exp(scores - xp.where(top == -inf, 0, top))
    total = xp.sum(weights, -1, keepdims=True)
    if kept is not None:
        is_kept = bernoulli(fold_in(key, block.start), kept, (*block.batch, *weights.shape[-2:]))
        weights, total = xp.where(is_kept, weights, 0), total * kept.astype(total.dtype)
    # Dividing after the product spares a pass over the scores.
    return (weights @ v) / xp.where(total == 0, 1, total)
