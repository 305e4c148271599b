"""From NumPy's keys, basic and advanced, to the index that primitives take."""

from typing import Any, NamedTuple

import numpy as np

from devicerules.core.context import context
from devicerules.core.folding import folded
from devicerules.core.graph import Node, note_want_of_data
from devicerules.core.primitive import Traced, Value, mixed_devices, spec_of
from devicerules.core.tracer import Number, Tracer, concrete, is_array, is_immutable, read, wrap
from devicerules.numpy._operands import INTP, as_array, operands, upload
from devicerules.rules.vocabulary import aligned, op
from devicerules_gpu import shapes
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.errors import ArgumentError, BadIndexError, DeviceError
from devicerules_gpu.indexing import Index, Step, basic, out_of_range, resolve, shape_after
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.size import INTEGERS, Size, is_flexible
from devicerules_gpu.sizes.spans import span

_BASIC = (*INTEGERS, slice, type(None), type(...))


class Selection(NamedTuple):
    at: Index
    order: tuple[int, ...] | None = None
    """An index puts its arrays' axes first. This transposes them to where NumPy has them."""
    scalar: bool = False


def selection(like: Spec, key: Any) -> Selection:
    if found := basic(like.shape, key):
        return Selection(found[0], scalar=found[2])
    items = [_item(item, like.device) for item in (key if type(key) is tuple else (key,))]
    if all(type(item) in _BASIC for item in items):
        resolved = resolve(like.shape, tuple(items))
        scalar = len(items) == len(like.shape) and all(type(item) in INTEGERS for item in items)
        return Selection(Index((_simplest(like.shape, resolved),)), scalar=scalar)
    return _advanced(like, items)


def checked_when_run(shape: Shape, key: Any) -> Any:
    """Under `export`, an integer on a flexible axis is a requirement. But a guarded body may not run."""
    items = list(key) if type(key) is tuple else [key]
    places = [k for k, x in enumerate(items) if x is not None]
    if not all(type(x) in _BASIC for x in items) or len(places) > len(shape):
        return key
    gap = next((k for k, x in enumerate(items) if x is ...), len(items))
    for axis, k in enumerate(places):
        if type(items[k]) in INTEGERS and is_flexible(shape[axis if k < gap else axis - len(places)]):
            items[k] = Number(as_array(items[k], context.device or context.home, INTP))
    return tuple(items) if type(key) is tuple else items[0]


def _item(item: Any, device: Device) -> Any:
    if type(item) in _BASIC:
        return item
    if isinstance(item, Tracer):
        value = read(item)
    elif isinstance(item, np.integer):
        return int(item)
    elif is_array(item) and not isinstance(item, np.generic):
        value = read(item)
    elif isinstance(item, (list, tuple, range, bool, np.bool_)):
        if isinstance(item, (list, tuple)) and any(isinstance(x, (Tracer, Size)) for x in item):
            value = operands("indexing", [item], device).values[0]
        else:
            host = np.asarray(item)
            return _Listed(host if host.size else host.astype(INTP))
    elif hasattr(item, "__index__"):
        return item.__index__()
    else:
        raise BadIndexError(f"indexing: a {type(item).__name__} is not an index.")
    if spec_of(value).device is not device:
        raise mixed_devices("indexing", [device, spec_of(value).device])
    return value


class _Listed(NamedTuple):
    """An index written in Python. It is known on the host, so it is checked there."""

    host: np.ndarray

    @property
    def shape(self) -> Shape:
        return self.host.shape


def _dtype(item: Any) -> np.dtype[Any]:
    return item.host.dtype if type(item) is _Listed else spec_of(item).dtype


def _simplest(lengths: Shape, key: tuple[Any, ...]) -> Step:
    """A key that only adds axes is a reshape, whose gradient needs no buffer."""
    if [item for item in key if item is not None] == list(map(span, lengths[: len(key) - key.count(None)])):
        return ("reshape", shape_after(lengths, ("slice", key)))
    return ("slice", key)


