"""How a derivative or `vmap` calls a function: on tracers, with the arguments safe from other writers."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from devicerules.autodiff.batching import Batch
from devicerules.core import locks, objects, orders, scope, sharing, trees
from devicerules.core.context import RunningTape, context
from devicerules.core.primitive import Differentiated, Level, Value, carries_gradient, spec_of
from devicerules.core.tracer import Tracer, is_array, is_written, kind_of, like_of, plain, read
from devicerules.transforms import boundary, rebuilt
from devicerules.transforms.boundary import Result
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import INEXACT_SCALARS, is_inexact
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, TracerError


def differentiated(arguments: tuple[Any, ...]) -> tuple[list[Any], trees.Structure]:
    """Flatten them. An object or a mapping that holds floating arrays is a tree too."""
    return objects.flatten(arguments, _is_floating)


def _is_floating(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return is_inexact(x.dtype)
    return is_array(x) and not scope.is_scalar(x) and is_inexact(like_of(x).dtype)


class Entrance:
    def __init__(self, device: Device, outlives_call: bool = False) -> None:
        self.device, self.outlives_call = device, outlives_call
        self._locks: list[locks.Lock] = []
        self._given: list[Any] = []
        self._tracers: list[Tracer] = []

    def enter(self, leaf: Any, activate: Callable[[Value, Spec], Value] | None = None) -> Any:
        """The leaf as the function sees it. If it is floating, `activate` gives it a derivative."""
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "SUTMm":  # text and times
            return leaf
        if type(leaf) is np.ndarray and context.device is None:
            value = self.held(plain(leaf))
        elif scope.is_scalar(leaf):
            if not activate or not isinstance(leaf, (float, complex, *INEXACT_SCALARS)):
                if activate and isinstance(leaf, np.generic) and leaf.dtype.isbuiltin == 2:  # as float8
                    raise ArgumentTypeError(f"A {leaf.dtype} scalar would get no gradient.", "Use float(x).")
                return leaf
            like = boundary.scalar_spec(leaf, self.device)
            return kind_of(leaf)(activate(boundary.scalar(leaf, like), like))
        elif is_array(leaf):
            value = read(leaf) if isinstance(leaf, Tracer) or context.device else self.held(plain(leaf))
            carries_gradient(value)  # raises if it has escaped from an earlier call
        elif activate and objects.holds(leaf, _is_floating):
            raise ArgumentTypeError(
                f"A {type(leaf).__name__} is not a tree, so the arrays in it would get no gradient.",
                "Convert it to a plain dict, list or tuple.",
            )
        else:
            return leaf
        like = spec_of(value)
        if activate and is_inexact(like.dtype):
            value = activate(value, like)
        self._given.append(leaf)
        self._tracers.append(kind_of(leaf)(value))
        return self._tracers[-1]

    def enter_part(self, array: Any, part: Callable[[Value], Value]) -> Tracer:
        """A part of the array as the function sees it. One with no axes is a scalar, as `array[k]` is."""
        if (whole := self.enter(array)) is array:
            raise ArgumentTypeError(
                f"An array of dtype {array.dtype} holds no numbers, so it cannot be mapped."
            )
        self._tracers[-1] = Tracer(part(read(whole)))
        return self._tracers[-1]

    @staticmethod
    def laid_out(entered: list[Any], leaves: list[Any]) -> Iterator[Any]:
        """In the leaves' orders in memory. That may record, so it waits until all have their derivatives."""
        for x, leaf in zip(entered, leaves):
            yield x if x is leaf else orders.laid_like(x, leaf)

    def held(self, array: Value) -> Value:
        """The array as it is now, until `release`."""
        if type(array) is not np.ndarray:
            device = spec_of(array).device
            return device.copy(array) if self.outlives_call or device.shares_host_memory else array
        if self.outlives_call or array.nbytes <= locks.SMALL:
            return array.copy()
        self._locks.append(locks.Lock(array))
        return array

    def call(
        self,
        f: Callable[..., Any],
        entered: Any,
        given: Any,
        has_objects: bool,
        level: Level,
        tape: RunningTape | None = None,
    ) -> tuple[list[Any], trees.Structure]:
        """The leaves and the structure of the result. `entered` and `given` are pairs of args and kwargs."""
        may_repeat = len(self._given) > 1 and len(set(map(id, self._given))) < len(self._given)
        copies = list(rebuilt.copies(given, entered)) if has_objects or may_repeat else None
        if has_objects:
            _refuse_bound_functions(copies or [])
        order, mapping = context.order, context.mapping
        context.order, context.mapping = order + (type(level) is not Batch), mapping or type(level) is Batch
        try:
            results = scope.call(_results_of, (f, *entered), {}, self.device, tape)
        finally:
            context.order, context.mapping = order, mapping
        if any(map(is_written, self._tracers)):
            self._refuse_shared()
        if copies:
            _pass_changes_on(copies, level)
        return results

    def _refuse_shared(self) -> None:
        written = [k for k, x in enumerate(self._tracers) if is_written(x)]
        if sharing.is_any_shared(written, self._given):
            raise ArgumentError(
                "The function writes to an argument that shares memory with another. "
                "A transform gives each its own copy, so the other would not see the write.",
                "Pass a copy, or write to one.",
            )

    def release(self) -> None:
        if self._locks and not all([lock.release() for lock in self._locks]):  # noqa: C419  (each must go)
            raise TracerError(
                "A large argument was overwritten while its derivative was being taken.", "Pass a copy of it."
            )


