"""`custom_rule`: a Python function with derivatives of its own."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from devicerules.autodiff.backward import Backward
from devicerules.autodiff.forward import Dual, Forward
from devicerules.autodiff.tape import Tape, Variable
from devicerules.core import objects, scope, sharing, trees
from devicerules.core.context import context
from devicerules.core.primitive import (
    Batched,
    Callee,
    Differentiated,
    Differentiating,
    Traced,
    Value,
    carries_gradient,
    spec_of,
)
from devicerules.core.tracer import Number, Tracer, is_array, is_written, kind_of, read, unwritable, wrap
from devicerules.rules.masks import settled
from devicerules.rules.vocabulary import op
from devicerules.transforms import boundary, foreign
from devicerules.transforms.reverse import vjp
from devicerules.transforms.transformed import transformed
from devicerules_gpu.devices import CPU, Device, device_of_type
from devicerules_gpu.dtypes import INEXACT_SCALARS, is_inexact
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, TracerError

Function = Callable[..., Any]


def custom_rule(f: Function, pullback: Function, pushforward: Function | None = None) -> Function:
    """`f`, differentiated by the given rules and not by what it does inside.

    `pullback(cotangent, result, *args)` returns a tuple with one gradient for each argument.
    `pushforward(tangents, result, *args)` returns the result's tangent; without it, forward mode
    differentiates the pullback. Arguments and results may be trees, and None stands for zero.
    Keyword arguments go to all three, and are not differentiated. `f` must not change its arguments, and
    its results are never views of them.
    All three get the device's own arrays where they can, and tracers under `compile` or at higher orders.
    A traced Python float arrives as a float on the CPU, and as a 0-d array on another device.
    """

    body = foreign.keeping_rule(f, lambda g: custom_rule(g, pullback, pushforward))

    def customised(*args: Any, **options: Any) -> Any:
        leaves = trees.flatten(args)[0]
        if context.device is None and not any(isinstance(x, Tracer) for x in leaves):
            return _set_apart(body(*args, **options), leaves)
        name = getattr(f, "__name__", "the function")
        forward = pushforward and functools.partial(pushforward, **options)
        backward = functools.partial(pullback, **options)
        rules = functools.partial(body, **options), backward, forward
        call = _Call(name, *rules, scope.device_of(leaves))
        result = call.apply(_Values.of(args))
        backward.keywords.update({key: _as_it_is_now(x) for key, x in options.items()})  # it runs much later
        return result.tree(lambda value, weak: Number(value) if weak else wrap(value))

    return transformed(customised, custom_rule, f, pullback, pushforward)


def _set_apart(result: Any, arguments: list[Any]) -> Any:
    leaves, structure = trees.flatten(result)
    apart = sharing.set_apart(leaves, arguments)
    return result if all(map(operator.is_, apart, leaves)) else structure.unflatten(apart)


def _as_it_is_now(option: Any) -> Any:
    def kept(x: Any) -> Any:
        if isinstance(x, Tracer):
            return kind_of(x)(read(x))
        return device.snapshot(x) if (device := device_of_type(type(x))) and not scope.is_scalar(x) else x

    return trees.map_leaves(kept, option) if any(map(is_array, trees.flatten(option)[0])) else option


def _shown(value: Value, weak: bool) -> Any:
    if isinstance(value, Traced):
        return Number(value) if weak else Tracer(value)
    return value.item() if weak and spec_of(value).device is CPU else unwritable(value)


@dataclass(frozen=True)
class _Values:
    """A tree with its arrays set apart, by position, as values."""

    arrays: dict[int, Value]
    leaves: list[Any]
    structure: trees.Structure
    weak: frozenset[int]
    """Which of the arrays stand for Python floats."""

    @staticmethod
    def of(tree: Any) -> "_Values":
        leaves, structure = objects.flatten(tree, boundary.is_tracer)
        arrays = {k: read(x) for k, x in enumerate(leaves) if is_array(x) and not isinstance(x, np.integer)}
        weak = frozenset(k for k, x in enumerate(leaves) if type(x) is Number)
        return _Values(arrays, [None if k in arrays else x for k, x in enumerate(leaves)], structure, weak)

    def filled(self, values: Iterable[Value]) -> "_Values":
        return _Values(dict(zip(self.arrays, values)), self.leaves, self.structure, self.weak)

    def without_arrays(self) -> "_Values":
        return self.filled([None] * len(self.arrays))

    def floating(self) -> dict[int, Value]:
        return {k: x for k, x in self.arrays.items() if is_inexact(spec_of(x).dtype)}

    def tree(self, present: Callable[[Value, bool], Any] = _shown) -> Any:
        leaves = list(self.leaves)
        for k, value in self.arrays.items():
            leaves[k] = present(value, k in self.weak)
        return self.structure.unflatten(leaves)

    def derivatives(self, known: dict[int, Value]) -> Any:
        """A tree like this one: the known derivatives, zeros for the other floating arrays, and None."""
        dense = {k: known[k] if k in known else op.full(0, spec_of(x)) for k, x in self.floating().items()}
        return self.structure.unflatten(
            [_shown(dense[k], k in self.weak) if k in dense else None for k in range(len(self.leaves))]
        )

    def checked(self, what: str, tree: Any, wanted: Any) -> dict[int, Value]:
        """The derivatives that a rule gave for the wanted arrays."""
        given = boundary.matching(what, tree, self.structure)
        return {
            k: boundary.derivative_for(what, given[k], spec_of(self.arrays[k]))
            for k in wanted
            if given[k] is not None
        }


@dataclass
class _Call:
    name: str
    f: Function
    pullback: Function
    pushforward: Function | None
    device: Device

    def apply(self, arguments: _Values) -> _Values:
        self._arguments = arguments.without_arrays()
        values = op.custom_rule(*arguments.arrays.values(), Callee(self._run_on_values, self._differentiated))
        return self._result.filled(values)

    def _run_on_values(self, *values: Value) -> list[Value]:
        result = self._run(lambda: self._value(self._arguments.filled(values)))
        self._refuse_captured(result.arrays.values(), 0)
        self._result = result.without_arrays()
        return list(result.arrays.values())

    def _differentiated(
        self, callee: Callee, level: Differentiating, operands: Sequence[Value]
    ) -> list[Value]:
        """Peel off the level, apply the rest, and put it back on. Further operands are what `f` captured."""
        self._refuse_captured(operands[len(self._arguments.arrays) :], 0)
        given = self._arguments.filled(operands).arrays
        active: dict[int, Value] = {k: x for k, x in given.items() if getattr(x, "level", None) is level}
        values = [x.value if isinstance(x, Differentiated) and x.level is level else x for x in operands]
        results = op.custom_rule(*values, callee)
        if any(type(x) is Batched and x.level.depth > level.depth for x in results):
            raise self._captured()
        arguments, result = self._arguments.filled(values), self._result.filled(results)
        if not result.arrays:
            raise ArgumentTypeError(
                f"custom_rule: {self.name} returned nothing floating, so its rule would never run.",
                "Return a float or a floating array.",
            )
        if isinstance(level, Tape):
            return list((result.arrays | self._reverse(level, active, arguments, result)).values())
        assert isinstance(level, Forward)
        return list((result.arrays | self._forward(level, active, arguments, result)).values())

    def _value(self, arguments: _Values) -> _Values:
        args = arguments.tree()
        leaves, structure = objects.flatten(args, boundary.is_tracer)
        result = self.f(*args)
        after, new_structure = objects.flatten(args, boundary.is_tracer)
        is_same = new_structure == structure and all(map(operator.is_, after, leaves))
        if not is_same or any(isinstance(x, Tracer) and is_written(x) for x in leaves):
            raise TracerError(
                f"custom_rule: {self.name} changed one of its arguments.", "Change a copy, and return it."
            )
        return _Values.of(trees.map_leaves(self._as_array, result))

    def _as_array(self, leaf: Any) -> Any:
        """A leaf of the result. A Python number or a foreign array, left as it is, gets no gradient."""
        if isinstance(leaf, (float, complex, *INEXACT_SCALARS)):
            value = boundary.scalar(leaf, boundary.scalar_spec(leaf, self.device))
            return Number(value) if type(leaf) is float else Tracer(value)
        if hasattr(leaf, "shape") and not is_array(leaf):
            raise ArgumentTypeError(
                f"custom_rule: {self.name} returned a {type(leaf).__name__}, which can carry no gradient.",
                "Convert it to an array of the arguments' kind.",
            )
        return leaf

    def _run(self, function: Callable[[], Any]) -> Any:
        return scope.call(function, (), {}, self.device)

    def _refuse_captured(self, values: Iterable[Value], depth: float) -> None:
        if any(carries_gradient(x) and x.level.depth >= depth for x in values):
            raise self._captured()

    def _captured(self) -> TracerError:
        return TracerError(
            f"custom_rule: {self.name} or its rule uses a traced array that is not among its arguments.",
            "Pass it as an argument, so that the rule can give its gradient.",
        )

    def _pull(self, cotangent: Any, arguments: _Values, result: _Values) -> Any:
        args = arguments.tree()
        gradients = self.pullback(cotangent, result.tree(), *args)
        if type(gradients) is not tuple or len(gradients) != len(args):
            raise ArgumentError(
                f"The pullback of {self.name} must return a tuple of {len(args)}, one for each argument.",
                "For one argument, write `return (gradient,)`. None stands for zero.",
            )
        return gradients

    def _reverse(
        self, tape: Tape, active: dict[int, Variable], arguments: _Values, result: _Values
    ) -> dict[int, Value]:
        floating, slots = result.floating(), {k: x.slot for k, x in active.items()}
        tape.needs_arrays = True

        def walk(backward: Backward, cotangents: dict[int, Value]) -> None:
            known = {
                k: op.broadcast(settled(cotangents[position]), x.shape)
                for position, (k, x) in enumerate(floating.items())
                if position in cotangents
            }
            gradients = self._run(
                lambda: arguments.checked(
                    f"The gradient from the pullback of {self.name}",
                    self._pull(result.derivatives(known), arguments, result),
                    slots,
                )
            )
            for k, gradient in gradients.items():
                backward.add(slots[k], gradient)

        return dict(zip(floating, tape.several(list(floating.values()), walk)))

    def _forward(
        self, level: Forward, active: dict[int, Dual], arguments: _Values, result: _Values
    ) -> dict[int, Value]:
        floating, tangents = (
            result.floating(),
            arguments.derivatives({k: x.tangent for k, x in active.items()}),
        )

        def pushed() -> Any:
            if self.pushforward is not None:
                return self.pushforward(tangents, result.tree(), *arguments.tree())

            # The pullback is linear, and the forward rule is its adjoint.
            def gradients(cotangent: Any) -> list[Any]:
                pulled = self._pull(cotangent, arguments, result)
                found = arguments.checked(f"The gradient from the pullback of {self.name}", pulled, active)
                return [wrap(found[k]) if k in found else 0.0 for k in active]

            _, adjoint = vjp(gradients, result.derivatives({}))
            return adjoint([wrap(x.tangent) for x in active.values()])[0]

        found = self._run(
            lambda: result.checked(f"The tangent from the pushforward of {self.name}", pushed(), floating)
        )
        self._refuse_captured(found.values(), level.depth)
        if any(type(x) is Batched and x.level.depth > level.depth for x in found.values()):
            raise self._captured()
        return {k: Dual(floating[k], tangent, level) for k, tangent in found.items()}
