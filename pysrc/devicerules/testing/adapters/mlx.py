"""MLX's own autodiff, in single precision, which is all that Metal has."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import mlx.nn
import numpy as np

from devicerules.testing.adapter import Adapter, Array, Function


class Mlx(Adapter):
    version = mx.__version__
    devices = ("cpu", "gpu")
    modules = (mx, mx.linalg, mlx.nn)
    spellings = {"expit": mx.sigmoid, "rint": mx.round, "copy": mx.array, "astype": mx.array.astype}
    refusals = (ValueError, RuntimeError)

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        mx.set_default_device(getattr(mx, device))

    def array(self, host: np.ndarray) -> Array:
        return mx.array(np.array(host, {"f": np.float32, "c": np.complex64}.get(host.dtype.kind)))

    def gradient(self, f: Function, args: Sequence[Array]) -> Sequence[Array]:
        return mx.grad(lambda arrays: f(*arrays))(list(args))

    def jvp(self, f: Function, args: Sequence[Array], tangents: Sequence[Array]) -> Sequence[Array]:
        return mx.jvp(f, list(args), list(tangents))[1]

    def compile(self, f: Function) -> Function | None:
        # On a CPU, each kernel would start a C++ compiler.
        return mx.compile(f) if self.device == "gpu" else None

    def update(self, how: str, x: Array, index: Any, value: Any) -> Array:
        if isinstance(index, mx.array):
            index = mx.stop_gradient(index)  # MLX asks for this on computed indices
        return super().update(how, x, index, value) if how == "set" else getattr(x.at[index], how)(value)
