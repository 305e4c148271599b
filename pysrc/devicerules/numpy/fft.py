"""`numpy.fft`, on any device. Every transform comes down to one complex transform along an axis."""

import operator
from typing import Any

import numpy as np

from devicerules.core.tracer import Tracer, read
from devicerules.numpy._composing import composition, cut, floating, one_of, require, xp
from devicerules.numpy._indexing import deliver_exactly
from devicerules.numpy._operands import axes_of, axis_of
from devicerules.rules.vocabulary import op
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.sizes.size import as_length

__all__ = """fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft
rfft2 rfftfreq rfftn""".split()


def _with_length(x: Any, axis: int, length: int) -> Any:
    missing = max(length - x.shape[axis], 0)
    return xp.pad(cut(x, axis, length), [(0, missing * (k == axis)) for k in range(x.ndim)])


@composition
def transform(name: str, a: Any, n: int | None, axis: int, norm: str | None) -> Any:
    one_of("norm", norm, None, "backward", "ortho", "forward")
    x, inverse, from_half, to_half = (
        floating(a),
        name[0] == "i",
        name in ("irfft", "hfft"),
        name in ("rfft", "ihfft"),
    )
    if to_half and x.dtype.kind == "c":
        raise ArgumentTypeError(f"needs real input, not {x.dtype}.", "Use fft, or take the real part.")
    axis = axis_of(name, axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if from_half else x.shape[axis]
    require(n > 0, f"cannot have {n} points, along axis {axis} of shape {x.shape}.")
    x = x.astype(np.result_type(x, np.complex64))
    if from_half:  # each frequency stands for its mirror image too, unless it is its own
        x = cut(x, axis, n // 2 + 1)
        frequency = xp.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = xp.where(2 * frequency % n == 0, x, 2 * x)
    value = read(_with_length(x, axis, n))
    if x.size:
        value = op.conj(op.fft(op.conj(value), axis)) if inverse else op.fft(value, axis)
    y: Any = Tracer(value)
    y = y.real if from_half else cut(y, axis, n // 2 + 1) if to_half else y
    return y / n**0.5 if norm == "ortho" else y / n if inverse != (norm == "forward") else y


def _along_one(kind: str) -> Any:
    def function(
        a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
    ) -> Any:
        return deliver_exactly(transform(kind, a, n, axis, norm), out)

    function.__name__ = function.__qualname__ = kind
    return function


def _along_several(name: str, default_axes: Any) -> Any:
    kind = name[:-1]

    def function(
        a: Any, s: Any = None, axes: Any = default_axes, norm: str | None = None, out: Any = None
    ) -> Any:
        if axes is None:
            axes = range(xp.ndim(a)) if s is None else range(-len(s), 0)
        lengths = [None] * len(axes) if s is None else [n if n is None else operator.index(n) for n in s]
        require(len(lengths) == len(axes), f"{name}: s={s} and axes={axes} differ in length.")
        lengths = [xp.size(a, axis) if n == -1 else n for n, axis in zip(lengths, axes)]
        steps = [(kind.replace("r", ""), n, axis) for n, axis in zip(lengths, axes)]
        if "r" in kind:
            require(steps, f"{name}: needs at least one axis.")
            steps[-1] = (kind, *steps[-1][1:])
        a = a if steps else xp.asarray(a)
        for step, n, axis in steps if kind == "irfft" else steps[::-1]:
            a = transform(step, a, n, axis, norm)
        return deliver_exactly(a, out)

    function.__name__ = function.__qualname__ = name
    return function


fft, ifft, rfft, irfft, hfft, ihfft = map(_along_one, ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
fft2, ifft2, rfft2, irfft2 = (_along_several(f"{kind}fft2", (-2, -1)) for kind in ("", "i", "r", "ir"))
fftn, ifftn, rfftn, irfftn = (_along_several(f"{kind}fftn", None) for kind in ("", "i", "r", "ir"))


def fftshift(x: Any, axes: Any = None) -> Any:
    axes = axes_of("fftshift", axes, xp.ndim(x))
    return xp.roll(x, [xp.size(x, k) // 2 for k in axes], axes)


def ifftshift(x: Any, axes: Any = None) -> Any:
    axes = axes_of("ifftshift", axes, xp.ndim(x))
    return xp.roll(x, [-(xp.size(x, k) // 2) for k in axes], axes)


@composition
def fftfreq(n: int, d: Any = 1.0, device: str | None = None) -> Any:
    require(as_length(n) > 0, f"cannot have {n} points.")
    return ((xp.arange(n, device=device) + n // 2) % n - n // 2) / (n * d)


@composition
def rfftfreq(n: int, d: Any = 1.0, device: str | None = None) -> Any:
    require(as_length(n) > 0, f"cannot have {n} points.")
    return xp.arange(n // 2 + 1, device=device) / (n * d)
