"""Keeps our derivatives when an array library's own transform, such as `mx.grad`, runs around our code.

That library sees only the operations that compute a value, and would differentiate those in its own way.
"""

import operator
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from devicerules.autodiff.forward import Dual, Forward
from devicerules.core import primitive, scope, trees
from devicerules.core.primitive import (
    NUMBERS,
    Arguments,
    Formula,
    Operation,
    Traced,
    Value,
    mixed_devices,
    spec_of,
    table,
)
from devicerules.core.tracer import Store, Tracer, is_array, read, wrap
from devicerules.rules.vocabulary import op
from devicerules.transforms import boundary
from devicerules.transforms.forward import jvp
from devicerules.transforms.reverse import vjp
from devicerules_gpu.devices import Device, device_of_type
from devicerules_gpu.devices.base import CONVOLUTIONS, NUMERICAL
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import TracerError

Function = Callable[..., Any]

_PIECEWISE_LINEAR = "max min maximum minimum clip relu leaky_relu maxindex minindex remainder fmod"
"""Their ties, kinks and steps are where libraries disagree."""
_COMPOSED = " ".join(
    [
        *NUMERICAL,
        *CONVOLUTIONS,
        "sign hypot cbrt eigvecsh eigvecsh_upper eigvals eigvecs svdvecs svdvecs_adjoint",
    ]
)
"""Like a rule with a formula for its value, these are put together from parts, and have seams."""
_SEAMLESS = "softmax log_softmax logsumexp fft"


def transforming_device(leaves: Sequence[Any]) -> LazyDevice | None:
    """The device of these arrays, if a transform of its library's own is running."""
    for leaf in leaves:
        if isinstance(device := device_of_type(type(leaf)), LazyDevice):
            return device if device.is_transforming() else None
    return None


def keeping_rule(f: Function, ruled: Callable[[Function], Function]) -> Function:
    """`f`, which such a transform will differentiate as we do `ruled(f)`."""

    def run(*args: Any, **options: Any) -> Any:
        if (device := transforming_device(trees.flatten(args)[0])) is None or (
            given := _Arrays(args)
        ).are_ours:
            return f(*args, **options)
        result = f(*given.tree(list(map(device.stop_gradient, given.values))), **options)
        made = _Arrays(trees.map_leaves(lambda leaf: _as_array(leaf, device), result))
        if made.are_ours or not made.values:
            return result

        def again(outputs: list[Value]) -> Function:
            """It does not run `f`, which might not give the same twice."""
            known = ruled(lambda *_, **__: made.tree(outputs))
            return lambda *inputs: _Arrays(known(*given.tree(inputs), **options)).leaves_given

        return made.tree(list(map(wrap, _differentiated_as(again, device, given.values, made.values))))

    return run


def without_derivative(name: str, inputs: Sequence[Value], outputs: list[Value]) -> list[Value]:
    """What was computed on the host. Such a transform raises if it needs the derivative of one."""
    if (device := transforming_device(inputs)) is None:
        return outputs

    def refuse(*_: Any) -> Any:
        raise TracerError(
            f"{name}: its floating result depends on an array that {device.name.upper()} is differentiating, "
            "whose gradient would be lost.",
            "If none is wanted, pass dr.stop_gradient(x).",
        )

    traced = [x for x in inputs if device_of_type(type(x)) is device and _is_floating(x)]
    return [
        device.with_derivatives(traced, [x], refuse, refuse)[0] if _is_floating(x) else x for x in outputs
    ]


def uncompiled(f: Function, args: Any, kwargs: Any, device: Device) -> Any:
    """What `compile(f)` gives, without a plan: its graph would keep values, but not their derivatives."""
    given = _Arrays((args, kwargs))
    tracers = [Tracer(x, Store(x)) for x in map(device.snapshot, given.values)]
    inner = given.tree(tracers)
    before = list(trees.containers(inner))
    originals = {path: container for path, container, _ in trees.containers((args, kwargs))}

    def effects_and_result() -> Any:
        result = f(*inner[0], **inner[1])
        changes = [
            (partial(trees.assign, originals[path], key), item)
            for path, container, old in before
            for key, item in trees.children(container).items()
            if key not in old or item is not old[key]
        ]
        changes += [
            (partial(operator.setitem, array, ...), x)
            for array, x in zip(given.values, tracers)
            if x._shared().version
        ]
        return trees.map_leaves(lambda x: read(x) if isinstance(x, Tracer) else x, (changes, result))

    changes, result = scope.call(effects_and_result, (), {}, device)
    for assign, value in changes:
        assign(value)
    return result


class _Arrays:
    """The arrays of a tree, set apart from the rest."""

    def __init__(self, tree: Any) -> None:
        self._leaves, self._structure = trees.flatten(tree)
        self._places = [k for k, x in enumerate(self._leaves) if is_array(x) and not scope.is_scalar(x)]
        self.leaves_given = [self._leaves[k] for k in self._places]
        self.values = [read(x) if isinstance(x, Tracer) else x for x in self.leaves_given]

    @property
    def are_ours(self) -> bool:
        """Whether a transform of ours has still to deal with them."""
        return any(isinstance(x, Traced) for x in self.values)

    def tree(self, arrays: Sequence[Any]) -> Any:
        leaves = list(self._leaves)
        for k, array in zip(self._places, arrays):
            leaves[k] = array
        return self._structure.unflatten(leaves)


