"""Reads and checks what the functions of `dr.random` are given."""

from typing import Any

import numpy as np

from devicerules.core.primitive import NUMBERS, Value, mixed_devices, spec_of
from devicerules.core.tracer import Tracer, is_array, like_of, read
from devicerules.numpy._operands import dtype_for, home, operands, shape_of, upload
from devicerules.rules.threefry import WORD
from devicerules_gpu import shapes
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.dtypes import kind_of_number
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError
from devicerules_gpu.shapes import DType, Shape

_KINDS = {"f": "real and floating", "fc": "floating or complex", "iu": "an integer type", "biuf": "real"}


def keyed(name: str, key: Any, *arguments: Any) -> tuple[Value, list[Value], Device]:
    """The key and the other arguments, on one device. Numbers stay numbers.

    A key on the host joins the other arrays or the running transform, as data given to `xp.array` does.
    """
    if not is_array(key) or (like := like_of(key)).dtype != WORD or like.shape[-1:] != (2,):
        found = f"an array ({like_of(key)})" if is_array(key) else f"a {type(key).__name__}"
        raise ArgumentTypeError(
            f"{name}: a key is an array of two uint32, but this is {found}.",
            "Make one with dr.random.key(seed), and pass it first.",
        )
    if like.shape != (2,):
        raise ArgumentError(
            f"{name}: takes one key, but this array of shape {like.shape} holds several.",
            "Pick one, as in keys[0], or map over them with dr.vmap.",
        )
    device = like.device
    if device is CPU and (target := home(arguments)) is not CPU:
        on_host = read(key) if isinstance(key, Tracer) else key
        if not isinstance(on_host, np.ndarray):
            raise mixed_devices(name, [CPU, target])
        return upload(on_host, target), operands(name, arguments, target).values, target
    return read(key), operands(name, arguments, device).values, device


def shape_for(name: str, shape: Any, **operand_shapes: Shape) -> Shape:
    """The result's shape, to which the operands must broadcast."""
    lengths = shape_of(shape)
    if any(n < 0 for n in lengths):
        raise ArgumentError(f"{name}: the shape {lengths} has a negative length.")
    for argument, given in operand_shapes.items():
        if not shapes.fits(given, lengths):
            raise ArgumentError(
                f"{name}: {argument} has shape {given}, which does not broadcast to shape={lengths}.",
                "shape is that of the whole result.",
            )
    return lengths


def dtype_of_kind(name: str, dtype: Any, default: type, kinds: str, device: Device) -> DType:
    resolved = dtype_for(default if dtype is None else dtype, device)
    _require(name, "dtype", resolved, kinds)
    return resolved


def require_kind(name: str, argument: str, x: Value, kinds: str) -> None:
    _require(name, argument, np.dtype(type(x)) if type(x) in NUMBERS else spec_of(x).dtype, kinds)


def _require(name: str, argument: str, dtype: DType, kinds: str) -> None:
    if kind_of_number(dtype) not in kinds:
        raise ArgumentTypeError(f"{name}: {argument} must be {_KINDS[kinds]}, not {dtype}.")
