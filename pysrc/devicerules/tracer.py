"""The array that a transformed function sees: NumPy's views and writes, on top of values that never change.

A write replaces a tracer's value. The first one copies, and later ones reuse that private copy until
the whole of it is read, since from then on a tape may have saved it. Reading a part copies that part.
`devicerules.numpy` supplies the operators and methods.
"""

import itertools
from math import prod
from typing import Any

import numpy as np

from devicerules.context import context
from devicerules.primitive import Traced, Value, carries_gradient, spec_of
from devicerules.vocabulary import op
from devicerules_gpu.devices import device_of_type
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, TracerError
from devicerules_gpu.indexing import WHOLE, Index, Step
from devicerules_gpu.shapes import Shape
from devicerules_gpu.spec import Spec

next_time = itertools.count(1).__next__


class Store:
    """The contents of an array, shared with its views."""

    __slots__ = ("borrowed", "private", "value", "version")

    def __init__(self, value: Value, borrowed: bool = False) -> None:
        self.value, self.private = value, False
        self.version = 0
        """The time of the last write, if there was one."""
        self.borrowed = borrowed
        """The value is the user's plain array, which they may overwrite at any time."""

    def current(self) -> Value:
        """The value, for an operation that keeps no reference to it."""
        if self.version in context.unreadable:
            raise TracerError(
                "checkpoint: the function reads an array that was written to after its first run.",
                "Pass the array as an argument.",
            )
        return context.graph.capture(self.value) if self.borrowed and context.graph else self.value

    def replace(self, value: Value, private: bool) -> None:
        self.value, self.private = value, private
        self.version = next_time()


class Window(Store):
    """What traced integers pick out of an array, as in `x[argmax(y)]`. NumPy gives a view there, so this
    reads that array when it has changed, and writes back to it."""

    def __init__(self, whole: "Tracer", index: Index) -> None:
        self.whole, self.index, self.private, self.borrowed = whole, index, False, False
        self._cached = select(whole, index), self.version

    @property
    def version(self) -> int:  # type: ignore[override]
        return self.whole._shared().version

    @property
    def value(self) -> Value:
        if context.forgetting or self.whole._shared().borrowed:
            return select(self.whole, self.index)
        if self._cached[1] != self.version:
            self._cached = select(self.whole, self.index), self.version
        return self._cached[0]

    def replace(self, value: Value, private: bool) -> None:
        write(self.whole, "setindex", value, self.index)


class Tracer:
    __slots__ = ("_store", "_value")

    def __init__(self, value: Value, store: Store | None = None) -> None:
        self._value = value  # None when reading takes more than this
        self._store = store  # made on demand; a 0-d tracer without one is a scalar, which nothing can change

    def __repr__(self) -> str:
        return f"Tracer({self._like})"

    @property
    def _like(self) -> Spec:
        value = self._value if self._store is None else self._store.value
        return value.like if isinstance(value, Traced) else spec_of(value)

    def _read(self) -> Value:
        store = self._shared()
        if store.borrowed:
            return _secured(store.value)
        store.private = False
        # A checkpoint that runs again must come through here, to notice a write since its first run.
        if type(store) is not Window and not (context.tape and context.tape.checkpoints):
            self._value = store.value
        return store.current()

    def _shared(self) -> Store:
        if self._store is None:
            self._store = Store(self._value)
        return self._store

    def _path(self) -> tuple["Tracer", Index]:
        return self, WHOLE


class View(Tracer):
    """A base and a path. It reads the base when it is used, so it sees every write."""

    __slots__ = ("_base", "_cached", "_index", "_shape", "_version")
    _store: Store

    def __init__(self, of: Tracer, index: Index, shape: Shape) -> None:
        base, path = of._path()
        self._base, self._index, self._shape = base, path.then(index), shape
        self._value, self._store, self._version = None, base._shared(), -1
        self._cached: Value = None

    @property
    def _like(self) -> Spec:
        return self._base._like.with_shape(self._shape)

    def _read(self) -> Value:
        store = self._store
        if store.borrowed or context.forgetting:
            return _selected(self._base, self._index)
        if self._version != store.version:
            self._cached, self._version = _selected(self._base, self._index), store.version
        return self._cached

    def _path(self) -> tuple[Tracer, Index]:
        return self._base, self._index


class Number(Tracer):
    """A traced Python float. Like a float, it takes the precision of the array that it meets."""

    __slots__ = ()

    def __init__(self, value: Value) -> None:
        super().__init__(None, Store(value))

    def _read(self) -> Value:
        return self._shared().value


TRACED_TYPES = (Tracer, Traced)


