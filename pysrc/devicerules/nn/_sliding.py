"""From PyTorch's arguments for a window to its geometry."""

import operator
from typing import Any

from devicerules.numpy._composing import require
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.windows import Window


def per_axis(name: str, option: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """An option that is one integer, or one for each axis."""
    try:
        given = tuple(map(operator.index, option if isinstance(option, (tuple, list)) else [option]))
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer or {rank} of them, not {option!r}.") from None
    require(len(given) in (1, rank), f"{name} must be an integer or {rank} of them, not {option!r}.")
    require(min(given) >= least, f"{name} must be at least {least}, not {option!r}.")
    return given * (rank // len(given))


def fitted(
    length: int, taps: int, stride: int, dilation: int, before: int, after: int, ceil: bool = False
) -> Window:
    """As many windows as fit. With `ceil`, the last may hang over, if it starts before the end."""
    padded, extent = before + length + after, (taps - 1) * dilation + 1
    number = (padded - extent + ceil * (stride - 1)) // stride + 1
    if ceil:
        number = min(number, (before + length - 1) // stride + 1)
    require(
        number > 0 and length > 0,
        f"a window of {extent} does not fit an axis of length {length}, or {padded} with its padding.",
        "The channels come before the axes that the window slides along.",
    )
    return Window(length, taps, stride, dilation, before, number)


def static(windows: list[Window]) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, windows))
