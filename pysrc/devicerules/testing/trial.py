"""One function at one point under one AD system: the quantities that the checks compare."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from devicerules.testing.adapter import Adapter, Array, Function, Namespace
from devicerules.testing.comparison import Arrays, epsilon, flat, largest, split_like, widened
from devicerules.testing.differences import Differences, Estimate
from devicerules_gpu.dtypes import is_floating, is_inexact


@dataclass
class Trial:
    adapter: Adapter
    f: Function
    """From all the arguments, as the system's arrays, to a list of floating arrays."""
    args: Arrays
    names: Sequence[str] = ()
    reference: Callable[..., Arrays] | None = None
    """The same function on NumPy arrays. Given this, differences are taken on it, in double precision."""
    varied: Sequence[int] = ()
    """The positions of the arguments that are differentiated; by default, all the floating ones."""
    expected: np.ndarray | None = None
    """The first gradient, if it is known."""
    expected_hessian: np.ndarray | None = None
    conventions: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Other first gradients that can be defended, each under its reason."""

    def __post_init__(self) -> None:
        self.xp: Any = Namespace(self.adapter)
        self.args = self.download(self.upload(self.args))  # in the dtypes that the device has
        self.names = self.names or [f"argument {k}" for k in range(len(self.args))]
        self.varied = self.varied or [k for k, x in enumerate(self.args) if is_inexact(x.dtype)]

    def narrowed(self) -> "Trial":
        """The same trial in single precision."""
        singles = {"d": np.float32, "D": np.complex64}
        return replace(self, args=[x.astype(singles.get(x.dtype.char, x.dtype)) for x in self.args])

    def upload(self, arrays: Arrays) -> list[Array]:
        return [self.adapter.array(np.asarray(x)) for x in arrays]

    def download(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        return [self.adapter.numpy(x) for x in arrays]

    def chosen(self, items: Sequence[Any]) -> list[Any]:
        return [items[k] for k in self.varied]

    def of_varied(self, function: Function, arrays: Sequence[Array]) -> Function:
        """`function` of the varied arguments alone, with the others fixed as in `arrays`."""

        def partial(*varied: Array) -> Any:
            given = dict(zip(self.varied, varied))
            return function(*[given.get(k, x) for k, x in enumerate(arrays)])

        return partial

    # The function, and the scalar that is differentiated

    def evaluate(self, args: Arrays) -> list[np.ndarray]:
        return self.download(self.adapter.call(self.f, self.upload(args)))

    @cached_property
    def outputs(self) -> list[np.ndarray]:
        return self.evaluate(self.args)

    @cached_property
    def eps(self) -> float:
        return epsilon([*self.chosen(self.args), *self.outputs])

    @cached_property
    def noise(self) -> float:
        """What rounding can leave of a derivative that should be zero."""
        size = largest(flat(self.chosen(self.args)))
        terms = largest(flat(self.outputs)) / max(1, size)
        if self.expected is None and np.all(np.abs(self.output_slope.value) <= self.output_slope.doubt):
            # A constant function shows nothing of the terms that cancel in it. Take them to be near 1.
            terms = max(terms, 1 / float(np.clip(size or 1, self.eps ** (1 / 3), 1)))
        return 16 * self.eps * terms

    @cached_property
    def weights(self) -> list[np.ndarray]:
        """The cotangent. A real scalar gets 1, so that a report shows the function's own gradient."""
        first = self.outputs[0]
        is_loss = len(self.outputs) == 1 and first.ndim == 0 and is_floating(first.dtype)
        return [np.ones_like(first)] if is_loss else _scattered(self.outputs, seed=1)

    @cached_property
    def direction(self) -> list[np.ndarray]:
        return _scattered(self.chosen(self.args), seed=2)

    def projection(self, function: Function, weights: Arrays) -> Function:
        """The real inner product of the weights with the arrays that `function` returns."""
        factors = self.upload([np.conj(w) for w in weights])

        def projected(*arrays: Array) -> Array:
            terms = [self.xp.sum(y * factor) for y, factor in zip(function(*arrays), factors)]
            terms = [self.xp.real(t) if np.iscomplexobj(w) else t for t, w in zip(terms, weights)]
            return sum(terms[1:], terms[0])

        return projected

    @cached_property
    def loss(self) -> Function:
        return self.projection(self.f, self.weights)

    # Derivatives by the system

    def differentiated(self, loss: Function, nested: bool = False) -> Function:
        """From all the arguments to the gradients, as dL/dRe + i dL/dIm."""
        gradient = self.adapter.nested_gradient if nested else self.adapter.gradient
        flipped = [self.adapter.conjugated and np.iscomplexobj(x) for x in self.chosen(self.args)]

        def gradients(*arrays: Array) -> list[Array]:
            found = gradient(self.of_varied(loss, arrays), self.chosen(arrays))
            return [self.xp.conj(g) if flip else g for g, flip in zip(found, flipped, strict=True)]

        return gradients

    def gradients_at(self, args: Arrays) -> list[np.ndarray]:
        return self.download(self.differentiated(self.loss)(*self.upload(args)))

    @cached_property
    def run(self) -> tuple[list[Array], list[Array]]:
        """The arguments on the device, and their gradients as the system returned them."""
        arrays = self.upload(self.args)
        return arrays, self.differentiated(self.loss)(*arrays)

    @cached_property
    def gradients(self) -> list[np.ndarray]:
        return self.download(self.run[1])

    def tangents(self, function: Function) -> list[np.ndarray]:
        arrays = self.upload(self.args)
        partial = self.of_varied(function, arrays)
        return self.download(self.adapter.jvp(partial, self.chosen(arrays), self.upload(self.direction)))

    # Derivatives by finite differences

    def _differences(
        self, f: Callable[[Arrays], Arrays], args: Arrays, centre: Arrays, eps: float
    ) -> Differences:
        varied = self.chosen(args)

        def at(point: np.ndarray) -> np.ndarray:
            moved = dict(zip(self.varied, split_like(point, varied)))
            return flat(f([np.array(moved.get(k, x), x.dtype) for k, x in enumerate(args)]))

        return Differences(at, flat(varied), flat(centre), eps)

    @cached_property
    def differences(self) -> Differences:
        """From the varied arguments to the outputs, both flattened."""
        if (reference := self.reference) is None:
            return self._differences(self.evaluate, self.args, self.outputs, self.eps)
        args = [widened(x) for x in self.args]
        return self._differences(
            lambda xs: reference(*xs), args, reference(*map(np.copy, args)), epsilon(args)
        )

    @cached_property
    def output_slope(self) -> Estimate:
        """The derivative of all the outputs in the usual direction, flattened."""
        return self.differences.along(flat(self.direction))

    def gradient_slope(self) -> Estimate:
        """The same of the system's gradients."""
        differences = self._differences(self.gradients_at, self.args, self.gradients, self.eps)
        value, doubt = differences.along(flat(self.direction))
        # An element of a gradient is often what is left after larger terms cancel.
        cancelled = 4 * self.eps * largest(differences.centre) + self.noise
        return Estimate(value, doubt + cancelled / self.eps ** (1 / 3))


def _scattered(likes: Arrays, seed: int) -> list[np.ndarray]:
    """Arrays like these, of seeded numbers of both signs, none of them near zero."""
    rng = np.random.default_rng(seed)

    def draw(shape: tuple[int, ...]) -> Any:
        return rng.uniform(0.4, 1, shape) * rng.choice([-1, 1], shape)

    return [
        np.asarray(draw(x.shape) + 1j * draw(x.shape) if np.iscomplexobj(x) else draw(x.shape), x.dtype)
        for x in likes
    ]
