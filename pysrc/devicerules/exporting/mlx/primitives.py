"""MLX's primitives in our namespace. Each takes its operands, then its arguments, and `shape` if it asks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules import nn, special
from devicerules.numpy._composing import xp
from devicerules_gpu.errors import NoRuleError
from devicerules_gpu.shapes import Shape

Function = Callable[..., Any]

_ELEMENTWISE = """Abs Add ArcCos ArcCosh ArcSin ArcSinh ArcTan ArcTan2 ArcTanh Ceil Conjugate Cos Cosh Divide
Exp Expm1 Floor Greater Imag Less Log1p LogAddExp Matmul Maximum Minimum Multiply Negative Power Real
Remainder Sign Sin Sinh Square Subtract Tan Tanh""".split()
_RENAMED = """BitwiseInvert=invert FloorDivide=floor_divide GreaterEqual=greater_equal LessEqual=less_equal
LogicalAnd=logical_and LogicalNot=logical_not LogicalOr=logical_or NotEqual=not_equal Round=rint Select=where
DivMod=divmod""".split()
_BITWISE = (xp.bitwise_and, xp.bitwise_or, xp.bitwise_xor, xp.left_shift, xp.right_shift)
_UPDATES: tuple[Any, ...] = (xp.maximum, xp.minimum, xp.add, xp.multiply, None)


def unknown(name: str) -> NoRuleError:
    return NoRuleError(
        f"export: MLX's primitive {name} has no counterpart here.",
        "Compute that outside the exported function, and pass its result as an argument.",
    )


def _key(starts: Sequence[int], stops: Sequence[int], steps: Sequence[int]) -> tuple[slice, ...]:
    return tuple(map(slice, starts, stops, steps))


def _updated(x: Any, kind: int, key: Any, value: Any) -> Any:
    x, combine = x.copy(), _UPDATES[kind]
    if combine is None:
        x[key] = value
    else:
        combine.at(x, key, value)
    return x


def _indexed(x: Any, axes: Sequence[int], sizes: Shape) -> tuple[Any, tuple[Any, ...]]:
    """`x` with these axes first, and the slices that a gather or a scatter takes of the others."""
    if any(sizes[axis] != 1 for axis in axes):
        raise unknown("Gather or Scatter, of more than one element along an indexed axis,")
    rest = [slice(None if n == x.shape[k] else n) for k, n in enumerate(sizes) if k not in axes]
    return xp.moveaxis(x, axes, tuple(range(len(axes)))), tuple(rest)


def _gather(x: Any, *rest: Any) -> Any:
    *indices, axes, sizes = rest
    x, spans = _indexed(x, axes, sizes)
    return xp.expand_dims(x[(*indices, *spans)], [indices[0].ndim + axis for axis in axes])


def _scatter(x: Any, *rest: Any) -> Any:
    *indices, updates, kind, axes = rest
    points = updates.ndim - x.ndim
    x, spans = _indexed(x, axes, updates.shape[points:])
    updates = xp.squeeze(updates, [points + axis for axis in axes])
    return xp.moveaxis(_updated(x, kind, (*indices, *spans), updates), tuple(range(len(axes))), axes)


def _scatter_axis(x: Any, indices: Any, updates: Any, kind: int, axis: int) -> Any:
    key = list(xp.ix_(*map(xp.arange, indices.shape)))
    key[axis] = indices
    return _updated(x, 4 if kind else 2, tuple(key), updates)


def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    flat = mask.reshape(len(mask), -1)
    taken = xp.take_along_axis(source.reshape(len(mask), -1), xp.maximum(xp.cumsum(flat, 1) - 1, 0), 1)
    return xp.where(mask, taken.reshape(x.shape), x)


def _as_strided(x: Any, shape: Shape, strides: Sequence[int], offset: int) -> Any:
    steps = xp.ix_(*map(xp.arange, shape))
    return x.reshape(-1)[sum([step * stride for step, stride in zip(steps, strides)], xp.asarray(offset))]


def _arange(start: Any, step: float, *, shape: Shape) -> Any:
    is_whole = all(not isinstance(x, float) or x.is_integer() for x in (start, step))
    start, step = (int(x) if is_whole and type(x) is float else x for x in (start, step))
    return xp.arange(shape[0]) * step + start


def _scan(x: Any, kind: int, axis: int, is_reversed: bool, is_inclusive: bool) -> Any:
    if is_reversed:
        return xp.flip(_scan(xp.flip(x, axis), kind, axis, False, is_inclusive), axis)
    if kind in (2, 3):
        running = xp.cumulative_sum if kind == 2 else xp.cumulative_prod
        found = running(x, axis=axis, include_initial=not is_inclusive)
        return found if is_inclusive else found[(slice(None),) * axis + (slice(-1),)]
    if kind > 3 or not is_inclusive:
        raise unknown("Scan, of this kind,")
    return _UPDATES[kind].accumulate(x, axis)


def _pad(x: Any, value: Any, axes: Sequence[int], before: Sequence[int], after: Sequence[int]) -> Any:
    widths = {axis % x.ndim: pair for axis, *pair in zip(axes, before, after)}
    return xp.pad(x, [widths.get(k, [0, 0]) for k in range(x.ndim)], constant_values=value)


def _convolution(
    x: Any, w: Any, strides: Any, before: Any, after: Any, dilations: Any, gaps: Any, groups: int, flips: bool
) -> Any:
    x, w, along = xp.moveaxis(x, -1, 1), xp.moveaxis(w, -1, 1), tuple(range(2, x.ndim))
    if set(gaps) != {1}:
        lengths = [(n - 1) * gap + 1 for n, gap in zip(x.shape[2:], gaps)]
        spread = xp.zeros((*x.shape[:2], *lengths), x.dtype)
        spread[(..., *[slice(None, None, gap) for gap in gaps])] = x
        x = spread
    if before != after or min(before) < 0:
        x = xp.pad(x, [(0, 0), (0, 0), *[(max(a, 0), max(b, 0)) for a, b in zip(before, after)]])
        x = x[(..., *[slice(max(-a, 0), b if b < 0 else None) for a, b in zip(before, after)])]
        before = 0
    convolve = (nn.conv1d, nn.conv2d, nn.conv3d)[len(along) - 1]
    return xp.moveaxis(
        convolve(x, xp.flip(w, along) if flips else w, None, strides, before, dilations, groups), 1, -1
    )


def _quantized_matmul(x: Any, words: Any, *rest: Any) -> Any:
    *factors, group, bits, mode, is_transposed = rest
    if mode or 32 % bits:
        raise unknown("QuantizedMatmul, in this mode,")
    levels = (words[..., None] >> xp.arange(0, 32, bits, dtype=np.uint32)) & (2**bits - 1)
    scales, biases = (y[..., None] for y in factors)
    w = (levels.reshape(*scales.shape[:-1], group).astype(x.dtype) * scales + biases).reshape(
        *words.shape[:-1], -1
    )
    return x @ (w.mT if is_transposed else w)


def _slice_update(x: Any, value: Any, kind: int, *bounds: Sequence[int]) -> Any:
    key, combine = _key(*bounds), _UPDATES[kind]
    return _updated(x, 4, key, value if combine is None else combine(x[key], value))


def _reshape(x: Any, *ignored: Any, shape: Shape) -> Any:
    return x.reshape(shape)


PRIMITIVES: dict[str, Function] = {
    **{name: getattr(xp, name.lower()) for name in _ELEMENTWISE},
    **{name: getattr(xp, ours) for name, ours in (pair.split("=") for pair in _RENAMED)},
    **dict.fromkeys(["AsType", "Copy", "Depends", "Full", "StopGradient"], lambda x, *ignored: x),
    **dict.fromkeys(["Reshape", "Unflatten"], _reshape),
    "Erf": special.erf,
    "ErfInv": special.erfinv,
    "Sigmoid": special.expit,
    "Equal": lambda x, y, nans_are: (x == y) | ((x != x) & (y != y)) if nans_are else x == y,
    "Sqrt": lambda x, is_reciprocal: 1 / xp.sqrt(x) if is_reciprocal else xp.sqrt(x),
    "Log": lambda x, base: (xp.log2, xp.log10, xp.log)[base](x),
    "BitwiseBinary": lambda x, y, kind: _BITWISE[kind](x, y),
    "Softmax": lambda x, *ignored: special.softmax(x, -1),
    "LogSumExp": lambda x: special.logsumexp(x, -1, keepdims=True),
    "Reduce": lambda x, kind, axes: (xp.all, xp.any, xp.sum, xp.prod, xp.min, xp.max)[kind](
        x, tuple(axes), keepdims=True
    ),
    "ArgReduce": lambda x, kind, axis: (xp.argmin, xp.argmax)[kind](x, axis, keepdims=True),
    "Scan": _scan,
    **dict.fromkeys(["Sort", "Partition"], lambda x, *arguments: xp.sort(x, arguments[-1])),
    **dict.fromkeys(["ArgSort", "ArgPartition"], lambda x, *arguments: xp.argsort(x, arguments[-1])),
    "Arange": _arange,
    "Broadcast": lambda x, *ignored, shape: xp.broadcast_to(x, shape),
    "Flatten": lambda x, first, last: x.reshape(
        *x.shape[:first], xp.size(x, tuple(range(first, last + 1))), *x.shape[last + 1 :]
    ),
    "Squeeze": xp.squeeze,
    "ExpandDims": xp.expand_dims,
    "Transpose": xp.transpose,
    "AsStrided": _as_strided,
    "Concatenate": lambda *given: xp.concatenate(given[:-1], given[-1]),
    "Split": lambda x, places, axis: tuple(xp.split(x, list(places), axis)),
    "Pad": _pad,
    "Slice": lambda x, *bounds: x[_key(*bounds)],
    "SliceUpdate": _slice_update,
    "Gather": _gather,
    "GatherAxis": xp.take_along_axis,
    "Scatter": _scatter,
    "ScatterAxis": _scatter_axis,
    "MaskedScatter": _masked_scatter,
    "AddMM": lambda a, b, c, alpha, beta: alpha * (a @ b) + beta * c,
    "Convolution": _convolution,
    "QuantizedMatmul": _quantized_matmul,
}

SHAPED = frozenset({"Arange", "Broadcast", "Reshape", "Unflatten"})
"""These get their result's shape."""
POSITIONS = frozenset({"Arange", "ArgReduce", "ArgSort", "ArgPartition"})
MOVING = frozenset(
    "Broadcast Reshape Unflatten Flatten Squeeze ExpandDims Transpose Slice Split Gather GatherAxis".split()
)
