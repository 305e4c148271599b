"""MLX, which factorises on its CPU stream, and mostly takes real matrices alone."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.devices.numerics.base import Library, Pair
from devicerules_gpu.errors import DeviceError
from devicerules_gpu.shapes import Array


def _is_complex(a: Array) -> bool:
    return a.dtype == mx.complex64


def _through_reals(function: Callable[..., Array], *matrices: Array) -> Array:
    """A complex number acts as a real 2 by 2 block does, so a function of matrices can run on such blocks."""
    if not _is_complex(matrices[0]):
        return function(*matrices)

    def blocks(a: Array) -> Array:
        rows = [mx.stack([mx.real(a), -mx.imag(a)], -1), mx.stack([mx.imag(a), mx.real(a)], -1)]
        return mx.stack(rows, -3).reshape(*a.shape[:-2], 2 * a.shape[-2], 2 * a.shape[-1])

    result = function(*map(blocks, matrices))
    return result[..., ::2, ::2] + 1j * result[..., 1::2, ::2]


class _Mlx(Library):
    def inv(self, a: Array) -> Array:
        return _through_reals(functools.partial(self._where_regular, self.linalg.inv), a)

    def solve(self, a: Array, b: Array) -> Array:
        return _through_reals(functools.partial(self._where_regular, self.linalg.solve), a, b)

    def _where_regular(self, function: Callable[..., Array], a: Array, *others: Array) -> Array:
        """A singular matrix would raise much later, wherever the result is first needed."""
        pivots = self.device.diagonal(self.linalg.lu_factor(a)[0], 0)
        regular = mx.all(pivots != 0, axis=-1)[..., None, None]
        return mx.where(regular, function(mx.where(regular, a, self._offsets(a) == 0), *others), np.nan)

    def det(self, a: Array) -> Array:
        if _is_complex(a):
            return mx.prod(super().eig(a)[0], -1, keepdims=True)
        sign, logarithm = self._log_determinant(a)
        return sign * mx.exp(logarithm, stream=mx.cpu).astype(a.dtype, stream=mx.cpu)

    def slogdet(self, a: Array) -> Array:
        if not _is_complex(a):
            sign, logarithm = self._log_determinant(a)
            return self._stacked(sign, logarithm.astype(a.dtype, stream=mx.cpu))
        values = super().eig(a)[0]
        sign, logarithm = mx.prod(mx.sign(values), -1, keepdims=True), mx.log(mx.abs(values))
        return self._stacked(sign, mx.sum(logarithm, -1, keepdims=True))

    def _log_determinant(self, a: Array) -> tuple[Array, Array]:
        """In double precision, as in NumPy. MLX's own expands small matrices, which can cancel."""
        cpu = {"stream": mx.cpu}
        factors, swaps = self.linalg.lu_factor(a.astype(mx.float64, **cpu))
        pivots = mx.expand_dims(mx.diagonal(factors, 0, -2, -1, **cpu), -2, **cpu)
        signs = mx.sign(pivots, **cpu).astype(a.dtype, **cpu)
        signs = mx.where(swaps[..., None, :] == mx.arange(a.shape[-1]), signs, -signs)
        logarithm = mx.sum(mx.log(mx.abs(pivots, **cpu), **cpu), -1, keepdims=True, **cpu)
        return mx.prod(signs, -1, keepdims=True), logarithm

    def qr(self, a: Array) -> Array:
        if _is_complex(a):
            raise DeviceError("qr: MLX has none for complex matrices.", "Use svd, or another device.")
        return super().qr(a)

    def eig(self, a: Array) -> Pair:
        """For a complex matrix, MLX 0.32 gives the vectors' conjugates. The residuals tell which to take."""
        values, vectors = super().eig(a)
        if not _is_complex(a):
            return values, vectors
        own, conjugated = (
            mx.abs(a @ v - v * values).sum(-2, keepdims=True) for v in (vectors, vectors.conj())
        )
        return values, mx.where(own <= conjugated, vectors, vectors.conj())

    # MLX's signs are not NumPy's in any case, so one routine serves each pair.

    def eigh_upper(self, a: Array) -> Pair:
        return self.eigh(a)

    def svd_adjoint(self, a: Array) -> Pair:
        return self.svd(a)

    def svdbasis(self, a: Array, adjoint: bool) -> Array:
        if _is_complex(a):
            return super().svdbasis(a, False)
        return self.linalg.qr(mx.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, a.shape[-2] - a.shape[-1])]))[0]

    def _cholesky(self, a: Array) -> Array:
        mirrored = mx.where(self._offsets(a) < 0, a, self._adjoint(a))
        return _through_reals(self.linalg.cholesky, mx.where(self._offsets(a) == 0, mx.real(a), mirrored))

    def _svd(self, a: Array) -> Any:
        """MLX always makes the square U, so a tall matrix is first reduced to its R."""
        if a.shape[-2] > a.shape[-1] and not _is_complex(a):
            q, r = self.linalg.qr(a)
            u, s, vh = self.linalg.svd(r)
            return q @ u, s, vh
        u, s, vh = self.linalg.svd(a)
        return u[..., : a.shape[-1]], s, vh


def library(device: Device) -> Library:
    names = "inv solve lu_factor cholesky qr eigvalsh eigh eig svd".split()
    on_cpu = {name: functools.partial(getattr(mx.linalg, name), stream=mx.cpu) for name in names}
    return _Mlx(device, SimpleNamespace(**on_cpu), mx.fft)
