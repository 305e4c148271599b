"""The shape and dtype of an operation's result, found from the table and without any data."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from devicerules.core.primitive import NUMBERS, Arguments, Kind, Operation, Statics, Value
from devicerules_gpu import shapes
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.indexing import shape_after
from devicerules_gpu.shapes import DType, Shape
from devicerules_gpu.sizes.size import Size

_BOOL = np.dtype(bool)


def result_of(operation: Operation, arguments: Arguments) -> Spec:
    """For one that has no formula for its value. Its operands are traced values or numbers."""
    arguments = operation.with_whole_index(arguments)
    arity = operation.arity(arguments)
    operands, statics = arguments[:arity], tuple(arguments[arity:])
    likes = [x.like for x in operands if type(x) not in NUMBERS]
    shape, device = _shape(operation, [like.shape for like in likes], statics), likes[0].device
    return spec(shape, device.nearest(_dtype(operation, operands, likes, statics)), device)


def _shape(operation: Operation, given: list[Shape], statics: Statics) -> Shape:
    match operation.kind:
        case _ if operation.shape:
            return operation.shape(given[0], given[-1], *statics)
        case Kind.REDUCTION:
            return shapes.reduced(given[0], statics[0])
        case Kind.VIEW:
            return shape_after(given[0], (operation.name, statics[0]))
        case Kind.GATHER:
            return statics[0].selected(given[0])
        case Kind.UPDATE:
            return given[0]
    return shapes.broadcast(operation.name, given)


def _dtype(
    operation: Operation, operands: Sequence[Value], likes: list[Spec], statics: Sequence[Any]
) -> DType:
    if operation.dtype == "static":
        return statics[0]
    if operation.kind is Kind.ELEMENTWISE:
        return signature(operation, operands)[-1]
    if operation.kind not in (Kind.MATRIX, Kind.ALONG_AXIS):
        return likes[0].dtype
    return _converted(operation.dtype, np.result_type(*{like.dtype for like in likes}))


def _converted(how: str | None, dtype: DType) -> DType:
    if how == "real":
        return np.empty(0, dtype).real.dtype
    if how == "complex":
        return np.result_type(dtype, np.complex64)
    return np.dtype(np.int64) if how == "index" else dtype


def signature(operation: Operation, operands: Sequence[Value]) -> tuple[DType, ...]:
    """The dtypes that an elementwise operation computes in, and last that of its result."""
    kinds: list[Any] = [x.like.dtype if type(x) not in NUMBERS else type(x) for x in operands]
    return _signature(
        operation, *[_BOOL if kind is bool else int if kind is Size else kind for kind in kinds]
    )


@lru_cache(maxsize=4096, typed=True)
def _signature(operation: Operation, *kinds: Any) -> tuple[DType, ...]:
    if operation.dtype == "branches":
        dtype = np.result_type(*[kind() if isinstance(kind, type) else kind for kind in kinds[1:]])
        return (_BOOL, dtype, dtype, dtype)
    if operation.dtype:
        return (*[kinds[-1]] * len(kinds), _converted(operation.dtype, kinds[-1]))
    return getattr(np, operation.name).resolve_dtypes((*kinds, None))
