"""What the guards must know of the code that `frontend/` rewrites."""

from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

ORIGINALS: WeakKeyDictionary[CodeType, CodeType] = WeakKeyDictionary()
"""For a rewritten function's code, the code that the user's function has."""


class Hook:
    """A constant of rewritten code. `hook @ x` gives `x`, or something that stands in for it."""

    @staticmethod
    def of(function: Callable[[Any], Any]) -> Any:
        return type(function.__name__, (Hook,), {"__matmul__": staticmethod(function)})()


def is_relay(frame: FrameType | None) -> bool:
    """Whether the frame only passes a call of the user's on to a library."""
    return frame is not None and "__relays_calls__" in frame.f_globals


def caller_of(frame: FrameType) -> FrameType | None:
    outer = frame.f_back
    while outer and is_relay(outer):
        outer = outer.f_back
    return outer
