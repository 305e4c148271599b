"""The methods that MLX's arrays have beyond NumPy's. Only a tracer on that device has them."""

from collections.abc import Callable
from math import prod
from typing import Any

from devicerules.core.tracer import Tracer
from devicerules.numpy._composing import xp
from devicerules.numpy._methods import attach
from devicerules.numpy._operands import axis_of
from devicerules_gpu.errors import MissingNameError

Function = Callable[..., Any]


def _flatten(x: Any, start_axis: int = 0, end_axis: int = -1) -> Any:
    first, last = (axis_of("flatten", axis, x.ndim or 1) for axis in (start_axis, end_axis))
    return x.reshape(*x.shape[:first], prod(x.shape[first : last + 1]), *x.shape[last + 1 :]).copy()


def _of_namespace(name: str) -> Function:
    return lambda *arguments, **options: getattr(xp, name)(*arguments, **options)


def _method(name: str, function: Function) -> property:
    def bound(x: Any) -> Function:
        if x.device != "mlx":
            raise MissingNameError(f"Only MLX's arrays have a method {name!r}.", f"Call xp.{name}(x).")
        return lambda *arguments, **options: function(x, *arguments, **options)

    return property(bound)


_NAMES = "abs cos exp log log10 log1p log2 moveaxis reciprocal sin split sqrt square".split()
_METHODS = {name: _of_namespace(name) for name in _NAMES}
_METHODS["rsqrt"] = lambda x: 1 / xp.sqrt(x)
_METHODS["logsumexp"] = lambda x, axis=None, keepdims=False: xp.special.logsumexp(x, axis, None, keepdims)
for _name, _function in _METHODS.items():
    attach(_name)(_method(_name, _function))

_numpys_flatten = vars(Tracer)["flatten"]


@attach("flatten")
def _either_flatten(x: Any, *arguments: Any, **options: Any) -> Any:
    names_order = "order" in options or str in map(type, arguments)
    is_mlxs = x.device == "mlx" and (arguments or options) and not names_order
    return (_flatten if is_mlxs else _numpys_flatten)(x, *arguments, **options)
