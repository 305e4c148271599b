"""Reductions over segments that an index defines, such as the edges into each node of a graph."""

from math import inf
from typing import Any, NamedTuple

from devicerules.autodiff.quick import remembered
from devicerules.core.primitive import Value, detached, spec_of
from devicerules.core.tracer import wrap
from devicerules.numpy._operands import INTP, as_array, axis_of, inexact, operands, positions_along
from devicerules.rules.vocabulary import op, widened
from devicerules_gpu import shapes
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, BadIndexError
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import DType
from devicerules_gpu.sizes.size import as_length
from devicerules_gpu.updates import POSITION, identity


class _Segments(NamedTuple):
    """A source and its index, with the scattered axis first."""

    source: Value
    at: Index
    like: Spec
    order: tuple[int, ...]

    def restored(self, value: Value) -> Any:
        return wrap(op.transpose(value, shapes.inverse(self.order)) if self.order[0] else value)

    def floating(self) -> tuple["_Segments", DType]:
        """These segments in at least single precision, and the dtype of a result."""
        source = inexact(self.source)
        dtype = spec_of(source).dtype
        return self._replace(source=widened(source), like=widened(self.like.with_dtype(dtype))), dtype

    def summed(self, value: Value) -> Value:
        like = widened(self.like)
        return op.cast(
            op.add_in_place(op.full(0, like), op.cast(value, like.dtype), self.at), self.like.dtype
        )

    def spread(self, value: Value) -> Value:
        """For each element of the source, its segment's."""
        return op.getindex(value, self.at)

    def extreme(self, kind: str, value: Value, start: complex | None = None) -> Value:
        like = self.like.with_dtype(spec_of(value).dtype)
        initial = op.full(identity(kind, like.dtype) if start is None else start, like)
        return getattr(op, f"{kind}index")(initial, value, self.at, False)

    def counts(self, dtype: DType) -> Value:
        """The segments' sizes, in a shape that broadcasts against the result."""
        rank, indexed = len(self.like.shape), len(self.at.arrays)
        like = self.like.with_shape(self.like.shape[:indexed]).with_dtype(POSITION)
        counts = op.add_in_place(op.full(0, like), 1, self.at)
        return op.cast(op.reshape(counts, like.shape + (1,) * (rank - indexed)), dtype)

    def filled_extreme(self, kind: str) -> Value:
        zero = as_array(0, self.like.device, self.like.dtype)
        return op.where(self.counts(POSITION) > 0, self.extreme(kind, self.source), zero)


def _segments(name: str, src: Any, index: Any, size: int, axis: int) -> _Segments:
    (source, where), _, device = operands(name, (src, index))
    if not getattr(source, "shape", ()) or not getattr(where, "shape", ()):
        raise ArgumentError(f"{name}: src and index must have at least one axis.")
    if spec_of(where).dtype.kind not in "iu" and spec_of(where).size:
        raise BadIndexError(f"{name}: the index must be of integers, not {spec_of(where).dtype}.")
    if not hasattr(size, "__index__"):
        raise ArgumentTypeError(
            f"{name}: size must be an integer, not {size!r}.",
            "Pass the number of segments, such as size=int(index.max()) + 1, found outside any transform.",
        )
    axis, size = axis_of(name, axis, len(source.shape)), as_length(size)
    if where.shape != (source.shape[axis],) and not (
        len(where.shape) == len(source.shape) and shapes.fits(where.shape, source.shape)
    ):
        raise ArgumentError(
            f"{name}: an index of shape {where.shape} does not fit axis {axis} of shape {source.shape}.",
            "The index is either 1-D, with the length of that axis, or has the shape of src.",
        )
    if size < 0:
        raise ArgumentError(f"{name}: size is {size}, but must not be negative.")
    order = (axis, *(k for k in range(len(source.shape)) if k != axis))
    where = where if spec_of(where).dtype == POSITION else op.cast(where, INTP)
    if axis:
        source = op.transpose(source, order)
        where = op.transpose(where, order) if len(where.shape) > 1 else where
    others = [positions_along(source.shape, k, device) for k in range(1, len(where.shape))]
    at = Index((), (op.broadcast(where, source.shape[: len(where.shape)]), *others))
    return _Segments(source, at, spec_of(source).with_shape((size, *source.shape[1:])), order)


