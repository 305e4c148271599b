"""Whose code a module is."""

import os
import sys
from typing import Any

_OURS = frozenset({"devicerules", "devicerules_gpu"})
_PYTHON = os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, sys.platlibdir)
_LIBRARIES = _OURS | {"numpy", "scipy", "cupy", "cupyx", "optree", "llvmlite"}


def is_ours(module: Any) -> bool:
    return str(module).partition(".")[0] in _OURS


def is_standard(module: Any) -> bool:
    """Whether it is ours, Python's or an array library's. No user changes the variables of those."""
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:  # unless a user's own has taken the name
        return (getattr(sys.modules.get(package), "__file__", None) or _PYTHON[0]).startswith(_PYTHON)
    return package in _LIBRARIES or str(module).startswith(("mlx.core", "namedtuple_"))


def is_installed(module: Any) -> bool:
    """Whether it came from a package manager, and so is none of the user's own."""
    return "-packages" + os.sep in (getattr(sys.modules.get(str(module)), "__file__", None) or "")


def is_users(module: Any) -> bool:
    return not (is_standard(module) or is_installed(module))
