"""Errors that name the problem, the user's own line and a fix."""

import linecache
import sys
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

_LIBRARIES = frozenset(
    {"devicerules", "devicerules_gpu", "numpy", "scipy", "cupy", "optree", "contextlib", "functools"}
)


class Line(NamedTuple):
    path: str
    number: int

    def __str__(self) -> str:
        source = linecache.getline(self.path, self.number).strip()
        return f"{self.path}:{self.number}" + (f": {source}" if source else "")


def users_line() -> Line:
    """The innermost line on the stack that belongs to no array library."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        if "__users_code__" in frame.f_globals:  # a module of ours that stands in for a user's
            break
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


class Error(Exception):
    """Every error of devicerules. Each also derives from the built-in type that NumPy would raise."""

    def __init__(self, problem: str, fix: str = "", line: Line | None = None) -> None:
        self._parts = (problem, fix, line or users_line())
        self.args = (f"{problem}\n  at {self._parts[2]}" + (f"\n  {fix}" if fix else ""),)

    def __str__(self) -> str:
        return self.args[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._parts


class ArgumentError(Error, ValueError):
    """A value or shape that the operation cannot take."""


class ArgumentTypeError(Error, TypeError):
    """A type or dtype that the operation cannot take."""


class AxisError(Error, np.exceptions.AxisError):
    """An axis that the array does not have."""


class BadIndexError(Error, IndexError):
    """An index that is out of range or malformed."""


class DeviceError(Error, TypeError, ValueError):
    """Arrays on different devices, or something that a device cannot do."""


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix that the operation cannot take."""


class MissingPackageError(Error, ImportError):
    """An optional package that is not installed."""


class NaNError(Error, FloatingPointError):
    """A NaN met under `debug()`."""


class NoRuleError(Error, TypeError, NotImplementedError):
    """A function or an argument that cannot be differentiated."""


class MissingNameError(NoRuleError, AttributeError):
    """A NumPy name that `devicerules.numpy` lacks."""


class TracerError(Error, TypeError):
    """A traced value used where its gradient or its data would be lost."""
