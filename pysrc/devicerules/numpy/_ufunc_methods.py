"""The methods of binary ufuncs: `reduce`, `accumulate`, `outer` and `at`."""

import functools
import itertools
from typing import Any

import numpy as np

from devicerules.core import trees
from devicerules.core.context import context
from devicerules.core.primitive import NUMBERS, detached, spec_of, table
from devicerules.core.tracer import Tracer, is_array, like_of, read, wrap
from devicerules.numpy import _creation, _indexing, _reductions, _views
from devicerules.numpy._calls import checked
from devicerules.numpy._composing import as_last_axis, composition, cut, on_host, require, traced, xp
from devicerules.numpy._indexing import deliver
from devicerules.numpy._operands import as_array, axes_of, axis_of, operands
from devicerules.numpy._reductions import accumulating
from devicerules.numpy._ufuncs import UFUNCS, Function
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import CPU
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.shapes import DType
from devicerules_gpu.updates import COMBINERS, UPDATES, identity

_ASSOCIATIVE = frozenset(
    """add multiply maximum minimum fmax fmin logaddexp logaddexp2 hypot logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor""".split()
)
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_REDUCTIONS |= {"logical_and": "all", "logical_or": "any"}
_UPDATES = {COMBINERS[kind]: op.rules[word] for word, kind in UPDATES.items() if kind in COMBINERS}


def _operand(name: str, array: Any, dtype: Any) -> Any:
    """The array in the dtype that the ufunc gives."""
    x = traced(array)
    if name in ("add", "multiply"):
        return Tracer(accumulating(read(x), dtype))
    return x.astype(
        getattr(np, name).resolve_dtypes((x.dtype, x.dtype, None))[-1] if dtype is None else dtype
    )


@composition
def _accumulated(name: str, array: Any, axis: int, dtype: Any) -> Any:
    x, combine = _operand(name, array, dtype), UFUNCS[name]
    axis = axis_of(name, axis, x.ndim)
    if name not in _ASSOCIATIVE and x.shape[axis]:
        return xp.stack(list(itertools.accumulate(xp.unstack(x, axis=axis), combine)), axis)
    if name == "multiply" and is_inexact(x.dtype) and x.size:  # doubling would overflow in a stretch
        return Tracer(op.cumprod(read(x), axis))
    reach = 1
    while reach < int(x.shape[axis]):
        x = xp.concatenate(
            [cut(x, axis, reach), combine(cut(x, axis, -reach), cut(x, axis, reach, None))], axis
        )
        reach *= 2
    return x


@composition
def _reduced(name: str, array: Any, axis: Any, dtype: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    x, combine, neutral = _operand(name, array, dtype), UFUNCS[name], getattr(np, name).identity
    require(name in _ASSOCIATIVE or len(axes_of(name, axis, x.ndim)) <= 1, f"{name} reduces only one axis.")
    if where is not True:
        require(neutral is not None, f"where= needs an identity, and {name} has none.")
        x = xp.where(where, x, np.array(neutral).astype(x.dtype).item())
    x, kept = as_last_axis(x, axis)
    if initial is not None or neutral is not None:
        first = np.array(neutral).astype(x.dtype).item() if initial is None else initial
        x = xp.concatenate([xp.full((*x.shape[:-1], 1), first, x.dtype), x], -1)
    require(x.shape[-1], f"an empty axis has no {name}.", "Pass initial=.")
    while name in _ASSOCIATIVE and (half := int(x.shape[-1]) // 2):
        x = xp.concatenate([combine(x[..., :half], x[..., half : 2 * half]), x[..., 2 * half :]], -1)
    result = functools.reduce(combine, xp.unstack(x, axis=-1))
    return result.reshape(kept) if keepdims else result


def _as_reduction(name: str) -> Function:
    """`reduce` for a ufunc that has a reduction of its own."""

    def reduce(array: Any, axis: Any = 0, dtype: Any = None, *rest: Any, **options: Any) -> Any:
        if name in ("sum", "prod"):
            return getattr(_reductions, name)(array, axis, dtype, *rest, **options)
        array = array if dtype is None else _creation.astype(array, dtype)
        return getattr(_reductions, name)(array, axis, *rest, **options)

    return reduce


def _at(name: str, a: Any, indices: Any, b: Any) -> None:
    """NumPy combines in the wider dtype, and casts each result back. Mostly, casting `b` does the same."""
    like = like_of(a)
    if type(b) in NUMBERS and is_inexact(like.dtype) and type(b) is not complex:
        return _indexing.update(
            a, _UPDATES.get(name, table.addindex), indices, -b if name == "subtract" else b
        )
    b = int(b) if type(b) is float and b.is_integer() else b
    (value,), (kind,), _ = operands(f"{name}.at", [b], like.device)
    value = as_array(value, like.device, like.device.nearest(np.dtype(kind)))
    wide = getattr(np, name).resolve_dtypes((like.dtype, spec_of(value).dtype, None))[-1]
    wraps_alike = like.dtype.kind in "iu" and wide.kind in "iu" and name not in ("maximum", "minimum")
    if wide == like.dtype or is_inexact(like.dtype) or wraps_alike or _holds(like.dtype, b):
        value = op.cast(value, like.dtype)
        return _indexing.update(
            a, _UPDATES.get(name, table.addindex), indices, wrap(-value if name == "subtract" else value)
        )
    if like.device is not CPU or context.graph is not None:
        raise ArgumentTypeError(
            f"{name}.at: casting each result from {wide} to {like.dtype} works only eagerly, on the CPU.",
            "Give both arrays one dtype.",
        )
    result = np.array(on_host(a, f"{name}.at"))
    getattr(np, name).at(
        result,
        trees.map_leaves(lambda x: on_host(x, "An index") if is_array(x) else x, indices),
        detached(value),
    )
    _indexing.update(a, table.setindex, ..., result)


def _holds(dtype: DType, number: Any) -> bool:
    return type(number) is int and identity("max", dtype) <= number <= identity("min", dtype)


def _methods(name: str, ufunc: Function) -> dict[str, Function]:
    def reduce(
        array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False,
        initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        return deliver(_reduced(name, array, axis, dtype, keepdims, initial, where), out)

    def accumulate(array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        if name == "add":
            return _reductions.cumsum(array, axis, dtype, out)
        dtype = dtype if out is None else _reductions.into(read(traced(array)), dtype, out)
        return _reductions.delivered(_accumulated(name, array, axis, dtype), out)

    def outer(a: Any, b: Any, /, **options: Any) -> Any:
        b = _views.viewable(name, b)  # as an array, a Python number does not adapt
        return ufunc(_views.reshape(a, _views.shape(a) + (1,) * _views.ndim(b)), b, **options)

    methods: dict[str, Function] = {"reduce": reduce, "accumulate": accumulate, "outer": outer}
    if name in _REDUCTIONS:
        methods["reduce"] = _as_reduction(_REDUCTIONS[name])
    if name in _UPDATES or name == "subtract":
        methods["at"] = lambda a, indices, b: _at(name, a, indices, b)
    return {method: checked(function, f"{name}.{method}") for method, function in methods.items()}


for _name, _ufunc in UFUNCS.items():
    if _name == _ufunc.__name__ and getattr(np, _name).nin == 2:  # an alias is the same function
        vars(_ufunc).update(_methods(_name, _ufunc))
