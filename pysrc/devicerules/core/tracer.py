"""The array that a transformed function sees: NumPy's views and writes, on top of values that never change.

A write replaces a tracer's value. The first one copies, and later ones reuse that private copy until
the whole of it is read, since from then on a tape may have saved it. Reading a part copies that part.
`devicerules.numpy` supplies the operators and methods.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any, NoReturn

import numpy as np

from devicerules.core.advice import dropped_gradient, plain_target, suggestion
from devicerules.core.context import context
from devicerules.core.copies import Writes
from devicerules.core.folding import folded
from devicerules.core.graph import Node
from devicerules.core.primitive import (
    Batched,
    Differentiated,
    Operation,
    Traced,
    Value,
    carries_gradient,
    innermost,
    op,
    spec_of,
    table,
)
from devicerules.core.rivals import Rivals, Spoiled, next_time
from devicerules_gpu.devices import CPU, device_of_type
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.dtypes import is_numeric
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, TracerError, in_library
from devicerules_gpu.indexing import WHOLE, Index, Step
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.shapes import Shape, inverse
from devicerules_gpu.sizes.size import estimate

PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
"""What a `Number` stands for, by the kind of its dtype."""


class Store:
    """The contents of an array, shared with its views."""

    __slots__ = ("borrowed", "layout", "private", "rivals", "value", "version", "writes")

    def __init__(self, value: Value, borrowed: bool = False) -> None:
        self.value, self.private = value, False
        self.version = 0
        """The time of the last write, if there was one."""
        self.borrowed = borrowed
        """The value is the user's plain array, which they may overwrite at any time."""
        self.layout: Layout | None = None
        """Where NumPy would have the elements, if it would leave gaps between them."""
        self.writes: Writes | None = None
        self.rivals: Rivals | None = None


class Window(Store):
    """A view in NumPy that no path describes, such as `x[argmax(y)]` or `z.real`. It reads the whole
    array again when that has changed, and writes back to it."""

    def __init__(
        self,
        whole: "Tracer",
        look: Callable[["Tracer"], Value],
        put: Callable[[Value], tuple[Value, Index]],
    ) -> None:
        self.whole, self.look, self.put = whole, look, put
        self.private, self.borrowed, self.layout = False, False, None
        outer = whole._shared()
        self.root: Store = outer.root if type(outer) is Window else outer
        self._cached = look(whole), self.version
        self._held = False
        self.seen: int = _check_writes(whole)

    @property
    def writes(self) -> Writes | None:  # type: ignore[override]
        return self.root.writes

    @property
    def version(self) -> int:  # type: ignore[override]
        return self.root.version

    @property
    def value(self) -> Value:
        if self._held:
            return self._cached[0]
        always = self.root.borrowed
        store: Store = self
        stale: list[Window] = []
        while type(store) is Window and (always or store._cached[1] != store.version):
            stale.append(store)
            store = store.whole._shared()
        try:
            for window in reversed(stale):  # outermost first, so that a long chain needs no recursion
                version = -1 if always or context.enclosing else window.version
                window._cached, window._held = (window.look(window.whole), version), True
        finally:
            for window in stale:
                window._held = False
        return self._cached[0]


