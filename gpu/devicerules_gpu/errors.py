"""Errors that name the problem, the user's own line and a fix."""

import linecache
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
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


def in_library(frame: FrameType) -> bool:
    """Whether the frame runs an array library's code. A module of ours may stand in for a user's."""
    names = frame.f_globals
    return names.get("__name__", "").partition(".")[0] in _LIBRARIES and "__users_code__" not in names


def library_frames() -> list[FrameType]:
    """The stack from the user's innermost line, which comes first, down to the caller."""
    frames = [sys._getframe(1)]
    while (outer := frames[-1].f_back) and in_library(frames[-1]):
        frames.append(outer)
    return frames[::-1]


def users_line() -> Line:
    """The innermost line on the stack that belongs to no array library."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and in_library(frame):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


class _Thread(threading.local):
    errors: "list[Error] | None" = None


_thread = _Thread()


@contextmanager
def noting_errors() -> "Iterator[list[Error]]":
    """Those that this thread makes meanwhile, also the ones that are caught."""
    before, _thread.errors = _thread.errors, []
    try:
        yield _thread.errors
    finally:
        _thread.errors = before


class Error(Exception):
    """Every error of devicerules. Each also derives from the built-in type that NumPy would raise."""

    def __init__(self, problem: str, fix: str = "", line: Line | None = None) -> None:
        self._parts = (problem, fix, line or users_line())
        self.args = (f"{problem}\n  at {self._parts[2]}" + (f"\n  {fix}" if fix else ""),)
        if _thread.errors is not None:
            _thread.errors.append(self)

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


class DivisionError(Error, ZeroDivisionError):
    """An argument that is zero, and would have to be divided by."""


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


class RangeError(Error, OverflowError):
    """A Python number that its dtype cannot hold."""


class TracerError(Error, TypeError):
    """A traced value used where its gradient or its data would be lost."""
