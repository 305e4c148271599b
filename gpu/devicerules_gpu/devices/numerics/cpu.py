"""NumPy and SciPy. As in NumPy, a matrix that is singular, or not positive definite, raises."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.devices.numerics.base import Library
from devicerules_gpu.errors import LinAlgError
from devicerules_gpu.shapes import Array

_SINGULAR = (
    "is singular",
    "Add a small multiple of the identity, or use pinv or lstsq. If this came from a derivative, "
    "there is none at this matrix.",
)
_INDEFINITE = ("is not positive definite", "Add a small multiple of the identity.")


def _explained(name: str, function: Callable[..., Array], problem: str, fix: str) -> Callable[..., Array]:
    def call(a: Array, *others: Any, **options: Any) -> Array:
        try:
            return function(a, *others, **options)
        except np.linalg.LinAlgError:
            raise LinAlgError(f"{name}: a matrix of shape {a.shape} {problem}.", fix) from None

    return call


def solve_triangular(a: Array, b: Array, **options: Any) -> Array:
    return importlib.import_module("scipy.linalg").solve_triangular(a, b, **options)


class _Special:
    """SciPy is slow to import, so that waits for the first use."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("scipy.special"), name)


class _Host(Library):
    inv = staticmethod(_explained("inv", np.linalg.inv, *_SINGULAR))
    solve = staticmethod(_explained("solve", np.linalg.solve, *_SINGULAR))
    cholesky = staticmethod(_explained("cholesky", np.linalg.cholesky, *_INDEFINITE))

    def cumprod(self, x: Array, axis: int) -> Array:
        return self.device.accumulating(lambda x: np.cumprod(x, axis), x)

    def _either(self, usual: Array, value: Array, otherwise: Callable[[], Array]) -> Array:
        return value if usual.all() else super()._either(usual, value, otherwise)


def library(device: Device) -> Library:
    return _Host(
        device, np.linalg, np.fft, _Special(), _explained("solve_triangular", solve_triangular, *_SINGULAR)
    )
