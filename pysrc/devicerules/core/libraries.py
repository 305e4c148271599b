"""Whose code a module is."""

import sys
from typing import Any

_OURS = frozenset({"devicerules", "devicerules_gpu"})
_STANDARD = _OURS | sys.stdlib_module_names | {"numpy", "scipy", "cupy", "cupyx", "optree", "llvmlite"}


def is_ours(module: Any) -> bool:
    return str(module).partition(".")[0] in _OURS


def is_standard(module: Any) -> bool:
    """Whether it is ours, Python's or an array library's. No user changes the variables of those."""
    return str(module).partition(".")[0] in _STANDARD or str(module).startswith("mlx.core")