class Tracer:
    __slots__ = ("_store", "_value")
    _writable = True
    _permuted = False
    """Whether NumPy might have its axes in memory in another order than C's."""

    def __init__(self, value: Value, store: Store | None = None) -> None:
        self._value = value  # None when reading takes more than this
        self._store = store  # made on demand; a 0-d tracer without one is a scalar, which nothing can change

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this, so that a user's `isinstance(x, np.ndarray)` takes its usual branch.

        Array libraries, which would go on to read its memory, get the truth. So does anyone after the call.
        """
        if context.device is None or in_library(sys._getframe(1)):
            return type(self)
        like = self._like
        if type(self) is Number:
            return PYTHON_TYPES[like.dtype.kind]
        if like.device is CPU:
            return like.dtype.type if is_immutable(self) else np.ndarray
        return like.device.type_shown_to(sys._getframe(1)) or type(self)

    @property
    def _like(self) -> Spec:
        value = self._value if self._store is None else self._store.value
        return value.like if isinstance(value, Traced) else spec_of(value)

    def _read(self) -> Value:
        store = self._store or self._shared()
        if store.borrowed:
            return _secured(store.value)
        if store.writes:
            _check_writes(self)
        store.private = False
        if type(store) is not Window:
            self._value = store.value
        return store.value

    def _shared(self) -> Store:
        if self._store is None:
            self._store = Store(self._value)
        return self._store

    def _path(self) -> tuple["Tracer", Index]:
        return self, WHOLE


class View(Tracer):
    """A base and a path. It reads the base when it is used, so it sees every write."""

    __slots__ = ("_base", "_cached", "_index", "_permuted", "_seen", "_shape", "_version", "_writable")
    _store: Store
    _base: Tracer
    _index: Index

    def __init__(self, of: Tracer, index: Index, shape: Shape) -> None:
        self._base, self._index = located(of, index) if type(of) is View else (of, index)
        self._shape, self._permuted, self._writable = shape, of._permuted, of._writable
        self._value, self._store, self._version = None, self._base._store or self._base._shared(), -1
        self._cached: Value = None
        self._seen: int = _check_writes(of) if self._store.writes else 0

    @property
    def _like(self) -> Spec:
        like = value.like if isinstance(value := self._store.value, Traced) else spec_of(value)
        return spec(self._shape, like.dtype, like.device)

    def _read(self) -> Value:
        store = self._store
        if store.borrowed:
            return peek(self._base, self._index)
        if self._version != store.version:
            if store.writes:
                _check_writes(self)
            # What a body reads is a value of that body alone.
            self._cached = peek(self._base, self._index)
            self._version = -1 if context.enclosing else store.version
        return self._cached

    def _path(self) -> tuple[Tracer, Index]:
        return self._base, self._index


class Number(Tracer):
    """A traced Python number, whose dtype tells of which type. It takes the precision of the array that
    it meets."""

    __slots__ = ()

    def __init__(self, value: Value) -> None:
        super().__init__(None, Store(value))

    def _read(self) -> Value:
        return self._shared().value


TRACED_TYPES = (Tracer, Traced)


class Shapeless:
    """An array with no one shape, which nothing may take for a constant. See `numpy/_padded.py`."""

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError


def is_array(x: object) -> bool:
    if isinstance(x, Tracer) or device_of_type(type(x)) is not None:
        return True
    return isinstance(x, Shapeless) and x._refuse()


def like_of(x: Any) -> Spec:
    """The spec of a tracer or a plain array, without reading it."""
    return x._like if isinstance(x, Tracer) else spec_of(x)


def is_immutable(x: Tracer) -> bool:
    """Whether NumPy would have a scalar here, not an array."""
    return type(x) is Number or (x._store is None and not x._value.shape)


def root_of(x: Tracer) -> Tracer:
    """The array that a write to `x` changes."""
    while type(store := (x := x._path()[0])._shared()) is Window:
        x = store.whole
    return x


def is_written(x: Tracer) -> bool:
    return x._store is not None and x._store.version > 0


def kind_of(x: Any) -> Callable[[Value], Tracer]:
    """What makes a tracer that is a Python number, a NumPy scalar or an array, as `x` is."""
    if type(x) is np.ndarray:
        return _array
    if type(x) in (Number, float, complex):
        return Number
    scalar = is_immutable(x) if isinstance(x, Tracer) else isinstance(x, np.generic)
    return Tracer if scalar else _array


def _array(value: Value) -> Tracer:
    return Tracer(value, None if value.shape else Store(value))


def wrap(value: Value) -> Any:
    """A result as the user gets it: a tracer inside a transform, and a plain array outside."""
    return Tracer(value) if context.device is not None or isinstance(value, Traced) else value


def wrap_array(value: Value) -> Any:
    """The same, for an array that can be written to even if it is 0-d."""
    if context.device is not None or isinstance(value, Traced):
        return Tracer(value, Store(value))
    return np.asarray(value) if isinstance(value, np.generic) else value


def borrow(x: Any) -> Tracer:
    """A tracer that stands for `x`, which may be one already."""
    if isinstance(x, Tracer):
        return x
    if context.graph is not None:
        context.graph.borrow(plain(x))
    return Tracer(None, Store(plain(x), borrowed=True))


def plain(x: Any) -> Value:
    """A device's array as the primitives can take it."""
    if type(x) is np.ndarray and x.dtype.isbuiltin and is_numeric(x.dtype):
        return x
    if not isinstance(x, np.ndarray):
        return x
    if not is_numeric(x.dtype):
        raise ArgumentTypeError(
            f"An array of dtype {x.dtype} holds no numbers that can be computed with.",
            "Cast numbers with astype(float), and turn labels into integers or a mask beforehand.",
        )
    if hasattr(x, "mask") or _has_own_arithmetic(type(x)):  # type: ignore[arg-type]
        raise ArgumentTypeError(
            f"A {type(x).__name__} has arithmetic of its own, which a traced array would not follow.",
            "Convert it with np.asarray, and use xp.where in place of a mask.",
        )
    return np.asarray(x) if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


