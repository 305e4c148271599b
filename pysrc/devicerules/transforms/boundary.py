"""Values as they enter and leave a derivative: scalars, results, tangents and cotangents."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from devicerules.core import scope, trees
from devicerules.core.context import context
from devicerules.core.primitive import Traced, Value, carries_gradient, mixed_devices
from devicerules.core.tracer import Tracer, is_array, kind_of, like_of, read, wrap, wrap_array
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, TracerError
from devicerules_gpu.sizes.size import Size


class Result:
    """An array among the results of a function, read while its transform was still running."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value


def is_tracer(x: Any) -> bool:
    return isinstance(x, Tracer)


def scalar_spec(number: Any, device: Device) -> Spec:
    return spec((), device.nearest(np.result_type(int if type(number) is Size else number)), device)


def scalar(number: Any, like: Spec) -> Value:
    return op.full(number.item() if isinstance(number, np.generic) else number, like)


def handed_out(value: Value) -> Any:
    """A value as the caller gets it. They may write to it, while a tape or another result refers to it."""
    if isinstance(value, Traced):
        carries_gradient(value)
        return Tracer(value)
    return wrap(value if isinstance(value, np.generic) else op.copy(value))


def like_input(derivative: Value, leaf: Any) -> Any:
    """A derivative of its own, with the type of the argument that it belongs to."""
    if context.device is None and scope.is_scalar(leaf) and isinstance(derivative, (np.ndarray, np.generic)):
        return type(leaf)(derivative)
    return kind_of(leaf)(derivative) if context.device is not None else wrap_array(derivative)


def matching(what: str, tree: Any, structure: trees.Structure) -> list[Any]:
    """The parts of `tree` that stand where `structure` has leaves."""
    try:
        return structure.flatten_up_to(tree)
    except ValueError:
        raise ArgumentError(f"{what} must be a tree of this structure: {structure}.") from None


def derivative_for(what: str, given: Any, like: Spec) -> Value:
    """A tangent or a cotangent that the user supplies, checked against the array that it is for."""
    if like.dtype.kind != "c" and (
        like_of(given).dtype.kind == "c" if is_array(given) else type(given) is complex
    ):
        raise ArgumentTypeError(f"{what} is complex, but belongs to a real array.", "Take xp.real of it.")
    if scope.is_scalar(given) and not like.shape:
        return scalar(given, like)
    if not is_array(given) or like_of(given).shape != like.shape:
        found = f"has shape {like_of(given).shape}" if is_array(given) else f"is a {type(given).__name__}"
        raise ArgumentError(
            f"{what} {found}, but must be an array of shape {like.shape}.",
            "Sum over the axes that were broadcast; None stands for zero.",
        )
    if like_of(given).device is not like.device:
        raise mixed_devices(what, [like.device, like_of(given).device])
    return op.cast(read(given), like.dtype)


def shared_write(target: str) -> TracerError:
    return TracerError(
        f"vmap: the function writes to {target}, which the examples share.",
        "Write to its copy(), and return that.",
    )


def nothing_floating(leaves: Sequence[Any]) -> ArgumentTypeError:
    found = dict.fromkeys(str(like_of(x).dtype) if is_array(x) else type(x).__name__ for x in leaves)
    return ArgumentTypeError(
        f"There is nothing floating to differentiate: the arguments hold {', '.join(found) or 'no arrays'}.",
        "Cast to a float first: write 3.0 for 3, or x.astype(xp.float32). "
        "Arrays may be nested in tuples, lists, dicts and objects.",
    )
