"""Moving arrays between devices and to the host. Nothing else in the library does."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.autodiff.batching import Batch
from devicerules.core import objects, scope, trees
from devicerules.core.context import context
from devicerules.core.primitive import Value, carries_gradient, detached, spec_of
from devicerules.core.tracer import Tracer, concrete, is_array, like_of, plain, read, wrap_array
from devicerules.rules.vocabulary import op
from devicerules.transforms import foreign
from devicerules_gpu import devices
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import ArgumentError, DeviceError, TracerError


def to_device(tree: Any, name: str) -> Any:
    """The tree with its arrays on the device `name`: "cpu", "cuda", "mlx", "strict" or "strict-metal".

    Dtypes are kept, or the error says why they cannot be. An array that is there already is not copied.
    """
    target = devices.named(name)

    def moved(leaf: Any) -> Any:
        if not is_array(leaf) or (like := like_of(leaf)).device is target:
            return leaf
        if (nearest := target.nearest(like.dtype)) != like.dtype:
            raise DeviceError(
                f"The {name} device has no {like.dtype}.", f"Cast first: x.astype(np.{nearest})."
            )
        array = concrete(leaf, "to_device") if isinstance(leaf, Tracer) else plain(leaf)
        return target.upload(like.device.download(array))

    return objects.map_leaves(moved, tree, lambda x: is_array(x) and like_of(x).device is not target)


def host_callback(function: Callable[..., Any], *args: Any, like: Any = None) -> Any:
    """Call `function` on NumPy copies of `args`, and bring its result back to their device.

    It works inside `compile`, where `like` must describe the result: a tree of anything with a shape and a
    dtype. Without `like`, a compiled callback may only return None. No gradient passes through, so a
    floating result needs arguments that carry none. Under `vmap` it takes one example at a time.
    """
    leaves, structure = trees.flatten(args)
    device = scope.device_of(leaves)
    places = [k for k, leaf in enumerate(leaves) if is_array(leaf) and not scope.is_scalar(leaf)]
    values = [read(leaves[k]) for k in places]
    differentiated = any(map(carries_gradient, values))
    constants = [None if k in places else leaf for k, leaf in enumerate(leaves)]
    described, expected = trees.flatten(like)
    specs = [_described(leaf, device) for leaf in described]

    def on_host(*arrays: Value) -> Any:
        filled = list(constants)
        for k, array in zip(places, arrays):
            filled[k] = np.array(spec_of(array).device.download(array))
        with scope.suspended():
            return trees.flatten(function(*structure.unflatten(filled)))

    def as_described(*arrays: Value) -> list[Value]:
        results, found = on_host(*arrays)
        if found != expected or [np.shape(x) for x in results] != [x.shape for x in specs]:
            raise ArgumentError(
                f"host_callback: the function returned shapes {found.unflatten(map(np.shape, results))}, "
                f"but like= describes {expected.unflatten([x.shape for x in specs])}.",
                "Under compile, like= must give the result's structure, shapes and dtypes.",
            )
        return [device.upload(np.asarray(x, wanted.dtype)) for x, wanted in zip(results, specs)]

    def called(*arrays: Value) -> Sequence[Value]:
        nonlocal expected
        if batches := [x.level for x in arrays if isinstance(getattr(x, "level", None), Batch)]:
            batch = max(batches, key=lambda level: level.depth)
            if not batch.size and like is None:
                raise ArgumentError("host_callback: an empty batch has no result to go by.", "Pass like=.")
            return batch.one_by_one(called, arrays) if batch.size else [op.full(0, x) for x in specs]
        if context.graph is None and isinstance(device, LazyDevice) and device.is_recording():
            return device.recorded_call(as_described, arrays, specs)
        if context.graph is not None or like is not None:
            return op.callback(*arrays, as_described, specs)
        returned, expected = on_host(*arrays)
        return [device.upload(x.astype(device.nearest(x.dtype))) for x in map(np.asarray, returned)]

    given, results = values, list(called(*map(detached, values)))
    if differentiated and any(is_inexact(spec_of(x).dtype) for x in results):
        raise TracerError(
            "host_callback: its floating result depends on a traced array, whose gradient would be lost.",
            "If none is wanted, pass dr.stop_gradient(x).",
        )
    return expected.unflatten(map(wrap_array, foreign.without_derivative("host_callback", given, results)))


def _described(leaf: Any, device: Device) -> Spec:
    if is_array(leaf):
        return spec(like_of(leaf).shape, device.nearest(like_of(leaf).dtype), device)
    if not hasattr(leaf, "dtype"):
        leaf = np.asarray(leaf)
    return spec(tuple(leaf.shape), device.nearest(np.dtype(leaf.dtype)), device)
