"""CuPy, whose checks for failure are off by default, so that nothing is read on the host."""

import cupy
import cupyx.scipy.linalg
import cupyx.scipy.special

from devicerules_gpu.devices.base import Device
from devicerules_gpu.numerics.base import Library


def library(device: Device) -> Library:
    return Library(device, cupy.linalg, cupy.fft, cupyx.scipy.special, cupyx.scipy.linalg.solve_triangular)
