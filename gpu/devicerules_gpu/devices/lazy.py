"""What a device needs beyond its primitives, if its arrays are a graph until they are evaluated."""

from collections.abc import Callable, Sequence

from devicerules_gpu.devices.base import Device, Spec
from devicerules_gpu.shapes import Array, DType

Derivative = Callable[[list[Array], list[Array], list[Array]], list[Array]]
"""From a function's inputs, its outputs and the derivatives on one side to those on the other."""


class LazyDevice(Device):
    """A device whose arrays are a graph until they are evaluated, and whose library transforms that graph."""

    def compiled(self, function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
        raise NotImplementedError

    def fits(self, compiled: Callable[..., list[Array]], likes: Sequence[Spec]) -> bool:
        """Whether a GPU can bind the arrays of each kernel of a compiled function. Nothing is evaluated."""
        raise NotImplementedError

    def misspells(self, number: complex, dtype: DType) -> bool:
        """Whether the library's compiler gets this constant wrong, unless it comes from `full`."""
        raise NotImplementedError

    def is_transforming(self) -> bool:
        """Whether the user is running a transform of the library's own on this thread."""
        raise NotImplementedError

    def is_recording(self) -> bool:
        """Whether that transform is one that we run on the user's own code, and so can call the host."""
        raise NotImplementedError

    def recorded_call(
        self, function: Callable[..., Sequence[Array]], arrays: Sequence[Array], likes: Sequence[Spec]
    ) -> list[Array]:
        """The results of a function that will run on the host, once these arrays have their data."""
        raise NotImplementedError

    def with_derivatives(
        self, inputs: list[Array], outputs: list[Array], pull: Derivative, push: Derivative
    ) -> list[Array]:
        """The outputs, which the library's own transforms now also take to depend so on the inputs."""
        raise NotImplementedError

    def settle(self, arrays: Sequence[Array]) -> None:
        """Evaluate arrays that will be kept for long, so that what they were computed from is freed."""
        raise NotImplementedError