def _advanced(like: Spec, items: list[Any]) -> Selection:
    def width(item: Any) -> int:
        if type(item) in _BASIC:
            return item is not None and item is not ...
        return len(item.shape) if _dtype(item).kind == "b" else 1

    spare = len(like.shape) - sum(map(width, items))
    if spare < 0:
        raise BadIndexError(
            f"indexing: {len(like.shape) - spare} indices are too many for shape {like.shape}."
        )
    plain: list[Any] = []
    arrays: dict[int, Value] = {}  # by their axis in the sliced array
    advanced: list[int] = []  # beside arrays, NumPy counts integers as advanced too
    source = target = first = 0
    for place, item in enumerate(items):
        if type(item) in INTEGERS or type(item) not in _BASIC:
            first = first if advanced else target
            advanced.append(place)
        if type(item) in _BASIC:
            plain.append(item)
            source += spare if item is ... else width(item)
            target += spare if item is ... else type(item) not in INTEGERS
            continue
        lengths = like.shape[source : source + width(item)]
        for array in _integer_arrays(item, lengths, source, like.device):
            plain.append(slice(None) if lengths else None)
            arrays[target] = array
            target += 1
        source += len(lengths)
    key = resolve(like.shape, tuple(plain))
    rank = len(shape_after(like.shape, ("slice", key)))
    steps: list[Step] = [] if key == tuple(map(span, like.shape[: len(key)])) else [("slice", key)]
    if list(arrays) != list(range(len(arrays))):
        steps.append(("transpose", (*arrays, *(axis for axis in range(rank) if axis not in arrays))))
    try:
        points = len(shapes.broadcast("indexing", [array.shape for array in arrays.values()]))
    except ArgumentError:
        found = " and ".join(str(array.shape) for array in arrays.values())
        raise BadIndexError(f"indexing: index arrays of shapes {found} do not broadcast together.") from None
    index = Index(tuple(steps), tuple(aligned(array, points) for array in arrays.values()))
    total = points + rank - len(arrays)
    if first == 0 or points == 0 or advanced[-1] - advanced[0] >= len(advanced):
        return Selection(index)
    return Selection(index, (*range(points, points + first), *range(points), *range(points + first, total)))


def _integer_arrays(item: Any, lengths: Shape, axis: int, device: Device) -> list[Value]:
    dtype = _dtype(item)
    if dtype.kind == "b":
        if item.shape != lengths:
            raise BadIndexError(
                f"indexing: a mask of shape {item.shape} does not match axes of shape {lengths}."
            )
        if type(item) is _Listed:
            return [upload(found, device) for found in np.nonzero(np.atleast_1d(item.host))]
        return true_positions(op.reshape(item, item.shape or (1,)), "indexing with a mask")
    if dtype.kind not in "iu":
        raise BadIndexError(
            f"indexing: an index array must be of integers or booleans, not {dtype}.",
            "Cast it: i.astype(int).",
        )
    if type(item) is not _Listed:
        return [item if dtype.kind == "i" and dtype.itemsize >= 4 else op.cast(item, INTP)]
    is_fixed = not is_flexible(lengths[0])  # or else the exported function checks
    if is_fixed and (bad := item.host[(item.host >= lengths[0]) | (item.host < -lengths[0])]).size:
        raise out_of_range(bad[0], axis, lengths[0])
    return [upload(item.host, device)]


def may_count(device: Device) -> bool:
    """Whether a count may be read on the host, to decide a shape."""
    note_want_of_data()
    return context.graph is None and device.shapes_may_depend_on_data


def require_counting(use: str, device: Device, fix: str) -> None:
    if not may_count(device):
        place = "under compile" if context.graph is not None else f"on the {device.name} device"
        raise DeviceError(f"{use} gives a shape that depends on data, which is not possible {place}.", fix)


def constant_mask(mask: Value) -> np.ndarray | None:
    """The mask on the host: under a graph if no argument has a say in it, or in a NumPy program on MLX."""
    if context.program and context.graph is None and isinstance(device := spec_of(mask).device, LazyDevice):
        return None if isinstance(mask, Traced) else device.download(mask)
    known = folded(mask) if type(mask) is Node else None
    return None if known is None else spec_of(known).device.download(known)


def true_positions(mask: Value, use: str) -> list[Value]:
    device = spec_of(mask).device
    if (known := constant_mask(mask)) is not None:
        return [upload(found, device) for found in np.nonzero(known)]
    require_counting(use, device, "Keep the shape and select with xp.where(mask, x, 0) instead.")
    return list(device.lib.nonzero(concrete(wrap(mask), use)))


def all_integers(key: Any) -> bool:
    """Whether each array in the key is one that NumPy would have as a scalar."""
    items = key if type(key) is tuple else (key,)
    arrays = [item for item in items if type(item) not in _BASIC and not isinstance(item, np.integer)]
    return all(isinstance(x, Tracer) and is_immutable(x) and x._like.dtype != bool for x in arrays)
