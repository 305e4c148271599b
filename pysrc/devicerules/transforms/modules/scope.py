"""What holds while a function runs on MLX's own arrays."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mlx.core as mx
import numpy as np

from devicerules.core import trees
from devicerules.core.context import context
from devicerules.core.tracer import Tracer
from devicerules_gpu.devices import mlx_indexing
from devicerules_gpu.devices.mlx import DEVICE
from devicerules_gpu.devices.replacing import Replaced, Wrappers
from devicerules_gpu.errors import NoRuleError


class _Answering(threading.local):
    function: Any = None
    """The function of NumPy's for which ours is running."""


_answering = _Answering()


@contextmanager
def on_mlx() -> Iterator[None]:
    """New arrays are MLX's, indexing is mended, and NumPy's functions are ours, as they are on a tracer."""
    before, context.home = context.home, DEVICE
    try:
        with _replaced:
            yield
    finally:
        context.home = before


# Without these hooks NumPy would read the array, and return a constant.


def _on_ufunc(x: mx.array, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if _is_ours(ufunc, inputs):
        return _answered("__array_ufunc__", x, ufunc, method, *inputs, **options)
    inputs, options = trees.map_leaves(
        lambda x: np.asarray(x) if isinstance(x, mx.array) else x, (inputs, options)
    )
    return getattr(ufunc, method)(*inputs, **options)


def _on_function(x: mx.array, function: Any, types: Any, args: Any, options: Any) -> Any:
    if _is_ours(function, (args, options)):
        return _answered("__array_function__", x, function, types, args, options)
    return function._implementation(*args, **options)


def _is_ours(function: Any, arguments: Any) -> bool:
    """Whether the call could lose a gradient. If it comes back while we answer it, we have no twin for it."""
    if not any(map(mlx_indexing.is_floating, trees.flatten(arguments)[0])):
        return False
    if _answering.function is function:
        raise NoRuleError(
            f"{function.__name__} has no rule, so it cannot be differentiated.",
            "If no gradient is wanted, call it through dr.host_callback.",
        )
    return context.home is DEVICE


def _answered(hook: str, x: mx.array, function: Any, *args: Any, **options: Any) -> Any:
    before, _answering.function = _answering.function, function
    try:
        return getattr(Tracer, hook)(x, function, *args, **options)
    finally:
        _answering.function = before


_HOOKS: Wrappers = {
    (mx.array, "__array_ufunc__"): lambda _: _on_ufunc,
    (mx.array, "__array_function__"): lambda _: _on_function,
}
_replaced = Replaced(mlx_indexing.wrappers() | _HOOKS)
