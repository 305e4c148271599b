"""devicerules itself."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

import devicerules as dr
from devicerules.core.tracer import like_of
from devicerules.testing.adapter import Adapter, Array, Function
from devicerules.testing.findings import Verdict
from devicerules_gpu import devices
from devicerules_gpu.devices import strict
from devicerules_gpu.errors import DeviceError, NoRuleError, TracerError

# devicerules raises where other systems would return an array of the wrong shape or on the wrong device.
_MISPLACED = re.compile("must be an array of shape|different devices|host array|on the host|Metal")


class DeviceRules(Adapter):
    version = dr.__version__
    devices = ("cpu", "strict", "strict-metal", "mlx", "cuda")
    modules = (dr.numpy, dr.numpy.linalg, dr.special, dr.nn)
    refusals = (DeviceError, NoRuleError, TracerError)

    def array(self, host: np.ndarray) -> Array:
        return dr.to_device(np.array(host, devices.named(self.device).nearest(host.dtype)), self.device)

    def numpy(self, x: Array) -> np.ndarray:
        return np.array(dr.to_device(x, "cpu"))

    def place(self, x: Array) -> str:
        return like_of(x).device.name

    def call(self, f: Function, args: Sequence[Array]) -> Any:
        # Only inside a transform do new arrays go to the arguments' device, and writes follow NumPy's.
        return dr.jvp(f, args, [None] * len(args))[0]

    def gradient(self, f: Function, args: Sequence[Array]) -> Sequence[Array]:
        return dr.gradient(f, *args)

    def jvp(self, f: Function, args: Sequence[Array], tangents: Sequence[Array]) -> Sequence[Array]:
        return dr.jvp(f, args, tangents)[1]

    def compile(self, f: Function) -> Function:
        return dr.compile(f)

    def counting(self) -> AbstractContextManager[Any] | None:
        return strict.counting() if self.device.startswith("strict") else None

    def verdict_on(self, error: Exception) -> Verdict:
        if isinstance(error, dr.Error) and _MISPLACED.search(str(error).partition("\n")[0]):
            return Verdict.WRONG_TYPE
        return super().verdict_on(error)
