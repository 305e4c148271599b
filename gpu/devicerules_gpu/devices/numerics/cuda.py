"""CuPy, whose checks for failure are off by default, so that nothing is read on the host."""

from typing import Any

import cupy
import cupyx.scipy.special

from devicerules_gpu.devices.base import Device
from devicerules_gpu.devices.numerics.base import Library


def _solve_triangular(*arguments: Any, **options: Any) -> Any:
    from cupyx.scipy.linalg import solve_triangular  # loads cuBLAS, which nothing else here should need

    return solve_triangular(*arguments, **options)


def library(device: Device) -> Library:
    return Library(device, cupy.linalg, cupy.fft, cupyx.scipy.special, _solve_triangular)