@cache
def _has_own_arithmetic(kind: type) -> bool:
    operators = "add sub mul truediv floordiv mod pow matmul".split()
    names = ["array_ufunc", "array_function", "neg", *operators, *(f"r{name}" for name in operators)]
    return any(getattr(kind, f"__{name}__") is not getattr(np.ndarray, f"__{name}__") for name in names)


def read(x: Any) -> Value:
    """The present value of a tracer or a plain array. Later writes to `x` do not change it."""
    if isinstance(x, Tracer):
        return x._read() if x._value is None else x._value
    return _secured(plain(x))


def read_undifferentiated(x: Any) -> Value:
    """The same without its derivatives, even if those have ended."""
    if not isinstance(x, Tracer):
        return read(x)
    base, index = x._path()
    value = base._value if base._store is None else base._store.value
    if not isinstance(value, Differentiated):
        return read(x)
    while isinstance(value, Differentiated):
        value = value.value
    return peek(Tracer(value), index)


def _secured(array: Value) -> Value:
    if context.program and type(array) is np.ndarray and (device := context.device or CPU) is not CPU:
        moved = device.upload(array.astype(device.nearest(array.dtype)))  # a NumPy program's constant
        return moved if context.graph is None else context.graph.constant(moved)
    if context.graph is not None:
        return context.graph.capture(array)
    return (device_of_type(type(array)) or CPU).snapshot(array) if context.device else array


def located(x: Tracer, index: Index) -> tuple[Tracer, Index]:
    """The base of `x`, and what `index` into `x` is there."""
    if type(x) is not View:
        return x, index
    base, path = x._base, x._index
    index = path.then(index)
    # A path must not grow with a loop, and a part of a broadcast must cost no more than that part.
    count = len(index.steps)
    if (count > 8 and count > 8 + 3 * len(x._like.shape)) or (count > 1 and _repeats(path)):
        shape = base._like.shape
        layout = Layout.dense(shape).follow(index.steps)
        if layout is not None and (steps := layout.path(shape)) is not None:
            return base, Index(steps, index.arrays)
    return base, index


def select(x: Tracer, index: Index, is_use: bool = True) -> Value:
    """The present value of `x` at `index`, at the cost of that part alone.

    A view or a window that only keeps up with `x` is no use of `x` by the user.
    """
    if is_use and x._store and x._store.writes:
        _check_writes(x)
    base, index = located(x, index) if type(x) is View else (x, index)
    steps, store = index.steps, base._store or base._shared()
    if len(steps) == 1 and steps[0][0] == "slice" and not store.borrowed and not index.arrays:
        return (op.getcopy if store.private else op.getindex)(store.value, index)
    if "broadcast" in (kinds := dict(steps)):  # so no index can stand for it
        first = [kind for kind, _ in steps].index("broadcast")
        value = _follow(peek(base, Index(steps[:first])), steps[first:])
        return op.getindex(value, Index((), index.arrays)) if index.arrays else value
    value = context.graph.capture(store.value) if store.borrowed and context.graph else store.value
    if "reshape" in kinds:
        value = _reshapeable(store, value, steps)
    if index.arrays:
        return op.getindex(value, index)
    if store.private and len(steps) > 1:
        return op.getcopy(value, index)
    if len(steps) > 1 and estimate(prod(index.viewed(value.shape))) < estimate(prod(value.shape)):
        value = op.getindex(value, index)
    else:
        value = _follow(value, steps)
    if store.borrowed and context.graph is None:
        return _secured(value)
    return op.copy(value) if store.private else value


peek = partial(select, is_use=False)


def _reshapeable(store: Store, value: Value, steps: tuple[Step, ...]) -> Value:
    """The store's value, copied once and for all if each read through these steps would copy it."""
    data = value
    while isinstance(data, Differentiated):
        data = data.value
    if not hasattr(data, "strides") or data.flags.c_contiguous or Layout.of(data).follow(steps):
        return value
    if type(store) is Window or store.borrowed or context.enclosing:
        return value
    store.value = op.copy(value)
    return store.value