def is_array(x: Any) -> bool:
    return isinstance(x, Tracer) or device_of_type(type(x)) is not None


def like_of(x: Any) -> Spec:
    """The spec of a tracer or a plain array, without reading it."""
    return x._like if isinstance(x, Tracer) else spec_of(x)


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
    return x if isinstance(x, Tracer) else Tracer(None, Store(plain(x), borrowed=True))


def plain(x: Any) -> Value:
    """A device's array as the primitives can take it."""
    if type(x) is np.ndarray and x.dtype.isbuiltin and x.dtype.kind in "biufc":
        return x
    if isinstance(x, np.ndarray):
        if isinstance(x, np.matrix) or hasattr(x, "mask") or x.dtype.kind not in "biufc":
            raise ArgumentTypeError(
                f"A {type(x).__name__} of dtype {x.dtype} is not an ordinary numeric array.",
                "Convert it with np.asarray, and use xp.where in place of a mask.",
            )
        return np.asarray(x) if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))
    return x


def read(x: Any) -> Value:
    """The present value of a tracer or a plain array. Later writes to `x` do not change it."""
    if isinstance(x, Tracer):
        return x._read() if x._value is None else x._value
    return _secured(plain(x))


def _secured(array: Value) -> Value:
    if context.graph is not None:
        return context.graph.capture(array)
    return spec_of(array).device.snapshot(array) if context.device else array


def select(x: Tracer, index: Index) -> Value:
    """The present value of `x` at `index`, at the cost of that part alone."""
    base, path = x._path()
    return _selected(base, path.then(index))


def _selected(base: Tracer, index: Index) -> Value:
    steps, store = index.steps, base._shared()
    if _repeats(index):  # so no index can stand for it
        value = _follow(read(base), steps)
        return op.getindex(value, Index((), index.arrays)) if index.arrays else value
    value = store.current()
    if index.arrays:
        return op.getindex(value, index)
    if index.row is not None or (len(steps) > 1 and prod(index.viewed(value.shape)) < prod(value.shape)):
        value = op.getindex(value, index)
    else:
        value = _follow(value, steps)
    if store.borrowed and context.graph is None:
        return _secured(value)
    return op.copy(value) if store.private else value


def _repeats(index: Index) -> bool:
    return index.row is None and "broadcast" in dict(index.steps)


def _follow(value: Value, steps: tuple[Step, ...]) -> Value:
    for step in steps:
        kind, argument = step
        value = op.getindex(value, Index((step,))) if kind == "slice" else getattr(op, kind)(value, argument)
    return value


def write(x: Tracer, word: str, value: Value, index: Index) -> None:
    """Apply the update `word` to `x`. The value has the dtype of `x` and fits what `index` selects."""
    base, path = x._path()
    store, index = base._shared(), path.then(index)
    if store.borrowed:
        raise plain_target()
    if _repeats(index):
        raise ArgumentError("assignment: a broadcast view is read-only.", "Write to its copy().")
    old = store.value
    if word == "setindex" and not index.steps and not index.arrays and hasattr(value, "shape"):
        store.replace(op.broadcast(value, old.shape), private=False)
    elif word in ("setindex", "addindex"):
        in_place = op.set_in_place if word == "setindex" else op.add_in_place
        store.replace((in_place if store.private else getattr(op, word))(old, value, index), private=True)
    else:  # their pullbacks save the result
        counts_itself = () if word == "mulindex" else (True,)
        store.replace(getattr(op, word)(old, value, index, *counts_itself), private=False)
    base._value = None


def unwritable(value: Any) -> Any:
    """Values never change, so outsiders get a view that they cannot write to, or a copy."""
    if not isinstance(value, np.ndarray):
        return value if isinstance(value, np.generic) else op.copy(value)
    value = value.view()
    value.setflags(write=False)
    return value


def plain_target() -> TracerError:
    return TracerError(
        "assignment: a plain array cannot hold a traced value, and its gradient would be lost.",
        "Make the buffer inside the function, with xp.zeros(...) or xp.array(buffer) from devicerules.numpy.",
    )


def concrete(x: Any, use: str) -> Value:
    """The device's own array behind `x`, for a use that no gradient can follow."""
    value = read(x)
    if carries_gradient(value):
        raise TracerError(
            f"{use} would drop the gradient of a traced array ({spec_of(value)}).",
            "Use devicerules.numpy: its functions take lists too, and xp.zeros(...) gives a buffer. "
            "If no gradient is wanted, pass dr.stop_gradient(x).",
        )
    if isinstance(value, Traced):
        raise value.level.unknown(use, value)
    return value
