"""autograd."""

from collections.abc import Sequence
from importlib import metadata
from typing import Any

import autograd
import autograd.numpy as anp
import autograd.scipy.special

from devicerules.testing.adapter import Adapter, Array, Function


class Autograd(Adapter):
    version = metadata.version("autograd")
    modules = (anp, anp.linalg, autograd.scipy.special)
    spellings = {"astype": lambda x, dtype: x.astype(dtype)}
    refusals = (TypeError, AssertionError, KeyError)  # the last for an argument without a rule
    conjugated = True

    def gradient(self, f: Function, args: Sequence[Array]) -> Sequence[Array]:
        return autograd.grad(f, tuple(range(len(args))))(*args)

    def jvp(self, f: Function, args: Sequence[Array], tangents: Sequence[Array]) -> Sequence[Array]:
        def listed(*arrays: Array) -> Any:
            return autograd.builtins.list(f(*arrays))

        return autograd.make_jvp(listed, tuple(range(len(args))))(*args)(tuple(tangents))[1]

    def update(self, how: str, x: Array, index: Any, value: Any) -> Array:
        if how != "set" or autograd.tracer.isbox(x) or autograd.tracer.isbox(value):
            raise NotImplementedError("autograd does not differentiate assignment.")
        return super().update(how, x, index, value)
