"""The layers that take numbered classes, such as tokens, with the arguments of `torch.nn.functional`."""

import operator
from typing import Any

from devicerules.nn._precision import in_single
from devicerules.numpy._composing import composition, constant, known_on_host, one_of, require, traced, xp
from devicerules_gpu.errors import ArgumentTypeError, BadIndexError


def _numbers(name: str, given: Any, count: int, ignored: int | None = None) -> Any:
    """They become 0 where they are ignored. A negative one does not count from the end."""
    numbers = traced(given)
    if numbers.dtype.kind not in "iu" and numbers.size:
        raise ArgumentTypeError(f"{name} must hold integers, not {numbers.dtype}.")
    numbers = numbers.astype(xp.int64, copy=False)
    numbers = numbers if ignored is None else xp.where(numbers == ignored, 0, numbers)
    if (known := known_on_host(numbers)) is not None and (bad := known[(known < 0) | (known >= count)]).size:
        raise BadIndexError(f"{name} holds {bad[0]}, but must lie between 0 and {count - 1}.")
    return xp.where(numbers < 0, numbers - count, numbers)


@composition
def embedding(
    input: Any, weight: Any, padding_idx: int | None = None, max_norm: Any = None, norm_type: float = 2.0,
    scale_grad_by_freq: bool = False, sparse: bool = False,
) -> Any:  # fmt: skip
    """The rows of `weight` that `input` numbers.

    Row `padding_idx` gets no gradient. With `max_norm`, longer rows come out scaled down, by a factor
    that the gradient ignores; `weight` itself never changes. The gradient is dense, even with `sparse`.
    """
    table = traced(weight)
    require(table.ndim == 2, f"weight must be a matrix, not of shape {table.shape}.")
    numbers = _numbers("input", input, len(table))
    rows = table[numbers]
    if max_norm is not None:
        fixed = constant(rows)
        norms = xp.linalg.norm(in_single(fixed)[0], norm_type, axis=-1, keepdims=True)
        shortened = xp.where(norms > max_norm, fixed * (max_norm / (norms + 1e-7)), fixed)
        rows = shortened.astype(rows.dtype) + (rows - fixed)
    if scale_grad_by_freq:
        counts = xp.zeros(len(table), xp.int32)
        xp.add.at(counts, numbers, 1)
        rows = constant(rows) + ((rows - constant(rows)) / counts[numbers][..., None]).astype(rows.dtype)
    if padding_idx is not None:
        require(
            -len(table) <= operator.index(padding_idx) < len(table),
            f"padding_idx is {padding_idx}, but weight has {len(table)} rows.",
        )
        rows = xp.where((numbers == padding_idx % len(table))[..., None], constant(rows), rows)
    return rows


@composition
def cross_entropy(
    input: Any, target: Any, weight: Any = None, size_average: bool | None = None, ignore_index: int = -100,
    reduce: bool | None = None, reduction: str = "mean", label_smoothing: float = 0.0,
) -> Any:  # fmt: skip
    """The cross entropy of the logits `input`, of shape (classes,) or (examples, classes, ...).

    `target` numbers each class, or holds probabilities in the shape of `input`. `weight` has one entry
    for each class. `reduction` is "mean", "sum" or "none"; `size_average` and `reduce` are its old forms.
    """
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    one_of("reduction", reduction, "mean", "sum", "none")
    is_known = isinstance(label_smoothing, (int, float))
    require(not is_known or 0 <= label_smoothing <= 1, "label_smoothing must lie between 0 and 1.")
    smoothing = None if is_known and not label_smoothing else label_smoothing
    (x, dtype), target = in_single(input), traced(target)
    require(x.ndim and x.shape[axis := min(x.ndim - 1, 1)], f"needs an axis of classes, not shape {x.shape}.")
    if weight is not None:
        weight = in_single(weight)[0].astype(x.dtype, copy=False)
        require(
            weight.shape == (x.shape[axis],), f"weight needs {x.shape[axis]} entries, not {weight.shape}."
        )
    if target.shape == x.shape and target.dtype.kind not in "iu":
        require(ignore_index < 0, "ignore_index does not apply to probabilities.")
        losses, count = _against_shares(x, axis, target.astype(x.dtype, copy=False), weight, smoothing)
    else:
        losses, count = _against_classes(x, axis, target, weight, smoothing, operator.index(ignore_index))
    if reduction != "none":
        losses = xp.sum(losses) / count if reduction == "mean" else xp.sum(losses)
    return losses.astype(dtype, copy=False)


def _shifted(x: Any, axis: int) -> tuple[Any, Any, Any]:
    """The logits less their largest, that largest, and the logarithm of the sum of their exponentials."""
    top = xp.max(constant(x), axis, keepdims=True)
    shifted = x - top
    return shifted, top, xp.log(xp.sum(xp.exp(shifted), axis, keepdims=True))


def _weighted_sum(surprises: Any, weight: Any, axis: int) -> Any:
    if weight is not None:
        surprises = surprises * weight.reshape(-1, *[1] * (surprises.ndim - 1 - axis))
    return xp.sum(surprises, axis)


def _against_shares(x: Any, axis: int, shares: Any, weight: Any, smoothing: Any) -> tuple[Any, Any]:
    if smoothing is not None:
        shares = shares * (1 - smoothing) + smoothing / x.shape[axis]
    shifted, _, total = _shifted(x, axis)
    losses = _weighted_sum(shares * (total - shifted), weight, axis)
    return losses, losses.size


def _against_classes(
    x: Any, axis: int, target: Any, weight: Any, smoothing: Any, ignored: int
) -> tuple[Any, Any]:
    wanted = x.shape[:axis] + x.shape[axis + 1 :]
    require(
        target.shape == wanted,
        f"for logits of shape {x.shape}, target must be classes of shape {wanted}, or probabilities of the "
        f"logits' shape, not {target.dtype} of shape {target.shape}.",
        "The classes are the second axis.",
    )
    classes = _numbers("target", target, x.shape[axis], ignored)
    shifted, top, total = _shifted(x, axis)
    chosen = xp.take_along_axis(x, xp.expand_dims(classes, axis), axis)
    losses = xp.squeeze(total - (chosen - top), axis)
    is_kept = target.astype(xp.int64, copy=False) != ignored
    counts = is_kept.astype(x.dtype) if weight is None else xp.where(is_kept, weight[classes], 0)
    losses = losses if weight is None else losses * counts
    if smoothing is not None:
        spread = _weighted_sum(total - shifted, weight, axis) / x.shape[axis]
        losses = losses * (1 - smoothing) + spread * smoothing
    return xp.where(is_kept, losses, 0), xp.sum(counts)
