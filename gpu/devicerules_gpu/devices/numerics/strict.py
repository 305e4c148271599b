"""NumPy and SciPy behind the strict device's wall. Like CuPy, they report no failure."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special

from devicerules_gpu.devices.base import Device
from devicerules_gpu.devices.numerics.base import Library
from devicerules_gpu.devices.strict import StrictArray, _host, _launched
from devicerules_gpu.shapes import Array


def _routine(function: Callable[..., Any]) -> Callable[..., Any]:
    def launch(*arguments: Any, **options: Any) -> Any:
        with np.errstate(all="ignore"):
            result = function(*_host(arguments), **options)
        kind = next(type(x) for x in arguments if isinstance(x, StrictArray))  # the Metal profile has its own
        parts = [kind(np.asarray(x)) for x in (result if isinstance(result, tuple) else [result])]
        _launched(sum(part.nbytes for part in parts))
        return tuple(parts) if isinstance(result, tuple) else parts[0]

    return launch


def _silent(function: Callable[..., Array], failed: Callable[[Array], Array]) -> Callable[..., Array]:
    """`failed` gives what a matrix that fails leaves behind, from the last argument."""

    def call(*matrices: Array, **options: Any) -> Array:
        try:
            return function(*matrices, **options)
        except np.linalg.LinAlgError:
            if matrices[0].ndim == 2:
                return failed(matrices[-1])
            return np.stack([call(*each, **options) for each in zip(*matrices)])

    return _routine(call)


def _routines(module: Any, names: str) -> dict[str, Any]:
    return {name: _routine(getattr(module, name)) for name in names.split()}


class _Strict(Library):
    _cumprod = staticmethod(_routine(np.cumprod))


def library(device: Device) -> Library:
    def invalid(x: Array) -> Array:
        return np.full_like(x, np.nan)

    linalg = SimpleNamespace(
        **_routines(np.linalg, "det slogdet qr eigvalsh eigh eig svd"),
        inv=_silent(np.linalg.inv, invalid),
        solve=_silent(np.linalg.solve, invalid),
        cholesky=_silent(np.linalg.cholesky, np.tril),
    )
    fourier = SimpleNamespace(**_routines(np.fft, "fft"))
    special = SimpleNamespace(**_routines(scipy.special, "erf erfc gammaln digamma zeta"))
    return _Strict(device, linalg, fourier, special, _silent(scipy.linalg.solve_triangular, invalid))
