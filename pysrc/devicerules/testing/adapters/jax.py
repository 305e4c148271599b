"""JAX, with double precision switched on."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.scipy.special
import numpy as np

from devicerules.testing.adapter import Adapter, Array, Function

jax.config.update("jax_enable_x64", True)


class Jax(Adapter):
    version = jax.__version__
    devices = ("cpu", "cuda", "tpu")
    modules = (jax.numpy, jax.numpy.linalg, jax.scipy.special, jax.nn)
    refusals = (TypeError, ValueError, IndexError)
    conjugated = True

    def array(self, host: np.ndarray) -> Array:
        return jax.device_put(np.array(host), jax.devices(self.device)[0])

    def gradient(self, f: Function, args: Sequence[Array]) -> Sequence[Array]:
        return jax.grad(f, tuple(range(len(args))))(*args)

    def jvp(self, f: Function, args: Sequence[Array], tangents: Sequence[Array]) -> Sequence[Array]:
        return jax.jvp(f, tuple(args), tuple(tangents))[1]

    def compile(self, f: Function) -> Function:
        return jax.jit(f)

    def update(self, how: str, x: Array, index: Any, value: Any) -> Array:
        return getattr(x.at[index], {"maximum": "max", "minimum": "min"}.get(how, how))(value)

    def loop(self, count: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
        return jax.lax.fori_loop(0, count, step, state)
