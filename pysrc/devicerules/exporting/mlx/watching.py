"""Notes where the user's code makes a decision by a length, which MLX's graph would not show.

Lengths are then of a subclass of int, which some code treats in another way. So such a run's graph is unused.
"""

import builtins
import math
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import mlx.core as mx

from devicerules_gpu.devices import mlx_indexing
from devicerules_gpu.devices.replacing import Replaced
from devicerules_gpu.errors import Line, in_library

Function = Callable[..., Any]


class Notes(NamedTuple):
    """Each is a line, and what was seen there. A decision must be the same at all sizes."""

    decisions: list[tuple[Line, Any]]
    reads: list[tuple[Line, Any]]


class _Thread(threading.local):
    notes: Notes | None = None


_thread = _Thread()


def _line_of(frame: FrameType | None) -> Line | None:
    """None unless it is the user's, in the thread that is being watched."""
    while frame and frame.f_globals is vars(mlx_indexing):  # it only passes a key on
        frame = frame.f_back
    if frame is None or _thread.notes is None or in_library(frame):
        return None
    is_mlx = frame.f_globals.get("__name__", "").partition(".")[0] == "mlx"
    return None if is_mlx else Line(frame.f_code.co_filename, frame.f_lineno)


def _decide(seen: Any) -> None:
    if (line := _line_of(sys._getframe(2))) and _thread.notes:
        _thread.notes.decisions.append((line, seen))


class _Whole(int):
    """What is computed from a length."""


class _Length(_Whole):
    pass


class _Real(float):
    pass


def _watched(x: Any, whole: type = _Whole) -> Any:
    if type(x) is tuple:
        return tuple([_watched(n, whole) for n in x])
    return whole(x) if type(x) is int else _Real(x) if type(x) is float else x


def _plain(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_plain, x))
    return int.__add__(x, 0) if isinstance(x, _Whole) else float.__add__(x, 0) if type(x) is _Real else x


def _unwatched(function: Function) -> Function:
    """Some of MLX's functions take no subclass."""
    return lambda *given, **options: function(*_plain(given), **{k: _plain(x) for k, x in options.items()})


def _functions(owner: Any) -> list[str]:
    return [
        name
        for name, x in vars(owner).items()
        if type(x).__name__ in ("nb_func", "nb_method") and name[0] != "_"
    ]


def _computing(operate: Function, is_reflected: bool = False) -> Function:
    def method(x: Any, *others: Any) -> Any:
        operands = [_plain(y) for y in (x, *others)]
        return _watched(operate(*operands[:: -1 if is_reflected else 1]))

    return method


def _comparing(operate: Function) -> Function:
    def method(x: Any, y: Any) -> Any:
        if isinstance(y, (int, float)):
            # A bound of 0 or 1 decides only at the smallest sizes, which are tried.
            _decide(None if type(y) is int and y in (0, 1) and type(x) is _Length else _plain(x) - _plain(y))
        return operate(_plain(x), _plain(y))

    return method


def _converting(convert: Function) -> Function:
    """The result is no longer watched."""

    def method(x: Any, *others: Any) -> Any:
        _decide(_plain(x))
        return convert(_plain(x), *others)

    return method


for _kind in (_Whole, _Real):
    for _convert in (bool, hash, int, float, round, math.floor, math.ceil, math.trunc, divmod):
        setattr(_kind, f"__{_convert.__name__}__", _converting(_convert))
    for _name in "add sub mul truediv floordiv mod pow lshift rshift".split():
        setattr(_kind, f"__{_name}__", _computing(getattr(operator, _name)))
        setattr(_kind, f"__r{_name}__", _computing(getattr(operator, _name), is_reflected=True))
    for _name in "lt le gt ge eq ne".split():
        setattr(_kind, f"__{_name}__", _comparing(getattr(operator, _name)))
    for _name in ("neg", "abs"):
        setattr(_kind, f"__{_name}__", _computing(getattr(operator, _name)))


def _reading(read: Function) -> Function:
    def get(x: Any, /) -> Any:
        found = read(x)
        if type(x) is not mx.array or not (line := _line_of(sys._getframe(1))) or not _thread.notes:
            return found
        _thread.notes.reads.append((line, found))
        return _watched(found, _Length)

    return get


def _reading_attribute(old: Any) -> Any:
    return property(_reading(old.__get__))


def _slicing(index: Function) -> Function:
    """MLX drops a slice that the array is too short for, although a longer array would be cut."""

    def method(x: Any, key: Any, *value: Any) -> Any:
        items = [item for item in (key if type(key) is tuple else (key,)) if item is not None]
        gap = next((k for k, item in enumerate(items) if item is ...), len(items))
        for k, item in enumerate(items):
            axis = k if k < gap else k - len(items)
            if type(item) is slice and -x.ndim <= axis < x.ndim:
                ends = [_plain(n) for n in (item.start, item.stop) if isinstance(n, int)]
                _decide([x.shape[axis] - abs(n) for n in ends if abs(n) >= x.shape[axis]])
        return index(x, key, *value)

    return method


_replaced = Replaced(
    {
        **{(owner, name): _unwatched for owner in (mx, mx.fast, mx.array) for name in _functions(owner)},
        (builtins, "len"): _reading,
        **{(mx.array, name): _reading_attribute for name in ("shape", "size")},
        **{(mx.array, name): _slicing for name in ("__getitem__", "__setitem__")},
    }
)


@contextmanager
def watching() -> Iterator[Notes]:
    _thread.notes = notes = Notes([], [])
    try:
        with _replaced:
            yield notes
    finally:
        _thread.notes = None