@remembered
def scatter(src: Any, index: Any, *, size: int, axis: int = 0, reduce: str = "sum") -> Any:
    """Combine the slices of `src` along `axis` that have the same `index`, into `size` segments.

    `reduce` is "sum", "mean", "prod", "max" or "min". The index is 1-D, or has the shape of `src`; it need
    not be sorted. An empty segment gives 0, or 1 for "prod". Ties share the gradient evenly.
    """
    segments = _segments("scatter", src, index, size, axis)
    if reduce == "sum":
        result = segments.summed(segments.source)
    elif reduce == "mean":
        wide, dtype = segments.floating()
        counts = op.cast(op.maximum(segments.counts(POSITION), 1), wide.like.dtype)
        result = op.cast(wide.summed(wide.source) / counts, dtype)
    elif reduce == "prod":
        ones = op.full(1, widened(segments.like))
        result = op.cast(op.mulindex(ones, widened(segments.source), segments.at), segments.like.dtype)
    elif reduce in ("max", "min"):
        result = _ordered("scatter", segments).filled_extreme(reduce)
    else:
        raise ArgumentError(f'scatter: reduce must be "sum", "mean", "prod", "max" or "min", not {reduce!r}.')
    return segments.restored(result)


def _ordered(name: str, segments: _Segments) -> _Segments:
    if segments.like.dtype.kind == "c":
        raise ArgumentTypeError(f"{name}: complex numbers have no order.", "Pass their real part or modulus.")
    return segments


def _with_positions(kind: str, segments: _Segments) -> tuple[Any, Any]:
    values = segments.filled_extreme(kind)
    source, count = detached(segments.source), segments.source.shape[0]
    won = (source == segments.spread(detached(values))) | (source != source)
    position = op.cast(positions_along(source.shape, 0, segments.like.device), POSITION)
    first = segments.extreme("min", op.where(won, position, count), start=count)
    return segments.restored(values), segments.restored(op.cast(first, INTP))


def scatter_max(src: Any, index: Any, *, size: int, axis: int = 0) -> tuple[Any, Any]:
    """Each segment's maximum, and its position along `axis`; see `scatter`.

    Of tied positions the lowest is given. An empty segment gives 0, and the length of that axis.
    """
    return _with_positions("max", _ordered("scatter_max", _segments("scatter_max", src, index, size, axis)))


def scatter_min(src: Any, index: Any, *, size: int, axis: int = 0) -> tuple[Any, Any]:
    """Each segment's minimum, and its position along `axis`; see `scatter_max`."""
    return _with_positions("min", _ordered("scatter_min", _segments("scatter_min", src, index, size, axis)))


@remembered
def segment_softmax(src: Any, index: Any, *, size: int, axis: int = 0) -> Any:
    """The softmax within each segment, in the shape of `src`; see `scatter`.

    Large scores do not overflow. A segment whose scores are all -inf gives zeros.
    """
    segments, dtype = _ordered(
        "segment_softmax", _segments("segment_softmax", src, index, size, axis)
    ).floating()
    source = segments.source
    top = segments.extreme("max", detached(source))
    top = op.where(top == -inf, 0, top)
    highest = source == segments.spread(top)
    # Any shift cancels. Shifting by a lone maximum itself makes its gradient the sum of the others', where
    # it would be a difference of two numbers near 1.
    lone = segments.summed(highest) == 1
    top = op.where(lone, segments.summed(op.where(highest, source, 0)), top)
    settled = highest & (segments.spread(lone) | op.isinf(source))
    weights = op.exp(op.where(settled, 0, source - segments.spread(top)))
    totals = segments.summed(weights)
    totals = totals + op.cast(totals == 0, segments.like.dtype)
    return segments.restored(op.cast(weights / segments.spread(totals), dtype))
