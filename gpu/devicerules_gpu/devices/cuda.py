"""CuPy's arrays."""

import cupy
import numpy as np

from devicerules_gpu.devices.base import Array
from devicerules_gpu.devices.cupy_like import CupyLike


class Cuda(CupyLike):
    name = "cuda"
    lib = cupy
    shapes_may_depend_on_data = True

    def download(self, x: Array) -> np.ndarray:
        return x.get()


DEVICE = Cuda()
