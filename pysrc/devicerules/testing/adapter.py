"""What the suite needs from an AD system, and how it finds one by name."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib import metadata
from typing import Any

import numpy as np

from devicerules.testing.findings import Verdict
from devicerules_gpu.errors import ArgumentError, MissingPackageError
from devicerules_gpu.extras import install_command

Array = Any
Function = Callable[..., Any]

_INSTALL = {name: f"Run pip install {name}" for name in ("torch", "jax", "autograd")}
_INSTALL["mlx"] = install_command("mlx")


class Adapter:
    """An AD system on one device. A subclass sets `modules` and defines `gradient`; the rest is optional.

    Whatever raises `NotImplementedError` counts as unsupported, and never as a fault.
    """

    version = ""
    devices: Sequence[str] = ("cpu",)
    modules: Sequence[Any] = ()
    """Searched in order for functions with NumPy's and SciPy's names."""
    spellings: Mapping[str, Function] = {}
    """The functions whose name or arguments differ from NumPy's. These come first."""
    refusals: tuple[type[Exception], ...] = ()
    """The errors with which the system declines an operation."""
    conjugated = False
    """Whether a complex gradient is dL/dRe - i dL/dIm, as in JAX."""

    def __init__(self, device: str = "cpu") -> None:
        if device not in self.devices:
            raise ArgumentError(
                f"{type(self).__name__} has no device named {device!r}.", f"Use {', '.join(self.devices)}."
            )
        self.device = device

    def array(self, host: np.ndarray) -> Array:
        """A copy on the device, in the nearest dtype that the device has."""
        return np.array(host)

    def numpy(self, x: Array) -> np.ndarray:
        """A copy on the host."""
        return np.array(x)

    def place(self, x: Array) -> str:
        """The name of the array's device."""
        return str(getattr(x, "device", self.device))

    def call(self, f: Function, args: Sequence[Array]) -> Any:
        """`f(*args)`, with no derivative."""
        return f(*args)

    def gradient(self, f: Function, args: Sequence[Array]) -> Sequence[Array]:
        """One gradient of the real scalar `f(*args)` for each argument. All of them are floating."""
        raise NotImplementedError("The adapter has no reverse mode.")

    def nested_gradient(self, f: Function, args: Sequence[Array]) -> Sequence[Array]:
        """The same, in the form that can be differentiated again."""
        return self.gradient(f, args)

    def jvp(self, f: Function, args: Sequence[Array], tangents: Sequence[Array]) -> Sequence[Array]:
        """The tangents of the list of arrays that `f` returns."""
        raise NotImplementedError("The adapter has no forward mode.")

    def compile(self, f: Function) -> Function | None:
        """`f` compiled, or None if there is no compiler."""
        return None

    def update(self, how: str, x: Array, index: Any, value: Any) -> Array:
        """`x` after a write at `index`, in place if the system can.

        `how` is "set", or the ufunc whose `at` method would do it: "add", "multiply", "maximum", "minimum".
        """
        if how == "set":
            x[index] = value
        else:
            getattr(self.modules[0], how).at(x, index, value)
        return x

    def loop(self, count: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
        """The state after `state = step(i, state)` for each `i` below `count`."""
        for i in range(count):
            state = step(i, state)
        return state

    def counting(self) -> AbstractContextManager[Any] | None:
        """A context that counts the device's work as the strict device does, if any can."""
        return None

    def verdict_on(self, error: Exception) -> Verdict:
        declined = isinstance(error, (NotImplementedError, np.linalg.LinAlgError, *self.refusals))
        return Verdict.UNSUPPORTED if declined else Verdict.CRASHED


class Namespace:
    """The `xp` of a case: NumPy's names, with `update` and `loop` for what each system spells its own way."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self.update, self.loop = adapter.update, adapter.loop

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        return self._adapter.array(np.zeros(1, dtype)).dtype

    def __getattr__(self, name: str) -> Any:
        if name in self._adapter.spellings:
            return self._adapter.spellings[name]
        for module in self._adapter.modules:
            if hasattr(module, name):
                return getattr(module, name)
        raise NotImplementedError(f"There is no function named {name}.")


def load(name: str, device: str = "cpu") -> Adapter:
    """The adapter that an entry point registers under `name`, or the one at "module:Class"."""
    known = {entry.name: entry.value for entry in metadata.entry_points(group="devicerules.adapters")}
    if name not in known and ":" not in name:
        raise ArgumentError(
            f"There is no adapter named {name!r}.", f"Use {', '.join(sorted(known))}, or module:Class."
        )
    try:
        kind = pkgutil.resolve_name(known.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        fix = _INSTALL.get(name, "Install its package, or set PYTHONPATH.")
        raise MissingPackageError(f"The adapter {name!r} did not load: {error}.", fix) from error
    return kind(device)
