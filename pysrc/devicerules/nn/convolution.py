"""Convolutions, with the arguments and layouts of `torch.nn.functional`."""

from typing import Any

from devicerules.core.primitive import Formula
from devicerules.core.tracer import Tracer, read
from devicerules.nn._sliding import fitted, per_axis, static
from devicerules.numpy._composing import common, composition, floating, one_of, require, xp
from devicerules.rules.vocabulary import op
from devicerules_gpu.windows import Window


def _in_groups(word: Formula, x: Any, weight: Any, groups: int, windows: list[Window]) -> Any:
    examples, channels, *lengths = x.shape
    filters = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    x = x.reshape(examples, groups, channels // groups, *lengths).swapaxes(0, 1)
    y = xp.swapaxes(Tracer(word(read(x), read(filters), static(windows))), 0, 1)
    return y.reshape(examples, groups * y.shape[2], *y.shape[3:])


def _operands(rank: int, input: Any, weight: Any, groups: Any) -> tuple[Any, Any, int]:
    x, weight = map(floating, common(input, weight))
    require(
        x.ndim in (rank + 1, rank + 2) and weight.ndim == rank + 2 and weight.size,
        f"needs an input of {rank + 1} or {rank + 2} axes and a weight of {rank + 2}, which is not empty, "
        f"but their shapes are {x.shape} and {weight.shape}.",
    )
    (groups,) = per_axis("groups", groups, 1)
    require(
        len(weight) % groups == 0, f"a weight of shape {weight.shape} does not divide into {groups} groups."
    )
    return x if x.ndim == rank + 2 else x[None], weight, groups


def _require_channels(x: Any, weight: Any, groups: int, channels: int) -> None:
    require(
        x.shape[1] == channels,
        f"the input has {x.shape[1]} channels, but a weight of shape {weight.shape} with groups={groups} "
        f"takes {channels}.",
        "The channels come before the axes that the window slides along.",
    )


def _finished(y: Any, bias: Any, input: Any) -> Any:
    if bias is not None:
        y, bias = common(y, bias)
        require(bias.shape == y.shape[1:2], f"bias must have shape {y.shape[1:2]}, not {bias.shape}.")
        y = y + bias.reshape(-1, *[1] * (y.ndim - 2))
    return y if common(input)[0].ndim == y.ndim else y[0]


@composition
def _convolved(
    name: str, rank: int, input: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any,
    groups: Any,
) -> Any:  # fmt: skip
    x, weight, groups = _operands(rank, input, weight, groups)
    _require_channels(x, weight, groups, weight.shape[1] * groups)
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    if isinstance(padding, str):
        one_of("padding", padding, "valid", "same")
        require(padding == "valid" or max(stride) == 1, 'padding="same" needs a stride of 1.')
        totals = [(k - 1) * d * (padding == "same") for k, d in zip(weight.shape[2:], dilation)]
    else:
        totals = [2 * n for n in per_axis("padding", padding, rank, least=0)]
    axes = zip(x.shape[2:], weight.shape[2:], stride, dilation, totals)
    windows = [fitted(n, k, s, d, total // 2, total - total // 2) for n, k, s, d, total in axes]
    return _finished(_in_groups(op.convolve, x, weight, groups, windows), bias, input)


@composition
def _transposed(
    name: str, rank: int, input: Any, weight: Any, bias: Any, stride: Any, padding: Any, output_padding: Any,
    groups: Any, dilation: Any,
) -> Any:  # fmt: skip
    x, weight, groups = _operands(rank, input, weight, groups)
    _require_channels(x, weight, groups, len(weight))
    windows = []
    for n, k, s, d, p, extra in zip(
        x.shape[2:],
        weight.shape[2:],
        per_axis("stride", stride, rank),
        per_axis("dilation", dilation, rank),
        per_axis("padding", padding, rank, least=0),
        per_axis("output_padding", output_padding, rank, least=0),
    ):
        require(extra < max(s, d), "output_padding must be smaller than the stride or the dilation.")
        length = (n - 1) * s + (k - 1) * d + 1 + extra - 2 * p
        require(n > 0 and length > 0, f"an axis of length {n} with padding {p} leaves no output.")
        windows.append(Window(length, k, s, d, p, n))
    return _finished(_in_groups(op.convolve_back, x, weight, groups, windows), bias, input)


def conv1d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: int = 1,
) -> Any:  # fmt: skip
    """`conv2d`, along one axis."""
    return _convolved("conv1d", 1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: int = 1,
) -> Any:  # fmt: skip
    """Slide `weight`, of shape (outputs, channels / groups, h, w), over `input`: (examples, channels, h, w).

    The axis of examples may be left out. `padding` is a number of zeros, "valid" or "same".
    """
    return _convolved("conv2d", 2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: int = 1,
) -> Any:  # fmt: skip
    """`conv2d`, along three axes."""
    return _convolved("conv3d", 3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0,
    groups: int = 1, dilation: Any = 1,
) -> Any:  # fmt: skip
    """`conv_transpose2d`, along one axis."""
    return _transposed(
        "conv_transpose1d", 1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0,
    groups: int = 1, dilation: Any = 1,
) -> Any:  # fmt: skip
    """The transpose of `conv2d`, as a linear map. `weight` is (channels, outputs / groups, h, w)."""
    return _transposed(
        "conv_transpose2d", 2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )
