"""One value for a variable that holds one of two, as the data decides."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from devicerules.core import scope, trees
from devicerules.core.bodies import Body, open_bodies
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Value, innermost, spec_of
from devicerules.core.rivals import Rivals
from devicerules.core.tracer import Number, Shapeless, Store, Tracer, is_immutable, like_of, root_of
from devicerules.frontend.control.variables import NOTHING, UNSET, UnsettledError
from devicerules.rules.vocabulary import op
from devicerules.transforms.compiling.guards.slots import MISSING
from devicerules.transforms.compiling.keys import same
from devicerules.transforms.control import carries
from devicerules.transforms.control.checks import raise_if
from devicerules_gpu.devices import Device
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import TracerError, users_line


def is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, Tracer):
        return True
    is_other = isinstance(leaf, Shapeless) or getattr(getattr(leaf, "dtype", None), "kind", "") in tuple(
        "OSUMm"
    )
    return not is_other and carries.is_numeric(leaf)


def is_mutable(leaf: Any) -> bool:
    """Whether it is an array, and no scalar."""
    return (
        not is_immutable(leaf) if isinstance(leaf, Tracer) else is_numeric(leaf) and not scope.is_scalar(leaf)
    )


def is_from_outside(store: Store, body: Body) -> bool:
    """Whether the array was there before the body began."""
    value = store.value
    for each in open_bodies():
        value = each.overwritten[store][1] if store in each.overwritten else value
        if each is body:
            break
    return type(data := innermost(value)) is not Node or data.level.depth < body.depth


def rivals_of(x: Tracer) -> dict[Any, Any]:
    """The arrays that it may be, itself too. Those that a finished or abandoned body made are no more."""
    store = root_of(x)._shared()
    others = store.rivals.arrays if store.rivals else {}
    return {store: root_of(x)} | {k: y for k, y in others.items() if k is None or not _has_ended(k)}


def _has_ended(store: Store) -> bool:
    return type(data := innermost(store.value)) is Node and not data.level.open


def link(x: Tracer, others: Iterable[Any]) -> None:
    """Note that the new array `x` may be any of the others, or a view of it."""
    loop, own, line = (
        next((each for each in open_bodies() if each.most != 1), None),
        x._shared(),
        users_line(),
    )
    found: dict[Any, Any] = {}
    for other in filter(is_mutable, others):
        if isinstance(other, Tracer) and other._writable and not root_of(other)._shared().borrowed:
            found |= rivals_of(other)
        else:
            found[None] = None
    for store, other in found.items():
        own.rivals = own.rivals or Rivals(line)
        # The next turn would read that one again before anything could spoil it.
        own.rivals.arrays[None if store is None or (loop and is_from_outside(store, loop)) else store] = other
        if store is not None:
            store.rivals = store.rivals or Rivals(line)
            store.rivals.arrays[own] = x
    if own.rivals:
        own.rivals.arrays.pop(own, None)


def described(x: Any) -> str:
    if x is MISSING or x is NOTHING:
        return "nothing"
    return (
        f"an array ({like_of(x)})"
        if is_mutable(x)
        else "a number"
        if is_numeric(x)
        else f"a {type(x).__name__}"
    )


def common_model(x: Any, y: Any, device: Device) -> Any:
    """Whichever of two numbers or arrays the other can be turned into; None if neither."""
    a, b = carries.like(x, device), carries.like(y, device)
    if a.shape != b.shape:
        return None
    if carries.absorbs(x, y, device) or carries.absorbs(y, x, device):
        return y if not carries.absorbs(x, y, device) or (carries.is_weak(x) and a is b) else x
    if a.dtype == b.dtype:
        return x if is_mutable(x) else y
    is_widening = a.dtype.kind == b.dtype.kind and is_inexact(a.dtype)
    if is_widening or not (is_mutable(x) or is_mutable(y) or "b" in (a.dtype.kind, b.dtype.kind)):
        wanted = device.nearest(np.result_type(a.dtype, b.dtype))
        return x if wanted == a.dtype else y if wanted == b.dtype else wanted.type()
    return None


class Joining:
    def __init__(self, condition: Value) -> None:
        self._condition, self._device = condition, spec_of(condition).device
        self._done: dict[tuple[int, int], Any] = {}

    def __call__(self, path: str, x: Any, y: Any) -> Any:
        """`x` if the condition holds, and otherwise `y`."""
        if x is UNSET or y is UNSET or x is y:
            return y if x is UNSET else x
        if any(z is MISSING or z is NOTHING for z in (x, y)):
            return self._if_there_is_one(path, x, y)
        if (id(x), id(y)) not in self._done:
            self._done[id(x), id(y)] = x, y, self._joined(path, x, y)
        return self._done[id(x), id(y)][2]

    def _if_there_is_one(self, path: str, x: Any, y: Any) -> Any:
        has_first = x is not MISSING and x is not NOTHING
        if (value := x if has_first else y) is not None:
            error = TracerError(
                f"`{path}` has no value after this, for these arguments.", "Give it one in every case."
            )
            raise_if(op.logical_not(self._condition) if has_first else self._condition, error)
        return value

    def _joined(self, path: str, x: Any, y: Any) -> Any:
        if is_numeric(x) and is_numeric(y):
            return self._selected(path, x, y)
        if same(x, y):
            return x
        firsts, seconds = trees.children(x), trees.children(y)
        if type(x) is not type(y) or list(firsts) != list(seconds) or not (firsts or type(x) in (list, dict)):
            raise _unlike(path, x, y)
        joined = trees.rebuilt(x, [self(f"{path}[{k!r}]", firsts[k], seconds[k]) for k in firsts])
        context.program.require_constant([x, y, joined], users_line())
        return joined

    def _selected(self, path: str, x: Any, y: Any) -> Any:
        if not isinstance(x, Tracer) and not is_mutable(x) and same(x, y):
            return x
        if (model := common_model(x, y, self._device)) is None:
            raise _unlike(path, x, y)
        dtype = carries.like(model, self._device).dtype
        context.program.mixed_kinds += (
            len({is_inexact(carries.like(z, self._device).dtype) for z in (x, y)}) - 1
        )
        first, second = (op.cast(carries.value_of(z, self._device), dtype) for z in (x, y))
        value = op.where(op.reshape(self._condition, (1,) * len(first.shape)), first, second)
        if not (is_mutable(x) or is_mutable(y)):
            return Number(value) if carries.is_weak(model) else Tracer(value)
        link(result := Tracer(value, Store(value)), (x, y))
        return result


def _unlike(path: str, x: Any, y: Any) -> UnsettledError:
    return UnsettledError(
        f"`{path}` holds {described(x)} in one case, and {described(y)} in another.",
        "Only numbers and arrays may depend on the data, and each must keep its shape and its dtype.",
    )
