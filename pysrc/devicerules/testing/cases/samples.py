"""Every rule's samples as cases: the primitive itself, and the same operation in NumPy's words."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.special

from devicerules.core import trees
from devicerules.core.primitive import spec_of
from devicerules.core.tracer import read, wrap
from devicerules.rules.vocabulary import op
from devicerules.testing.adapter import Array, Function
from devicerules.testing.cases.kinds import Sample
from devicerules.testing.rule_samples import SAMPLES
from devicerules_gpu.indexing import Index, as_slices


def _reduction(name: str) -> Function:
    def reduce(xp: Any, x: Array, axes: tuple[int, ...] | None) -> Array:
        return getattr(xp, name)(x, axis=axes or tuple(range(x.ndim)), keepdims=axes is not None)

    return reduce


def _normalisation(name: str) -> Function:
    def normalise(xp: Any, x: Array, axes: tuple[int] | None) -> Array:
        if axes is None:
            return getattr(xp, name)(x.reshape(-1), axis=0).reshape(x.shape)
        return getattr(xp, name)(x, axis=axes[0])

    return normalise


def _key(index: Index) -> Any:
    return index.arrays[0] if index.arrays else as_slices(index.steps[0][1])


def _update(how: str) -> Function:
    return lambda xp, x, value, index, *_: xp.update(how, x * 1, _key(index), value)


SPELLINGS: dict[str, Any] = {
    "getindex": lambda xp, x, index: x[_key(index)],
    "setindex": _update("set"),
    "addindex": _update("add"),
    "mulindex": _update("multiply"),
    "maxindex": _update("maximum"),
    "minindex": _update("minimum"),
    "cast": lambda xp, x, dtype: xp.astype(x, xp.own_dtype(dtype)),
    "broadcast": lambda xp, x, shape: xp.broadcast_to(x, shape),
    "reshape": lambda xp, x, shape: xp.reshape(x, shape),
    "transpose": lambda xp, x, order: xp.transpose(x, order),
    "flip": lambda xp, x, axis: xp.flip(x, (axis,)),
    "cumsum": lambda xp, x, axis: xp.cumsum(x, axis=axis),
    "concatenate": lambda xp, *rest: xp.concatenate(list(rest[:-2]), axis=rest[-2]),
    "det": lambda xp, x: xp.det(x)[..., None, None],
    "diagonal": lambda xp, x, offset: xp.diagonal(x, offset, -2, -1),
}
SPELLINGS |= {name: _reduction(name) for name in ("sum", "mean", "prod", "max", "min", "logsumexp")}
SPELLINGS |= {name: _normalisation(name) for name in ("softmax", "log_softmax")}
_UP_TO_SIGNS = ("eigvals", "eigvecs", "eigvecsh", "svdvecs", "qr")
_SAME_NAME = "where clip real imag copy trace relu inv solve".split()


def _spelling(name: str, statics: tuple[Any, ...]) -> Function | None:
    if name in ("maxindex", "minindex") and not statics[-1]:
        return None  # NumPy always counts the old value
    is_ufunc = any(isinstance(getattr(module, name, None), np.ufunc) for module in (np, scipy.special))
    if name not in SPELLINGS and not statics and (is_ufunc or name in _SAME_NAME):
        return lambda xp, *arrays: getattr(xp, name)(*arrays)
    return SPELLINGS.get(name)


def _case(name: str, number: int, operands: tuple[np.ndarray, ...], statics: tuple[Any, ...]) -> Sample:
    # The arrays of an index become arguments, so that they go to the device too.
    leaves, structure = trees.flatten(statics)
    places = [k for k, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]
    spelling = _spelling(name, statics)

    def arguments(arrays: Any) -> list[Any]:
        given = dict(zip(places, arrays[len(operands) :]))
        return [
            *arrays[: len(operands)],
            *structure.unflatten([given.get(k, x) for k, x in enumerate(leaves)]),
        ]

    def primitive(*arrays: Array) -> Array:
        values = [read(x) for x in arrays]
        nearest = spec_of(values[0]).device.nearest
        return wrap(
            op.rules[name](*[nearest(x) if isinstance(x, np.dtype) else x for x in arguments(values)])
        )

    fn = (lambda xp, *arrays: spelling(xp, *arguments(arrays))) if spelling else None
    group = "complex samples" if any(map(np.iscomplexobj, operands)) else "real samples"
    args = (*operands, *[leaves[k] for k in places])
    left_open = "A write to a repeated index is undefined." if name == "setindex" and places else ""
    return Sample(f"{name}-{number}", "", group, primitive, fn, args, left_open, name not in _UP_TO_SIGNS)


def _cases() -> Iterator[Sample]:
    seen: Counter[str] = Counter()
    for name, operands, statics in SAMPLES:
        seen[name] += 1
        yield _case(name, seen[name], operands, statics)


CASES = list(_cases())
