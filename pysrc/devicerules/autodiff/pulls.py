"""How a record's cotangent goes through its operation's pullbacks, and is fitted to each operand."""

from collections.abc import Sequence
from functools import lru_cache

from devicerules.autodiff.backward import Backward, Cotangent, Pull, Record
from devicerules.compiler.eager import fused
from devicerules.core.context import context
from devicerules.core.primitive import NUMBERS, Formula, Operation, Saved, Traced, Value
from devicerules.rules.masks import Masked, unpacked
from devicerules.rules.vocabulary import Cleared, Fill, Placed, needs_single, op, widened
from devicerules_gpu.devices.accumulator import Accumulator
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.dtypes import is_half
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Shape

__estimates_sizes__ = True  # it compares them only to choose a faster way; see `sizes/size.py`

Edge = tuple[int, Formula, Saved]
"""An operand's slot, its pullback, and what that pullback saved."""


@lru_cache(maxsize=1 << 10)
def pull_for(operation: Operation, pullbacks: tuple[Formula, ...], first: int) -> Pull:
    """For records whose differentiated operands have these pullbacks, and start at position `first`."""
    is_linear, in_single = operation.form == "linear", needs_single(operation)

    def pull(backward: Backward, delta: Cotangent, record: Record) -> None:
        like, _, parents, *saved = record
        value, mask, owned, holes = delta, None, False, []
        if type(delta) is Accumulator:
            (value, mask, owned), holes = delta.total(is_linear and operation.is_write), delta.holes
            if in_single and is_half(like.dtype):
                value, saved = widened(value), [tuple(map(widened, kept)) for kept in saved]
            if is_linear:
                value = op.broadcast(value, like.shape)
        edges = list(zip(parents, pullbacks, saved))
        if operation.is_write:
            _pull_write(backward, like, edges, first == 0, (value, mask, owned, holes))
        elif is_linear:
            for slot, pullback, kept in edges:
                _route(backward, slot, pullback(value if mask is None else Masked(value, mask), *kept), value)
        else:
            if operation.has_partials and parents[1:] == parents[:1] and like.size >= like.device.fuses_from:
                edges = [(parents[0], _summed(*pullbacks, len(saved[0])), saved[0] + saved[1])]
            for edge in edges:
                _pull_dense(backward, edge, like, operation.has_partials, value, mask)
        if isinstance(like.device, LazyDevice):
            backward.settle(like.device)

    pull.is_write = operation.is_write  # type: ignore[attr-defined]
    return pull


@lru_cache(maxsize=1 << 10)
def _summed(first: Formula, second: Formula, split: int) -> Formula:
    """For an operand that stands twice, as in `x * x`: one kernel then does for both."""
    return lambda delta, *saved: first(delta, *saved[:split]) + second(delta, *saved[split:])


def _route(backward: Backward, slot: int, result: Value, source: Value, copy: bool = False) -> None:
    """Add what a linear pullback made of `source`. With `copy`, the sum may keep no view of that."""
    kind, target = type(result), backward.records[slot][0]
    if kind is Fill:
        backward.add(slot, *unpacked(result.value))
    elif kind is Placed:
        backward.place(slot, *unpacked(result.value), result.at)
    elif kind not in NUMBERS:
        result = _fitted(result, result.shape, target)
        fresh = _is_fresh(unpacked(result)[0], source, target)
        backward.add(slot, *unpacked(op.copy(result) if copy and not fresh else result), fresh)


def _pull_write(
    backward: Backward, like: Spec, edges: Sequence[Edge], has_array: bool,
    total: tuple[Value, Value, bool, list[Index]],
) -> None:  # fmt: skip
    """The array comes last, so that it can take over the buffer when the value has had its part."""
    value, mask, owned, holes = total
    delta = value if mask is None else Masked(value, mask)
    for slot, pullback, saved in edges[has_array:]:
        _route(backward, slot, pullback(delta, *saved), value, copy=owned)
    for slot, pullback, saved in edges[:has_array]:
        if type(result := pullback(delta, *saved)) is not Cleared:
            backward.hand_back(slot, *total)
        elif not result.at.covers(like.shape):
            holes.append(result.at)
            cleared = (op.set_in_place if owned else op.setindex)(value, 0, result.at)
            backward.hand_back(slot, cleared, mask, True, holes)


def _pull_dense(backward: Backward, edge: Edge, like: Spec, partial: bool, value: Value, mask: Value) -> None:
    slot, pullback, saved = edge
    target = backward.records[slot][0]
    if max(like.size, target.size) >= like.device.fuses_from and _may_fuse(
        backward, slot, value, mask, *saved
    ):
        so_far = (
            backward.accumulator(slot).withdraw() if mask is None and slot in backward.cotangents else None
        )
        result, mask = fused(
            _contribution, like.device, pullback, like, target, partial, so_far, value, mask, *saved
        )
    else:
        so_far = None
        result, mask = _contribution(pullback, like, target, partial, None, value, mask, *saved)
    if result is not None:
        backward.add(slot, result, mask, result is not so_far and _is_fresh(result, value, target))


def _may_fuse(backward: Backward, slot: int, *values: Value) -> bool:
    so_far = backward.cotangents.get(slot)
    values += (so_far.so_far if type(so_far) is Accumulator else so_far,)
    values += tuple([array for x in values if type(x) is Index for array in x.arrays])
    return context.fusing and context.graph is None and not any(isinstance(x, Traced) for x in values)


def _contribution(
    pullback: Formula, like: Spec, target: Spec, partial: bool, so_far: Value, value: Value, mask: Value,
    *saved: Value,
) -> tuple[Value, Value]:  # fmt: skip
    """What one operand gets, added to `so_far`: a value, which is None for zero, and a mask."""
    if not partial:  # only a product with a partial derivative can take a fill as it is
        value = op.broadcast(value, like.shape)
    delta = value if mask is None else Masked(value, mask)
    if partial and "c" in (like.dtype.kind, target.dtype.kind):
        result = op.conj(pullback(op.conj(delta), *saved))
    else:
        result = pullback(delta, *saved)
    if type(result) in NUMBERS:  # a formula is linear in the cotangent, so this is zero
        return so_far, None
    result = _fitted(result, like.shape if partial else result.shape, target)
    return unpacked(result if so_far is None else so_far + result)


def _fitted(cotangent: Value, shape: Shape, target: Spec) -> Value:
    """A cotangent that stands for `shape`, summed over the axes that `target` lacks, and cast."""
    if shape and shape != target.shape:
        axes = tuple([axis for axis, n in enumerate(target.shape) if n == 1 and shape[axis] != 1])
        if axes or not target.shape:
            cotangent = op.sum(op.broadcast(cotangent, shape), axes or None)
    return op.cast(cotangent, target.dtype)


def _is_fresh(result: Value, delta: Value, target: Spec) -> bool:
    """Whether a pullback's result is a whole new buffer. An outer tape may have saved a traced one."""
    if result is delta or isinstance(result, Traced) or result.shape != target.shape:
        return False
    return target.device.owns(result)
