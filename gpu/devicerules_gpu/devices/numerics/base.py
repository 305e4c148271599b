"""Each primitive in terms of a library with NumPy's names, and with no host read.

Matrices are the last two axes, and are not empty. Two factors that share their derivative are stacked, the
square one last. A number for each column is a row, and a number for each matrix is 1 by 1.
A matrix that cannot be factorised gives values that are not finite, and leaves the rest of its batch alone.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.devices.numerics.scans import Scan
from devicerules_gpu.shapes import Array, padded

Pair = tuple[Array, Array]


@dataclass
class Library:
    device: Device
    linalg: Any
    fourier: Any
    special: Any = None
    solve_triangular: Any = None

    def special_function(self, name: str) -> Callable[..., Array] | None:
        if self.special is None:
            return None
        lib = self.device.lib

        def hurwitz(order: Any, x: Array) -> Array:
            order = round(order) if isinstance(order, (int, float)) else lib.rint(order)
            return lib.where(lib.isinf(x), 0, self.special.zeta(order, x))

        function = hurwitz if name == "hurwitz" else getattr(self.special, name)
        return lambda *operands: function(*operands).astype(getattr(operands[-1], "dtype", float))

    def fft(self, x: Array, axis: int) -> Array:
        return self.fourier.fft(x, axis=axis)

    def cumprod(self, x: Array, axis: int) -> Array:
        dtype = self.device.spec(x).dtype
        wide = self.device.cast(x, np.promote_types(dtype, np.float32))
        return self.device.cast(Scan(self.device, wide, axis).products(self._cumprod), dtype)

    def _cumprod(self, x: Array, axis: int) -> Array:
        return self.device.lib.cumprod(x, axis=axis)

    def recurrence(self, a: Array, b: Array, axis: int) -> Array:
        dtype = np.promote_types(self.device.spec(a).dtype, self.device.spec(b).dtype)
        a, b = (self.device.cast(x, np.promote_types(dtype, np.float32)) for x in (a, b))
        with np.errstate(all="ignore"):
            return self.device.cast(Scan(self.device, a, axis).recurrence(b), dtype)

    # Systems and determinants

    def inv(self, a: Array) -> Array:
        return self.linalg.inv(a)

    def solve(self, a: Array, b: Array) -> Array:
        return self.linalg.solve(a, b)

    def solve_lower(self, a: Array, b: Array) -> Array:
        return self._substitute(a, b, lower=True)

    def solve_upper(self, a: Array, b: Array) -> Array:
        return self._substitute(a, b, lower=False)

    def _substitute(self, a: Array, b: Array, lower: bool) -> Array:
        if self.solve_triangular and a.size == a.shape[-1] ** 2:
            single = a.reshape(a.shape[-2:]), b.reshape(b.shape[-2:])
            return self.solve_triangular(*single, lower=lower, check_finite=False).reshape(b.shape)
        if lower:
            return self._substitute(a[..., ::-1, ::-1], b[..., ::-1, :], lower=False)[..., ::-1, :]
        # Elimination finds nothing to do on an upper triangle, so this is back substitution in batches.
        return self.solve(self.device.lib.where(self._offsets(a) >= 0, a, 0), b)

    def det(self, a: Array) -> Array:
        return _per_matrix(self.linalg.det(a))

    def slogdet(self, a: Array) -> Array:
        sign, logarithm = self.linalg.slogdet(a)
        return self._stacked(_per_matrix(sign), _per_matrix(logarithm).astype(sign.dtype))

    def adjugate(self, a: Array) -> Array:
        """det(a) inv(a), which keeps the digits of small elements, or else by a route with no inverse."""
        lib, determinant = self.device.lib, self.det(a)
        limits, size = np.finfo(self.device.spec(a).dtype), lib.abs(determinant)
        regular = (size >= float(limits.tiny)) & (size < np.inf)
        inverse = self.inv(lib.where(regular, a, self._offsets(a) == 0))
        regular = regular & (lib.abs(inverse) < np.inf).all(axis=(-2, -1), keepdims=True)
        return self._either(regular, determinant * inverse, lambda: self._where_finite(self._cofactors, a))

    def _cofactors(self, a: Array) -> Array:
        u, s, vh = self._svd(a)
        others = self.device.lib.where(self._offsets(a) == 0, 1, s[..., None]).prod(axis=-2, keepdims=True)
        return self.det(u @ vh) * ((self._adjoint(vh) * others) @ self._adjoint(u))

    def adjugate_slope(self, a: Array, e: Array) -> Array:
        """The adjugate's derivative in the direction `e`, found where `a` is diagonal."""
        lib, diagonal = self.device.lib, self._offsets(a) == 0

        def of_finite(a: Array) -> Array:
            u, s, vh = self._svd(a)
            turned, rest = self._adjoint(u) @ e @ self._adjoint(vh), self._without_pairs(s)
            along = (rest * self.device.diagonal(turned, 0)[..., None, :]).sum(axis=-1, keepdims=True)
            change = lib.where(diagonal, along, -rest * turned)
            return self.det(u @ vh) * (self._adjoint(vh) @ change @ self._adjoint(u))

        return self._where_finite(of_finite, a)

    def _without_pairs(self, s: Array) -> Array:
        """Off the diagonal, the product of the descending `s` but for the row's and the column's."""
        lib = self.device.lib
        leading = s[..., :-2].prod(axis=-1, keepdims=True)[..., None]

        def swapped(small: Array) -> Array:
            return lib.where(s <= small, 1, small / s)

        pairs = leading * swapped(s[..., -2:][..., :1])[..., :, None] * swapped(s[..., -1:])[..., None, :]
        upper = lib.where(self._offsets(pairs) > 0, pairs, 0)
        return upper + self._adjoint(upper)

    # Factorisations

    def cholesky(self, a: Array) -> Array:
        """These libraries report no failure, but what they leave behind then misses the diagonal of `a`."""
        lib, diagonal = self.device.lib, self.device.diagonal
        factor = lib.where(self._offsets(a) <= 0, self._cholesky(a), 0)
        wanted, found = lib.real(diagonal(a, 0)), lib.square(lib.abs(factor)).sum(axis=-1)
        tolerance = float(np.finfo(self.device.spec(a).dtype).eps) ** 0.5
        sound = (lib.abs(found - wanted) <= tolerance * wanted) & (lib.real(diagonal(factor, 0)) > 0)
        return lib.where(_per_matrix(sound.all(axis=-1)), factor, np.nan)

    def qr(self, a: Array) -> Array:
        """Q above R, for a matrix that is not wide."""
        return self._stacked(*self.linalg.qr(a))

    def eigvalsh(self, a: Array) -> Array:
        return self._where_finite(lambda a: self.linalg.eigvalsh(a)[..., None, :], a)

    def eigh(self, a: Array) -> Pair:
        return self._both_where_finite(self.linalg.eigh, a)

    def eigh_upper(self, a: Array) -> Pair:
        return self._both_where_finite(lambda a: self.linalg.eigh(self._adjoint(a), "U"), a)

    def eig(self, a: Array) -> Pair:
        return self._both_where_finite(lambda a: map(self._complex, self.linalg.eig(a)), a)

    def svdvals(self, a: Array) -> Array:
        return self._where_finite(lambda a: self.linalg.svd(a, compute_uv=False)[..., None, :], a)

    def svd(self, a: Array) -> Pair:
        """The values, and U above V, for a matrix that is not wide."""

        def of_finite(a: Array) -> Pair:
            u, s, vh = self._svd(a)
            return s, self._stacked(u, self._adjoint(vh))

        return self._both_where_finite(of_finite, a)

    def svd_adjoint(self, a: Array) -> Pair:
        def of_finite(a: Array) -> Pair:
            v, s, uh = self._svd(self._adjoint(a))
            return s, self._stacked(self._adjoint(uh), v)

        return self._both_where_finite(of_finite, a)

    def svdbasis(self, a: Array, adjoint: bool) -> Array:
        """The square U that goes with `svd`, or with `svd_adjoint`."""
        if adjoint:
            return self._where_finite(lambda a: self._adjoint(self.linalg.svd(self._adjoint(a))[2]), a)
        return self._where_finite(lambda a: self.linalg.svd(a)[0], a)

    def _cholesky(self, a: Array) -> Array:
        return self.linalg.cholesky(a)

    def _svd(self, a: Array) -> Any:
        return self.linalg.svd(a, full_matrices=False)

    # Helpers

    def _either(self, usual: Array, value: Array, otherwise: Callable[[], Array]) -> Array:
        return self.device.lib.where(usual, value, otherwise())

    def _where_finite(self, function: Callable[[Array], Array], a: Array) -> Array:
        """On NaN an iteration may hang or end the process, so such a matrix never reaches the library."""
        where, finite = self.device.lib.where, self._is_finite(a)
        return where(finite, function(where(finite, a, 0)), np.nan)

    def _both_where_finite(self, function: Callable[[Array], Iterable[Array]], a: Array) -> Pair:
        """The same for values, which become a row, and their vectors."""
        where, finite = self.device.lib.where, self._is_finite(a)
        values, vectors = function(where(finite, a, 0))
        return where(finite, values[..., None, :], np.nan), where(finite, vectors, np.nan)

    def _is_finite(self, a: Array) -> Array:
        return (self.device.lib.abs(a) < np.inf).all(axis=(-2, -1), keepdims=True)

    def _offsets(self, a: Array) -> Array:
        rows, columns = (self.device.positions((n,), np.dtype(np.int32)) for n in a.shape[-2:])
        return (columns - rows[:, None]).reshape(padded(tuple(a.shape[-2:]), a.ndim))

    def _adjoint(self, a: Array) -> Array:
        return self.device.transpose(a, (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)).conj()

    def _stacked(self, upper: Array, lower: Array) -> Array:
        return self.device.lib.concatenate([upper, lower], axis=upper.ndim - 2)

    def _complex(self, x: Array) -> Array:
        return self.device.cast(
            x, self.device.nearest(np.result_type(self.device.spec(x).dtype, np.complex64))
        )


def _per_matrix(x: Array) -> Array:
    return x.reshape((*x.shape, 1, 1))
