"""PyTorch, eager."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from devicerules.testing.adapter import Adapter, Array, Function

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "amax", "minimum": "amin"}


def _prod(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    for k in reversed(axis):
        x = x.prod(k, keepdim=keepdims)
    return x


class Torch(Adapter):
    version = torch.__version__
    devices = ("cpu", "cuda", "mps")
    modules = (torch, torch.linalg, torch.special, torch.nn.functional)
    refusals = (RuntimeError, ValueError)

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        self.spellings = {
            **{name: partial(getattr(torch, name), device=device) for name in ("zeros", "ones", "full")},
            **{"max": torch.amax, "min": torch.amin, "prod": _prod, "std": partial(torch.std, correction=0)},
            **{"power": torch.pow, "rint": torch.round, "copy": torch.clone},
            **{"transpose": torch.permute, "astype": torch.Tensor.to, "solve": torch.linalg.solve},
            "sign": lambda x: x.sgn() if x.is_complex() else x.sign(),
        }

    def array(self, host: np.ndarray) -> Array:
        x = torch.from_numpy(np.array(host, np.int64 if host.dtype.kind == "i" else None))
        if self.device == "mps":
            x = x.to({torch.float64: torch.float32, torch.complex128: torch.complex64}.get(x.dtype, x.dtype))
        return x.to(self.device)

    def numpy(self, x: Array) -> np.ndarray:
        return x.numpy(force=True).copy()

    def gradient(self, f: Function, args: Sequence[Array]) -> Sequence[Array]:
        leaves = [x.detach().requires_grad_() for x in args]
        f(*leaves).backward()
        return [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]

    def nested_gradient(self, f: Function, args: Sequence[Array]) -> Sequence[Array]:
        return torch.func.grad(f, tuple(range(len(args))))(*args)

    def jvp(self, f: Function, args: Sequence[Array], tangents: Sequence[Array]) -> Sequence[Array]:
        return torch.func.jvp(f, tuple(args), tuple(tangents))[1]

    def update(self, how: str, x: Array, index: Any, value: Any) -> Array:
        if how == "set":
            return super().update(how, x, index, value)
        if not isinstance(index, torch.Tensor):
            return super().update("set", x, index, getattr(torch, how)(x[index], value))
        shape = (len(index), *x.shape[1:])
        rows = index.reshape(-1, *[1] * (x.ndim - 1)).expand(shape)
        return x.scatter_reduce(0, rows, value.expand(shape), _REDUCTIONS[how])
