"""The primitives that come from numerical libraries: factorisations, scans, the FFT and special functions."""

import importlib
from collections.abc import Callable
from typing import Any

SPECIAL = frozenset({"erf", "erfc", "gammaln", "digamma", "hurwitz"})
"""Elementwise. Their rules also state a value, which serves where a device's library has none."""

NAMES = SPECIAL | frozenset(
    """inv solve solve_lower solve_upper det adjugate slogdet cholesky qr eigvalsh eigvecsh eigvals eigvecs
    svdvals svdvecs fft adjugate_slope eigvecsh_upper svdvecs_adjoint svdbasis cumprod recurrence""".split()
)


def native(device: Any, name: str) -> Callable[..., Any] | None:
    module = device.name if device.name in ("cpu", "cuda", "mlx") else "strict"
    library = importlib.import_module(f"{__name__}.{module}").library(device)
    return library.special_function(name) if name in SPECIAL else getattr(library, name)
