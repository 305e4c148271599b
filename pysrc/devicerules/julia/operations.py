"""The function that a user calls for an included rule: NumPy's conventions in, a primitive's out."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules.core.primitive import Operation, Traced, Value, is_batched, spec_of
from devicerules.core.tracer import wrap
from devicerules.numpy import _keys
from devicerules.numpy._operands import (
    BOOL,
    as_array,
    axes_of,
    axis_of,
    dtype_for,
    operands,
    promoted,
    shape_of,
)
from devicerules.rules.vocabulary import aligned, op
from devicerules_gpu import shapes
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, BadIndexError
from devicerules_gpu.indexing import Index


def operation(name: str, rule: Operation) -> Callable[..., Any]:
    parameters = rule.operands + rule.statics
    signature = inspect.Signature(
        [inspect.Parameter(parameter, inspect.Parameter.POSITIONAL_OR_KEYWORD) for parameter in parameters]
    )

    def apply(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(parameters):
            try:
                args = signature.bind(*args, **kwargs).args
            except TypeError as error:
                raise ArgumentTypeError(f"{name}{signature}: {error}.") from None
        values = _operands(name, rule, args[: len(rule.operands)])
        like = spec_of(values[0])
        statics = [_static(name, *pair, like) for pair in zip(rule.statics, args[len(values) :])]
        for k in [k for x in statics if type(x) is Index for k in x.arrays if is_batched(k)]:
            values[0] = op.where(op.all(k == k, None), values[0], 0)  # a level looks only at the operands
        result = rule(*values, *statics)
        # Outside a transform, a formula such as `Ω = x` must not hand the argument back.
        shared = not isinstance(result, Traced) and any(like.device.overlap(result, x) for x in values)
        return wrap(op.copy(result) if shared else result)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"{rule.name}, on any device."
    apply.__signature__ = signature  # type: ignore[attr-defined]
    return apply


def _operands(name: str, rule: Operation, arguments: tuple[Any, ...]) -> list[Value]:
    """Arrays of one rank and one floating dtype. A boolean with no derivative stays a condition."""
    given = operands(name, arguments)
    dtype = given.device.nearest(np.result_type(promoted(given), 1.0))
    values = [
        as_array(value, given.device, BOOL if kind is BOOL and pullback is None else dtype)
        for value, kind, pullback in zip(given.values, given.kinds, rule.pullbacks)
    ]
    if rule.has_partials:
        shapes.broadcast(name, [x.shape for x in values])
    rank = max(len(x.shape) for x in values)
    return [aligned(x, rank) for x in values]


def _static(name: str, static: str, given: Any, like: Spec) -> Any:
    """A static's name says what it is. Axes and indices refer to the first operand."""
    rank = len(like.shape)
    match static:
        case "axes":
            return None if given is None else tuple(sorted(axes_of(name, given, rank)))
        case "axis":
            return axis_of(name, given, rank)
        case "order":
            if len(order := axes_of(name, given, rank)) != rank:
                raise ArgumentError(
                    f"{name}: order={given} does not name all the axes of shape {like.shape}."
                )
            return order
        case "shape":
            return shape_of(given)
        case "dtype":
            return dtype_for(given, like.device)
        case "index":
            selection = _keys.selection(like, given)
            if selection.order is not None:
                raise BadIndexError(
                    f"{name}: a rule's index must have its arrays on the leading axes.", "Transpose first."
                )
            return selection.at
    return tuple(given) if isinstance(given, list) else given