def _results_of(f: Callable[..., Any], args: Any, kwargs: Any) -> tuple[list[Any], trees.Structure]:
    leaves, structure = objects.flatten(f(*args, **kwargs), boundary.is_tracer)
    return [Result(read(x)) if isinstance(x, Tracer) else x for x in leaves], structure


def _refuse_bound_functions(copies: list[rebuilt.Copy]) -> None:
    """The function gets a copy of each object, which a method of the original would go around."""
    originals = {id(each.original) for each in copies if each.is_in_object and each.parts}
    stand_ins = {id(each.copy) for each in copies}

    def is_bound(x: Any) -> bool:
        return callable(x) and any(id(held) in originals for held in objects.bound_to(x))

    for each in copies:
        for (_, name), part in each.parts.items() if each.is_in_object else ():
            if objects.holds(part, is_bound, skip=stand_ins):
                raise ArgumentTypeError(
                    f"A {type(each.original).__name__}'s {name!r} holds a function bound to the object, "
                    "so what that function uses would get no gradient.",
                    "Make it a method, and call it through self.",
                )


def _pass_changes_on(copies: list[rebuilt.Copy], level: Level) -> None:
    """An object has state, such as a count or a cache, so what is assigned or written to it must last."""
    if any(each.has_changed for each in rebuilt.repeated(copies)):
        raise ArgumentError(
            "The function assigns to a container that it was given twice. "
            "A transform gives each its own copy, so the other would not see the change.",
            "Pass a copy, or assign to one.",
        )
    originals = {id(each.copy): each.original for each in copies}

    def left(x: Any) -> Any:
        if not isinstance(x, Tracer):
            return x
        if isinstance(level, Batch):
            raise boundary.shared_write("an object's attribute")
        value = read(x)
        return boundary.handed_out(
            value.value if isinstance(value, Differentiated) and value.level is level else value
        )

    def restored(tree: Any) -> Any:
        if id(tree) in originals or not objects.holds(tree, boundary.is_tracer):
            return originals.get(id(tree), tree)
        leaves, structure = objects.flatten(tree, boundary.is_tracer, skip=originals)
        return structure.unflatten([originals[id(x)] if id(x) in originals else left(x) for x in leaves])

    for each in copies:
        if each.is_in_object and each.has_changed:
            each.copy_back(restored)
        elif (
            each.is_in_object
            and not isinstance(level, Batch)  # vmap passes writes on itself
            and isinstance(each.copy, Tracer)
            and is_array(each.original)
            and is_written(each.copy)
        ):
            each.original[...] = left(each.copy)
