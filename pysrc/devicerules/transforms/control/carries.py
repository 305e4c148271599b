"""What passes from one turn to the next: separate arrays, each of one shape and dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from devicerules.core import scope, trees
from devicerules.core.context import context
from devicerules.core.primitive import NUMBERS, Value, spec_of
from devicerules.core.tracer import PYTHON_TYPES, Number, Tracer, is_array, kind_of, like_of, read, wrap
from devicerules.rules.vocabulary import op
from devicerules.transforms import boundary
from devicerules.transforms.compiling.keys import same
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import kind_of_number
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, RangeError


def is_numeric(leaf: Any) -> bool:
    return type(leaf) in NUMBERS or is_array(leaf)


def is_weak(leaf: Any) -> bool:
    """A Python number takes the dtype of what it meets."""
    return type(leaf) in NUMBERS or type(leaf) is Number


def like(leaf: Any, device: Device) -> Spec:
    if type(leaf) is int and not -(1 << 63) <= leaf < 1 << 63:
        raise RangeError(f"A loop or a branch cannot carry {leaf}, which needs over 64 bits.", "Use a float.")
    return (
        like_of(leaf)
        if isinstance(leaf, Tracer) or not scope.is_scalar(leaf)
        else boundary.scalar_spec(leaf, device)
    )


def value_of(leaf: Any, device: Device) -> Value:
    if isinstance(leaf, Tracer) or not scope.is_scalar(leaf):
        return read(leaf)
    return boundary.scalar(leaf, like(leaf, device))


def standing_for(leaf: Any, value: Value) -> Tracer:
    """A tracer that is a Python number, a NumPy scalar or an array, as the leaf is."""
    return Number(value) if is_weak(leaf) else kind_of(leaf)(value)


def own(leaf: Any) -> Any:
    """The same in an array that nothing else refers to."""
    if not is_array(leaf) or (scope.is_scalar(leaf) and not isinstance(leaf, Tracer)):
        return leaf
    if isinstance(leaf, Tracer) or context.device is not None:
        return kind_of(leaf)(read(leaf))
    return spec_of(leaf).device.writable(op.copy(read(leaf)))


def converted(leaf: Any, model: Any, device: Device) -> Any:
    """A Python number as what it has met."""
    dtype = like(model, device).dtype
    if is_weak(model) and type(leaf) in NUMBERS:
        return PYTHON_TYPES[kind_of_number(dtype)](leaf)
    if type(leaf) in NUMBERS and not isinstance(model, Tracer) and scope.is_scalar(model):
        return dtype.type(leaf)
    value = op.cast(value_of(leaf, device), dtype)
    return Number(value) if is_weak(model) else wrap(value)


def absorbs(x: Any, y: Any, device: Device) -> bool:
    """Whether `y` is a Python number that can become what `x` is."""
    wanted = like(x, device)
    if not is_weak(y) or wanted.shape:
        return False
    return (
        device.nearest(np.result_type(wanted.dtype, PYTHON_TYPES[kind_of_number(like(y, device).dtype)]()))
        == wanted.dtype
    )


def agreed(
    what: str, firsts: Sequence[Any], seconds: Sequence[Any], structure: trees.Structure, device: Device
) -> tuple[list[Any], list[Any]]:
    """Both lists of leaves, with equal shapes and dtypes. `what` is an error's text, with two places."""
    firsts, seconds = list(firsts), list(seconds)
    for k, (x, y) in enumerate(zip(firsts, seconds)):
        if not (is_numeric(x) and is_numeric(y)):
            if x is y or (not is_numeric(x) and not is_numeric(y) and same(x, y)):
                continue
            raise ArgumentTypeError(
                what.format(f"a {type(x).__name__}{_place(structure, k)}", f"a different {type(y).__name__}"),
                "Only numbers and arrays may change. Hold them in tuples, lists, dicts or dataclasses.",
            )
        a, b = like(x, device), like(y, device)
        if (a.shape, a.dtype, is_weak(x)) == (b.shape, b.dtype, is_weak(y)):
            continue
        if absorbs(x, y, device):
            seconds[k] = converted(y, x, device)
        elif absorbs(y, x, device):
            firsts[k] = converted(x, y, device)
        elif a.shape != b.shape:
            raise ArgumentError(
                what.format(f"shape {a.shape}{_place(structure, k)}", f"shape {b.shape}"),
                "Give it one shape throughout, as xp.zeros(shape) does, and assign to its parts.",
            )
        else:
            raise ArgumentTypeError(
                what.format(f"dtype {a.dtype}{_place(structure, k)}", f"dtype {b.dtype}"),
                "Cast one with astype.",
            )
    return firsts, seconds


def leaves_like(what: str, structure: trees.Structure, tree: Any) -> list[Any]:
    """The leaves of a tree that must have this structure. The order of a dict's keys is free."""
    try:
        leaves = structure.flatten_up_to(tree)
        if all(trees.flatten(leaf)[1].is_leaf() for leaf in leaves):
            return leaves
    except ValueError:
        pass
    raise ArgumentTypeError(
        what.format(*[f"the structure {_sketch(x)}" for x in (structure, trees.flatten(tree)[1])]),
        "Return the same tuples, lists and dicts each time.",
    )


def _sketch(structure: trees.Structure) -> str:
    return repr(structure.unflatten(["*"] * structure.num_leaves)).replace("'*'", "*")


def _place(structure: trees.Structure, k: int) -> str:
    path = "".join(f"[{key!r}]" for key in structure.paths()[k])
    return f" at {path}" if path else ""
