"""`scipy.fft`, which is NumPy's but for the names of some arguments."""

from collections.abc import Callable
from typing import Any

from devicerules import numpy as xp

__all__ = [name for name in xp.fft.__all__ if not name.endswith("freq")]


def _twin(function: Callable[..., Any]) -> Callable[..., Any]:
    def transform(
        x: Any, *arguments: Any, overwrite_x: bool = False, workers: Any = None, **options: Any
    ) -> Any:
        return function(x, *arguments[:3], **options)  # the rest are the two that change no result

    return transform


globals().update({name: _twin(getattr(xp.fft, name)) for name in __all__})
