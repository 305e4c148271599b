"""Whose function it is, and so whether it is rewritten."""

import importlib.machinery
import io
import logging
import random
import sys
from functools import cache
from typing import Any

import numpy as np

from devicerules.core.libraries import is_installed, is_standard

_STATEFUL = (np.random.Generator, np.random.RandomState, random.Random, io.IOBase, logging.Logger)
_ACTING = frozenset("random numpy.random logging time warnings _warnings os posix io _io tqdm".split())


def module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, (type, type(sys))):
        return type(owner).__module__
    return str(getattr(function, "__module__", None) or type(function).__module__)


def is_pythons(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names and is_standard(module)


@cache
def is_rewritten(module: str) -> bool:
    """All are but ours, Python's, and installed packages with compiled parts, which need real arrays."""
    if is_standard(module):
        return False
    package, suffixes = module.partition(".")[0], tuple(importlib.machinery.EXTENSION_SUFFIXES)
    parts = [x for name, x in list(sys.modules.items()) if name.partition(".")[0] == package]
    files = [str(vars(x).get("__file__")) for x in parts if x is not None]
    return not is_installed(module) or not (
        package in ("jax", "tqdm") or any(x.endswith(suffixes) for x in files)
    )


def deed_of(function: Any) -> str | None:
    """What it does that must happen in each turn, or only on the side that is taken."""
    name, module = getattr(function, "__name__", ""), module_of(function)
    acts = (
        any(function is x for x in (print, input, next, open, breakpoint))
        or isinstance(getattr(function, "__self__", None), _STATEFUL)
        or not _ACTING.isdisjoint([module, module.partition(".")[0]])
        or name in ("rvs", "send", "__next__")
        or (module.startswith("numpy") and name.startswith(("save", "tofile")))
    )
    return f"calls {name or module}" if acts else None
