"""NumPy behind a wall: it refuses host reads, host operands and what CuPy refuses, and counts its work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from devicerules_gpu.devices.cupy_like import ATOMIC_DTYPES, CupyLike
from devicerules_gpu.errors import DeviceError
from devicerules_gpu.shapes import Array
from devicerules_gpu.updates import COMBINERS


@dataclass
class Counts:
    launches: int = 0
    bytes: int = 0
    """Written by those launches."""
    uploads: int = 0
    downloads: int = 0
    doubles: int = 0
    """Launches whose result is in double precision."""


_counts = Counts()


@contextmanager
def counting() -> Iterator[Counts]:
    """Count the strict device's work inside the block."""
    global _counts
    _counts = Counts()
    try:
        yield _counts
    finally:
        _counts = Counts()


def _host(x: Any) -> Any:
    """The NumPy arrays behind an operand, which must hold no host array itself."""
    if isinstance(x, StrictArray):
        return x._data
    if isinstance(x, np.ndarray):
        raise DeviceError(
            f"A host array of shape {x.shape} met an array on the strict device.",
            'Move it there with dr.to_device(x, "strict").',
        )
    return type(x)(map(_host, x)) if type(x) in (tuple, list) else x


def _launched(written: int) -> None:
    _counts.launches += 1
    _counts.bytes += written


def _kernel(function: Callable[..., Any], array_type: type["StrictArray"]) -> Callable[..., Any]:
    """`function` on strict arrays. It counts as a launch unless it gives a view."""

    def launch(*arguments: Any, **options: Any) -> Any:
        hosts = _host(arguments)
        with np.errstate(all="ignore"):
            result = np.asarray(function(*hosts, **{key: _host(value) for key, value in options.items()}))
        if "out" in options or not (hosts and np.may_share_memory(result, _first_array(hosts))):
            _launched(result.nbytes)
            _counts.doubles += result.dtype.char in "dD"
        return options["out"] if "out" in options else array_type(result)

    return launch


def _first_array(hosts: tuple[Any, ...]) -> Any:
    return hosts[0] if isinstance(hosts[0], np.ndarray) else ()


class StrictArray:
    """The part of `cupy.ndarray` that devicerules uses."""

    __slots__ = ("__weakref__", "_data")
    __array_priority__ = 100

    def __init__(self, data: np.ndarray) -> None:
        self._data = data

    def __repr__(self) -> str:
        return f"StrictArray(shape={self.shape}, dtype={self.dtype})"

    def __len__(self) -> int:
        return len(self._data)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "flags", "strides"):
            return getattr(self._data, name)
        if name in ("T", "real", "imag"):
            return type(self)(getattr(self._data, name))
        if name in _METHODS:
            return _kernel(getattr(np.ndarray, name), type(self)).__get__(self)
        raise AttributeError(f"The strict device's arrays have no {name!r}; use devicerules.numpy.")

    def __getitem__(self, key: Any) -> "StrictArray":
        return _kernel(np.ndarray.__getitem__, type(self))(self, self._key(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        key, value = _host(self._key(key)), _host(value)
        if isinstance(value, (list, tuple)):
            _host(np.asarray(value))
        selected = self._data[key]
        if key[:-1] and all(isinstance(item, np.ndarray) and item.ndim for item in key[:-1]):
            # CuPy leaves the winner of repeated indices undefined, so here it is not NumPy's.
            key = tuple(item[::-1].copy() for item in np.broadcast_arrays(*key[:-1]))
            value = np.broadcast_to(value, selected.shape)[::-1].copy()
        self._data[key] = value
        _launched(selected.nbytes)

    def _key(self, key: Any) -> tuple[Any, ...]:
        key = key if type(key) is tuple else (key,)
        for item in key:
            if isinstance(item, list):
                _host(np.asarray(item))
            if isinstance(item, StrictArray) and item.dtype == bool:
                self._read_on_host()
        return key if any(item is ... for item in key) else (*key, ...)

    def _read_on_host(self, *arguments: Any, **options: Any) -> NoReturn:
        raise DeviceError(
            f"An array of shape {self.shape} on the strict device was read on the host.",
            'Keep the work on the device (xp.where replaces a branch), or call dr.to_device(x, "cpu").',
        )

    __array__ = __bool__ = __int__ = __float__ = __complex__ = __index__ = item = tolist = _read_on_host
    __hash__ = None  # type: ignore[assignment]


def _operator(name: str) -> Callable[..., Any]:
    method = getattr(np.ndarray, name)
    in_place = name.startswith("__i") and name != "__invert__"

    def operate(self: StrictArray, *others: Any) -> Any:
        if others and not isinstance(others[0], (StrictArray, np.ndarray, np.generic, int, float, complex)):
            return NotImplemented
        result = _kernel(method, type(self))(self, *others)
        if in_place:
            _launched(self.nbytes)
        return self if in_place else result

    return operate


_METHODS = (
    """astype copy reshape transpose diagonal conj sum mean prod max min any all argmax argmin""".split()
)
for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]:
    for _form in ("", "r", "i"):
        setattr(StrictArray, f"__{_form}{_name}__", _operator(f"__{_form}{_name}__"))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"]:
    setattr(StrictArray, f"__{_name}__", _operator(f"__{_name}__"))


def _at(kind: str) -> Callable[..., None]:
    # Like CuPy's atomics, the maximum and the minimum drop NaN.
    ufunc = {"max": np.fmax, "min": np.fmin}.get(kind, getattr(np, COMBINERS[kind]))

    def at(x: StrictArray, arrays: tuple[Array, ...], value: Array) -> None:
        if x.dtype not in ATOMIC_DTYPES[kind]:
            raise DeviceError(f"CuPy has no {COMBINERS[kind]}.at for {x.dtype}.")
        with np.errstate(all="ignore"):
            ufunc.at(*_host((x, arrays, value)))
        _launched(value.nbytes)

    return at


def library(array_type: type[StrictArray]) -> SimpleNamespace:
    """The part of the `cupy` module that devicerules uses: nothing in it reads the host."""
    names = """full arange where real imag broadcast_to concatenate argsort cumsum searchsorted""".split()
    names += [name for name, value in vars(np).items() if isinstance(value, np.ufunc)]
    lib = SimpleNamespace(**{name: _kernel(getattr(np, name), array_type) for name in names})
    lib.may_share_memory = lambda x, y: np.may_share_memory(x._data, y._data)
    for kind, name in COMBINERS.items():
        getattr(lib, name).at = _at(kind)
    return lib


class Strict(CupyLike):
    name = "strict"
    array_type = StrictArray
    lib = library(StrictArray)

    def upload(self, host: np.ndarray) -> Array:
        _counts.uploads += 1
        return self.array_type(np.array(host))

    def download(self, x: Array) -> np.ndarray:
        _counts.downloads += 1
        return x._data.copy()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self.array_type(np.empty(shape, dtype))

    def owns(self, x: Array) -> bool:
        return x._data.base is None

    def diagonal(self, x: Array, offset: int) -> Array:
        view = super().diagonal(x, offset)
        view._data.setflags(write=x.flags.writeable)  # CuPy's diagonals can be written to
        return view


DEVICE = Strict()
