"""The devices, found by name or by the type of their arrays."""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.devices.cpu import CPU
from devicerules_gpu.errors import ArgumentError, MissingPackageError
from devicerules_gpu.extras import install_command

__all__ = ["CPU", "Device", "device_of_type", "named"]

_ARRAY_TYPES = {
    "strict-metal": ("devicerules_gpu.devices.strict_metal", "MetalArray"),
    "strict": ("devicerules_gpu.devices.strict", "StrictArray"),
    "cuda": ("cupy", "ndarray"),
    "mlx": ("mlx.core", "array"),
}


def named(name: str) -> Device:
    if name == "cpu":
        return CPU
    if name not in _ARRAY_TYPES:
        raise ArgumentError(
            f"There is no device named {name!r}.", 'Use "cpu", "cuda", "mlx", "strict" or "strict-metal".'
        )
    try:
        return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").DEVICE
    except ImportError as error:
        raise MissingPackageError(
            f"The {name!r} device needs {_ARRAY_TYPES[name][0]}, which did not import: {error}.",
            install_command(name),
        ) from error


def _device_of_type(kind: type[Any]) -> Device | None:
    """The device whose arrays have this type. It imports no array library that the user has not."""
    if issubclass(kind, (np.ndarray, np.generic)):
        return CPU
    for name, (module, array_type) in _ARRAY_TYPES.items():
        if issubclass(kind, getattr(sys.modules.get(module), array_type, ())):
            return named(name)
    return None


device_of_type: Callable[[Any], Device | None] = cache(_device_of_type)
