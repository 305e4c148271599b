"""The convolutions of `scipy.signal`."""

from typing import Any

from devicerules import nn
from devicerules.numpy._composing import common, composition, floating, one_of, require, xp
from devicerules.numpy._operands import axes_of

__all__ = "convolve convolve2d correlate correlate2d fftconvolve oaconvolve".split()

_MOST_TAPS = 512  # beyond these, the Fourier transform is faster


def _operands(in1: Any, in2: Any, mode: str) -> list[Any]:
    one_of("mode", mode, "full", "same", "valid")
    x, y = common(in1, in2, weak=False)
    require(x.ndim == y.ndim and x.size and y.size, f"shapes {x.shape} and {y.shape} do not fit.")
    return [x, y]


def _part(full: Any, x: Any, y: Any, mode: str, axes: Any, leans_back: bool = False) -> Any:
    """What `mode` keeps of the full convolution."""
    gaps = [x.shape[k] - y.shape[k] for k in axes]
    fits = mode != "valid" or not (min(gaps, default=0) < 0 < max(gaps, default=0))
    require(fits, 'for mode="valid", one array must be as large as the other along every axis.')
    valid = [abs(n - m) + 1 if k in axes else max(n, m) for k, (n, m) in enumerate(zip(x.shape, y.shape))]
    lengths = {"full": full.shape, "same": x.shape, "valid": valid}[mode]
    starts = [(whole - n + leans_back) // 2 for whole, n in zip(full.shape, lengths)]
    return full[tuple([slice(start, start + n) for start, n in zip(starts, lengths)])]


def _by_fourier(x: Any, y: Any, axes: Any) -> Any:
    if not axes:
        return x * y
    lengths = [x.shape[k] + y.shape[k] - 1 for k in axes]
    padded = [min(factor << (-(-n // factor) - 1).bit_length() for factor in (1, 3, 5)) for n in lengths]
    there, back = (xp.fft.fftn, xp.fft.ifftn) if x.dtype.kind == "c" else (xp.fft.rfftn, xp.fft.irfftn)
    full = back(there(x, padded, axes) * there(y, padded, axes), padded, axes)
    return full[tuple([slice(dict(zip(axes, lengths)).get(k)) for k in range(x.ndim)])]


def _directly(x: Any, y: Any) -> Any:
    if x.dtype.kind == "c":
        real = _directly(x.real, y.real) - _directly(x.imag, y.imag)
        return real + 1j * (_directly(x.real, y.imag) + _directly(x.imag, y.real))
    signal, kernel = (x, y) if x.size >= y.size else (y, x)
    slide = getattr(nn, f"conv{x.ndim}d")
    return slide(signal[None], xp.flip(kernel)[None, None], padding=[n - 1 for n in kernel.shape])[0]


def _full(x: Any, y: Any, method: str) -> Any:
    one_of("method", method, "auto", "direct", "fft")
    is_direct = 1 <= x.ndim <= 3 and (
        method == "direct" or (method == "auto" and min(x.size, y.size) <= _MOST_TAPS)
    )
    full = (_directly if is_direct else lambda x, y: _by_fourier(x, y, range(x.ndim)))(
        floating(x), floating(y)
    )
    return (full if x.dtype.kind in "fc" else xp.rint(full)).astype(x.dtype)


@composition
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    x, y = _operands(in1, in2, mode)
    return _part(_full(x, y, method), x, y, mode, range(x.ndim))


@composition
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, xp.flip(xp.conj(in2)), mode, method)


@composition
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    x, y = map(floating, _operands(in1, in2, mode))
    along = [k for k in axes_of("axes", axes, x.ndim) if 1 not in (x.shape[k], y.shape[k])]
    return _part(_by_fourier(x, y, along), x, y, mode, along)


oaconvolve = fftconvolve


def _planar(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, leans_back: bool) -> Any:
    x, y = _operands(in1, in2, mode)
    require(x.ndim == 2, f"needs matrices, not shapes {x.shape} and {y.shape}.")
    ways = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
    ways |= {"symm": "symmetric", "symmetric": "symmetric"}
    one_of("boundary", boundary, *ways)
    filling = {"constant_values": fillvalue} if ways[boundary] == "constant" else {}
    padded = xp.pad(x, [(n - 1, n - 1) for n in y.shape], ways[boundary], **filling)
    return _part(convolve(padded, y, "valid", "direct"), x, y, mode, range(2), leans_back)


@composition
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    return _planar(in1, in2, mode, boundary, fillvalue, leans_back=False)


@composition
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    return _planar(in1, xp.flip(xp.conj(in2)), mode, boundary, fillvalue, leans_back=mode == "same")