def _repeats(index: Index) -> bool:
    return index.row is None and "broadcast" in dict(index.steps)


def _follow(value: Value, steps: tuple[Step, ...]) -> Value:
    for step in steps:
        kind, argument = step
        value = op.getindex(value, Index((step,))) if kind == "slice" else getattr(op, kind)(value, argument)
    return value


def write(x: Tracer, update: Operation, value: Value, index: Index) -> None:
    """Apply an update to `x`. The value has the dtype of `x` and fits what `index` selects."""
    writer = x
    while True:
        if not x._writable:
            raise ArgumentError("assignment: this view is read-only, as in NumPy.", "Write to its copy().")
        base, index = located(x, index) if type(x) is View else (x, index)
        store = base._store or base._shared()
        if store.borrowed:
            raise plain_target()
        if type(store) is not Window and (context.enclosing or store.rivals):
            _note_write(base, store)
        if store.private and index.row is not None and update is table.setindex:
            new, private = op.set_in_place(store.value, value, index), True
        else:
            new, private = _updated(store, update, value, index)
        if type(store) is not Window:
            break
        x, update, (value, index) = store.whole, table.setindex, store.put(new)
    store.value, store.private, store.version, base._value = new, private, next_time(), None
    if store.writes or (new.like if isinstance(new, Traced) else spec_of(new)).device.name == "mlx":
        store.writes = store.writes or Writes(base, new.shape)
        store.writes.add(writer, index.steps)


def _note_write(base: Tracer, store: Store) -> None:
    """A body that writes to an array from outside must carry it. See `transforms/control/tracing.py`."""
    if store.rivals:
        store.rivals.spoil()
    data = innermost(store.value)
    if context.overwritten is not None and (type(data) is not Node or data.level.depth < context.enclosing):
        context.overwritten.setdefault(store, (base, store.value, store.version))
        store.private = False


def replace(base: Tracer, value: Value, version: int | None = None) -> None:
    """Give an array new contents; or with a version, those that it had then."""
    store = base._shared()
    if type(store.value) is Spoiled:
        return
    if (context.enclosing or store.rivals) and version is None:
        _note_write(base, store)
    store.value, store.private, base._value = value, False, None
    store.version = next_time() if version is None else version


def _updated(store: Store, update: Operation, value: Value, index: Index) -> tuple[Value, bool]:
    """The store's next value, and whether nothing else refers to that."""
    old = store.value
    if update is table.setindex and index.row is None and not index.arrays and hasattr(value, "shape"):
        if not index.steps:
            return op.broadcast(value, old.shape), False
        if len(index.steps) == 1 and index.steps[0][0] == "transpose" and value.shape:
            return op.broadcast(op.transpose(value, inverse(index.steps[0][1])), old.shape), False
    if update.is_write:
        in_place = op.set_in_place if update is table.setindex else op.add_in_place
        return (in_place if store.private else update.apply)(old, value, index), True
    if update is table.mulindex:  # the pullbacks of the rest save their result
        return op.mulindex(old, value, index), False
    return update.apply(old, value, index, True), False


def _check_writes(x: Tracer) -> int:
    """Warn if `x` has seen a write that it would not have on MLX. Return how many there have been."""
    store = x._shared()
    if (writes := store.writes) is None:
        return 0
    if type(x) is View:
        x._seen = writes.check_view(x, () if type(store) is Window else x._index.steps, x._seen)
        return x._seen
    if type(store) is Window:
        store.seen = writes.check_view(x, (), store.seen)
        return store.seen
    return writes.check_whole()


def unwritable(value: Any) -> Any:
    """Values never change, so outsiders get a view that they cannot write to, or a copy."""
    if not isinstance(value, np.ndarray):
        return value if isinstance(value, np.generic) else op.copy(value)
    value = value.view()
    value.setflags(write=False)
    return value


def concrete(x: Any, use: str) -> Value:
    """The device's own array behind `x`, for a use that no gradient can follow."""
    value = read(x)
    if carries_gradient(value):
        raise dropped_gradient(use, spec_of(value))
    if isinstance(value, Node):
        if (data := folded(value)) is None:
            raise value.level.unknown(use, value)
        return data
    if type(value) is Batched:
        raise TracerError(
            f"{use} needs the data of an array ({value.like}), which differs between the examples of vmap.",
            f"{suggestion()}Branch with dr.cond or xp.where, and index a plain array with "
            "xp.asarray(plain)[i].",
        )
    return value
