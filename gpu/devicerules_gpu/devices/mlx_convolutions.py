"""The three words for convolution, through MLX's own, which wants the channels last."""

from collections.abc import Callable
from functools import partial
from math import prod

import mlx.core as mx

from devicerules_gpu.devices.base import Spec
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.shapes import Array
from devicerules_gpu.windows import Windows


class MlxConvolutions(LazyDevice):
    def convolution(self, name: str, like: Spec, windows: Windows) -> Callable[[Array, Array], Array] | None:
        if name == "correlate" and self.is_transforming():  # MLX's own has no rule for mx.vmap
            return None
        groups = prod(like.shape[: -len(windows) - 2])
        is_known = (
            is_floating(like.dtype) and like.dtype.itemsize <= 4 and len(windows) <= (3 if groups == 1 else 2)
        )
        is_padded = all(w.before >= 0 and w.after > -w.stride for w in windows)
        return partial(_WORDS[name], windows) if is_known and is_padded and like.size else None


def _convolve(windows: Windows, x: Array, w: Array) -> Array:
    batch, (examples, channels, *lengths) = x.shape[: -len(windows) - 2], x.shape[-len(windows) - 2 :]
    groups, outputs = prod(batch), w.shape[len(batch)]
    x = x.reshape(groups, examples, channels, *lengths).swapaxes(0, 1).flatten(1, 2)
    y = mx.conv_general(
        mx.moveaxis(x, 1, -1),
        mx.moveaxis(w.flatten(0, len(batch)), 1, -1),
        stride=[w.stride for w in windows],
        padding=([w.before for w in windows], [max(w.after, 0) for w in windows]),
        kernel_dilation=[w.dilation for w in windows],
        groups=groups,
    )
    y = mx.unflatten(mx.moveaxis(y, -1, 1), 1, (groups, outputs)).swapaxes(0, 1)
    return y.reshape(*batch, *y.shape[1:])


# MLX offers the other two only as the adjoints of the first. It is lazy, so the zeros are never convolved.


def _convolve_back(windows: Windows, y: Array, w: Array) -> Array:
    rank = len(windows)
    x = mx.zeros((*y.shape[: -rank - 1], w.shape[-rank - 1], *[w.length for w in windows]), y.dtype)
    return mx.vjp(lambda x: _convolve(windows, x, w), [x], [y])[1][0]


def _correlate(windows: Windows, x: Array, y: Array) -> Array:
    rank = len(windows)
    shape = (*x.shape[: -rank - 2], y.shape[-rank - 1], x.shape[-rank - 1], *[w.taps for w in windows])
    return mx.vjp(partial(_convolve, windows, x), [mx.zeros(shape, x.dtype)], [y])[1][0]


_WORDS = {"convolve": _convolve, "convolve_back": _convolve_back, "correlate": _correlate}
