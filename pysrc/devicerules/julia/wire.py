"""The messages of both transports: a line of words, and the arrays that the line mentions, in order.

    none | colon | int N | str xHEX | dtype NAME | range FIRST LAST | tuple COUNT ITEM... | array DTYPE SHAPE

An array has the same indices in both languages. A number is a 0-d array. wire.jl is the other half.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from devicerules_gpu.errors import ArgumentTypeError, Error
from devicerules_gpu.shapes import Shape

Fetch = Callable[[np.dtype[Any], Shape], np.ndarray]
"""Supplies a message's next array."""


class JuliaError(Error, RuntimeError):
    """Julia is missing, has stopped, or threw an exception."""


def encode(message: Any) -> tuple[str, list[np.ndarray]]:
    arrays: list[np.ndarray] = []
    return " ".join(_words(message, arrays)), arrays


def _words(x: Any, arrays: list[np.ndarray]) -> Iterator[str]:
    if x is None:
        yield "none"
    elif type(x) is slice and x == slice(None):
        yield "colon"
    elif type(x) is int and -(2**63) <= x < 2**63:
        yield f"int {x}"
    elif isinstance(x, str):
        yield f"str x{x.encode(errors='surrogateescape').hex()}"
    elif isinstance(x, np.dtype):
        yield f"dtype {x.name}"
    elif type(x) is range and x.step == 1:
        yield f"range {x.start} {x.stop - 1}"
    elif isinstance(x, tuple):
        yield f"tuple {len(x)}"
        for item in x:
            yield from _words(item, arrays)
    elif isinstance(x, (np.ndarray, np.generic, bool, float, complex)) and _crosses(array := np.asarray(x)):
        arrays.append(array)
        yield f"array {array.dtype.name}"
        yield from _words(array.shape, arrays)
    else:
        kind = f"An array of {x.dtype}" if isinstance(x, np.ndarray) else f"This {type(x).__name__}"
        raise ArgumentTypeError(
            f"{kind} cannot go to Julia.",
            "Pass numeric arrays, numbers of up to 64 bits, strings, None, or tuples of them.",
        )


def _crosses(array: np.ndarray) -> bool:
    return array.dtype.kind in "biufc" and array.dtype.char not in "gG" and array.dtype.isnative


def decode(text: str, fetch: Fetch) -> Any:
    word = iter(text.split()).__next__

    def value() -> Any:
        match word():
            case "none":
                return None
            case "int":
                return int(word())
            case "str":
                return bytes.fromhex(word()[1:]).decode(errors="surrogateescape")
            case "tuple":
                return tuple([value() for _ in range(int(word()))])
        dtype, shape = np.dtype(word()), value()
        array = fetch(dtype, shape)
        return array if shape else array[()]

    return value()
