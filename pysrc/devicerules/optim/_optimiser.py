"""What all optimisers share: trees, state, precision, and one pass over each parameter."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from devicerules.compiler.eager import at_once
from devicerules.core import objects, scope
from devicerules.core.primitive import NUMBERS, Value, mixed_devices, spec_of
from devicerules.core.tracer import is_array, like_of, read, wrap, wrap_array
from devicerules.numpy._operands import as_array, operands
from devicerules.optim._options import checked
from devicerules.rules.vocabulary import op
from devicerules.transforms import boundary
from devicerules.transforms.leafwise import as_parameters, has_gradient, paired
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.dtypes import is_half, wide
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.shapes import DType

Values = dict[str, Value]

Rule = Callable[[Value, Value, Values, Values], Value]
"""From a real parameter, its gradient, its slots and this step's factors to its change. It replaces slots."""

_COUNT = np.dtype(np.int32)


class Method(NamedTuple):
    name: str
    rule: Rule
    slots: tuple[str, ...]
    """The arrays that it keeps for each parameter. They start at zero."""
    factors: Callable[..., Values]
    """The scalars of one step, from the number of steps before it and the options."""


class Optimiser:
    """It holds only options. Its state is a dict of arrays, which the caller passes from step to step."""

    def __init__(self, method: Method, lr: Any, **options: Any) -> None:
        self._method = method
        self._options = {"lr": lr if callable(lr) else checked(method.name, "lr", lr), **options}

    def __repr__(self) -> str:
        return f"{self._method.name}({', '.join(f'{name}={x!r}' for name, x in self._options.items())})"

    def init(self, params: Any) -> dict[str, Any]:
        """The state before the first step: a dict from names to arrays, on the parameters' device."""
        return {
            name: wrap_array(op.full(0, like)) for name, like in _Layout(self._method, params).state.items()
        }

    def step(self, params: Any, grads: Any, state: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The next parameters and the next state. A parameter whose gradient is None stays as it is."""
        return self._advance(params, grads, state, is_applied=True)

    def update(self, grads: Any, state: Mapping[str, Any], params: Any) -> tuple[Any, dict[str, Any]]:
        """What `step` would add to the parameters, and the next state, as in Optax."""
        return self._advance(params, grads, state, is_applied=False)

    def _advance(self, params: Any, grads: Any, state: Any, is_applied: bool) -> tuple[Any, dict[str, Any]]:
        method = self._method
        layout = _Layout(method, params)
        layout.require_state(state)
        gradients = paired(method.name, layout.structure, grads)
        count = read(state["step"])
        factors = self._factors(count, layout.device)
        in_dtype = cache(lambda dtype: [as_array(x, layout.device, dtype) for x in factors.values()])
        following = {name: state[name] for name in layout.state} | {"step": wrap_array(count + 1)}
        results = list(layout.leaves) if is_applied else [None] * len(layout.leaves)
        for k, (like, slots, label) in layout.trained.items():
            leaf = layout.leaves[k]
            if gradients[k] is None:
                results[k] = leaf if is_applied else boundary.like_input(op.full(0, like), leaf)
                continue
            result, *kept = at_once(
                _moved, layout.device, (method.rule, is_applied, tuple(slots), tuple(factors)),
                boundary.scalar(leaf, like) if scope.is_scalar(leaf) else read(leaf),
                _gradient(f"{method.name}: the gradient of {label}", gradients[k], like),
                *[read(state[name]) for name in slots.values()], *in_dtype(_real(wide(like.dtype))),
            )  # fmt: skip
            results[k] = boundary.like_input(result, leaf)
            following |= zip(slots.values(), map(wrap_array, kept))
        return layout.structure.unflatten(results), following

    def _factors(self, count: Value, device: Device) -> Values:
        name, options = self._method.name, dict(self._options)
        if callable(schedule := options["lr"]):
            options["lr"] = checked(name, "the schedule's result", schedule(wrap(op.copy(count))))
        widest = device.nearest(np.dtype(float))
        given = operands(name, list(options.values()), device).values
        values = [x if type(x) in NUMBERS else op.cast(x, widest) for x in given]
        return self._method.factors(op.cast(count, widest), **dict(zip(options, values)))


class _Trained(NamedTuple):
    like: Spec
    slots: dict[str, str]
    """Each one's name in the state."""
    label: str


class _Layout:
    """A tree of parameters, and the state that a method needs for it."""

    def __init__(self, method: Method, params: Any) -> None:
        self.name = method.name
        self.leaves, self.structure = objects.flatten(as_parameters(params), is_array)
        self.device = scope.device_of(filter(has_gradient, self.leaves))
        self.trained: dict[int, _Trained] = {}
        self.state = {"step": spec((), _COUNT, self.device)}
        for k, (path, leaf) in enumerate(zip(self.structure.paths(), self.leaves)):
            if has_gradient(leaf):
                self.trained[k] = self._add(path, leaf, method.slots)
        if not self.trained:
            raise ArgumentError(
                f"{self.name}: the parameters hold no floating array.",
                "Pass the tree that you differentiate.",
            )

    def _add(self, path: tuple[Hashable, ...], leaf: Any, slots: tuple[str, ...]) -> _Trained:
        like = boundary.scalar_spec(leaf, self.device) if scope.is_scalar(leaf) else like_of(leaf)
        if like.device is not self.device:
            raise mixed_devices(self.name, [self.device, like.device])
        label = ".".join(map(str, path))
        slots += ("remainder",) * is_half(like.dtype)
        names = {slot: f"{slot}.{label}" if path else slot for slot in slots}
        if not self.state.keys().isdisjoint(names.values()):
            raise ArgumentError(f"{self.name}: two parameters are both named {label!r}.", "Rename one.")
        self.state |= dict.fromkeys(names.values(), like.with_dtype(wide(like.dtype)))
        return _Trained(like, names, repr(label) if path else "the parameter")

    def require_state(self, state: Any) -> None:
        fix = "Pass what init(params) or the last step returned. The order is step(params, grads, state)."
        names = state.keys() if isinstance(state, Mapping) else set()
        for name in [*self.state, *names]:
            if name not in names or name not in self.state:
                fault = "has the unknown entry" if name in names else "lacks the entry"
                raise ArgumentError(f"{self.name}: the state {fault} {name!r}.", fix)
        for name, wanted in self.state.items():
            like = like_of(state[name]) if is_array(state[name]) else None
            if like is not None and like.device is not self.device:
                raise mixed_devices(self.name, [self.device, like.device])
            if like is None or (like.shape, like.dtype) != (wanted.shape, wanted.dtype):
                found = like or f"a {type(state[name]).__name__}"
                raise ArgumentError(f"{self.name}: the state's {name!r} is {found}, not {wanted}.", fix)


def _gradient(what: str, given: Any, like: Spec) -> Value:
    """One in float32 keeps its digits beside a parameter in half precision."""
    is_narrow = is_array(given) and like_of(given).dtype == like.dtype
    return boundary.derivative_for(what, given, like if is_narrow else like.with_dtype(wide(like.dtype)))


def _real(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def _moved(form: tuple[Any, ...], parameter: Value, gradient: Value, *rest: Value) -> tuple[Value, ...]:
    """The next parameter or its change, and then its slots. `rest` is the slots and the factors."""
    rule, is_applied, slot_names, factor_names = form
    dtype, count = spec_of(parameter).dtype, len(slot_names)
    if dtype.kind == "c":  # a pair of real parameters
        arrays = (parameter, gradient, *rest[:count])
        real, imaginary = (_moved(form, *map(part, arrays), *rest[count:]) for part in (op.real, op.imag))
        return tuple([op.cast(x, dtype) + op.cast(y, dtype) * 1j for x, y in zip(real, imaginary)])
    slots, factors = dict(zip(slot_names, rest)), dict(zip(factor_names, rest[count:]))
    exact = op.cast(parameter, wide(dtype))
    change = rule(exact, op.cast(gradient, wide(dtype)), slots, factors)
    if is_half(dtype):  # a change below its last digit is not lost, but carried to the next step
        owed = change + slots["remainder"]
        change = op.cast(owed, dtype)
        slots["remainder"] = owed - (op.cast(parameter + change, wide(dtype)) - exact)
    return (parameter + change if is_applied else change, *slots.values())