def _is_floating(x: Value) -> bool:
    return type(x) not in NUMBERS and is_inexact(spec_of(x).dtype)


def _as_array(leaf: Any, device: Device) -> Any:
    """A leaf of a result, as something that can carry a derivative."""
    if scope.is_scalar(leaf):
        like = boundary.scalar_spec(leaf, device)
        return boundary.scalar(leaf, like) if is_inexact(like.dtype) else leaf
    if (other := device_of_type(type(leaf))) and other is not device:
        raise mixed_devices("custom_rule", [device, other])
    return leaf


def _differentiated_as(
    again: Callable[[list[Value]], Function], device: LazyDevice, inputs: list[Value], outputs: list[Value]
) -> list[Value]:
    """The outputs, with the derivatives that we give the function `again(outputs)` of the inputs."""

    def floating(derivatives: list[Value]) -> list[Value]:
        return [x if _is_floating(x) else None for x in derivatives]

    def dense(derivatives: Sequence[Value], arrays: list[Value]) -> list[Value]:
        return [op.full(0, spec_of(x)) if d is None else d for d, x in zip(derivatives, arrays)]

    def pull(inputs: list[Value], outputs: list[Value], cotangents: list[Value]) -> list[Value]:
        with scope.suspended():
            return dense(vjp(again(outputs), *inputs)[1](floating(cotangents)), inputs)

    def push(inputs: list[Value], outputs: list[Value], tangents: list[Value]) -> list[Value]:
        with scope.suspended():
            return dense(jvp(again(outputs), inputs, floating(tangents))[1], outputs)

    return device.with_derivatives(inputs, outputs, pull, push) if any(map(_is_floating, inputs)) else outputs


# Primitives


def _linearised(operation: Operation, device: LazyDevice, compute: Formula, arguments: Arguments) -> Value:
    """The value, less the rule's tangent along a step that is zero but has the operands' derivative.

    That takes only plain operations, which the library can still fuse and export.
    """
    level, duals = Forward(), list(arguments)
    for k, x in enumerate(arguments[: operation.arity(arguments)]):
        if _is_floating(x):
            finite = op.where(op.isfinite(x), x, 0)
            duals[k] = Dual(device.stop_gradient(x), device.stop_gradient(finite) - finite, level)
    if type(result := operation.apply(*duals)) is not Dual:
        return result
    mended = result.value - result.tangent
    return op.where(op.isfinite(mended), mended, compute(*arguments))


def _by_its_rule(operation: Operation, device: LazyDevice, compute: Formula, arguments: Arguments) -> Value:
    count = operation.arity(arguments)
    given, statics = _Arrays(tuple(arguments[:count])), arguments[count:]
    has_several = operation.parts or operation is table.custom_rule

    def again(*inputs: Any) -> list[Any]:
        result = operation.apply(*given.tree(list(map(read, inputs))), *statics)
        return list(map(wrap, result if has_several else [result]))

    value = compute(*given.tree(list(map(device.stop_gradient, given.values))), *statics)
    results = _differentiated_as(lambda _: again, device, given.values, [*value] if has_several else [value])
    return tuple(results) if has_several else results[0]


def _as_it_is(operation: Operation, device: LazyDevice, compute: Formula, arguments: Arguments) -> Value:
    return compute(*arguments)


_MENDS = {
    op.rules[name]: mend
    for names, mend in ((_COMPOSED, _by_its_rule), (_SEAMLESS, _as_it_is), (_PIECEWISE_LINEAR, _linearised))
    for name in names.split()
}
_mending = threading.local()
"""The parts of a primitive that is being mended need no mending themselves."""


def _intercepted(operation: Operation, device: Device, compute: Formula) -> Formula:
    mend = _MENDS.get(operation, _by_its_rule if operation.value else None)
    if not isinstance(device, LazyDevice) or mend is None:
        return compute

    def run(*arguments: Value) -> Value:
        if getattr(_mending, "now", False) or not device.is_transforming():
            return compute(*arguments)
        _mending.now = True
        try:
            return mend(operation, device, compute, arguments)
        finally:
            _mending.now = False

    return run


def _ruled_call(*arguments: Value) -> Value:
    """A call with a rule of its own, which no interceptor sees."""
    device = None if any(isinstance(x, Traced) for x in arguments) else transforming_device(arguments)
    if device is None or getattr(_mending, "now", False):
        return op.custom_rule(*arguments)
    _mending.now = True
    try:
        return _by_its_rule(table.custom_rule, device, op.custom_rule, arguments)
    finally:
        _mending.now = False


op.ruled_call = _ruled_call
primitive.interceptors.append(_intercepted)
primitive.forget_routes()
