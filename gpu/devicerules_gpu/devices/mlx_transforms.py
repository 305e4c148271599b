"""MLX's own transforms: `mx.compile` as we use it, and all of them when the user's run around our code."""

import copy
import io
import itertools
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import mlx.core as mx
import numpy as np

from devicerules_gpu.devices import mlx_batching, mlx_matching, mlx_recording
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.devices.lazy import Derivative, LazyDevice
from devicerules_gpu.errors import TracerError
from devicerules_gpu.shapes import Array

_MOST_ARRAYS = 28  # in a fused kernel; Metal binds 31 buffers, of which MLX needs three


class _Thread(threading.local):
    in_a_stage = False
    """Whether the transform that is running is our own use of `mx.compile`."""

    def __init__(self) -> None:
        # Its own, to leave MLX's cache before the thread ends. Later, that could abort Python's exit.
        self.probe = mx.compile(lambda x: _ticket())


def _escaped_tracer() -> Array:
    """MLX takes it for a tracer whenever a transform is running, and for an ordinary array otherwise."""
    escaped = []

    def f(x: Array) -> Array:
        escaped.append(-x)
        return x

    mx.vjp(f, [_CONSTANT], [_CONSTANT])
    return escaped[0]


_CONSTANT = mx.array(0.0)
_TRACER = _escaped_tracer()
_thread, _ticket = _Thread(), itertools.count().__next__


class MlxTransforms(LazyDevice):
    def native(self, name: str) -> Callable[..., Array] | None:
        function = super().native(name)
        if function is None or name not in mlx_batching.NAMES:
            return function
        mended = mlx_batching.mended(function)
        return lambda x, y: (mended if self.is_transforming() else function)(x, y)

    def compiled(self, function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
        """MLX keeps a cache for each thread, by the function's address, and a wrapper that dies clears
        only one of them. So each thread gets a wrapper and an address of its own."""
        own = threading.local()

        def run(*arrays: Array) -> list[Array]:
            if not hasattr(own, "wrapper"):
                own.wrapper = mx.compile(partial(_as_a_stage, function))
            return own.wrapper(*arrays)

        return run

    def fits(self, compiled: Callable[..., list[Array]], likes: Sequence[Spec]) -> bool:
        graph = io.StringIO()
        mx.export_to_dot(graph, *compiled(*[self.empty(x.shape, x.dtype) for x in likes]))
        edges = set(re.findall(r'^"?(\w+)"? -> "?(\w+)"?$', graph.getvalue(), re.MULTILINE))
        arrays = Counter(itertools.chain.from_iterable(edges))
        kernels = re.findall(r'(\d+) \[label ="Compiled', graph.getvalue())
        return all(arrays[kernel] <= _MOST_ARRAYS for kernel in kernels)

    def is_transforming(self) -> bool:
        """MLX has no such test. But a compiled function runs anew on a tracer, and on nothing else."""
        if _thread.in_a_stage or not _runs_anew(_TRACER):
            return False
        with mlx_recording.switch:
            if not _runs_anew(_CONSTANT):
                return _runs_anew(_TRACER)
            mx.enable_compile()  # the user has switched it off
            try:
                return _runs_anew(_TRACER)
            finally:
                mx.disable_compile()

    def is_recording(self) -> bool:
        return mlx_recording.running() is not None

    def recorded_call(
        self, function: Callable[..., Sequence[Array]], arrays: Sequence[Array], likes: Sequence[Spec]
    ) -> list[Array]:
        recording = mlx_recording.running()
        assert recording is not None
        return recording.on_host(function, arrays, [(x.shape, self.empty((), x.dtype).dtype) for x in likes])

    def assignment(self, cost: Array) -> Array:
        on_host = super().assignment
        if self.is_recording():
            like = spec((2, *cost.shape[:-2], min(cost.shape[-2:])), np.dtype(np.int64), self)
            return self.recorded_call(lambda cost: [on_host(cost)], [cost], [like])[0]
        with suppress(TracerError):  # under mx.compile and mx.vmap, there is nothing to read
            return on_host(cost)
        return mlx_matching.assignment(cost)

    def stop_gradient(self, x: Array) -> Array:
        return mx.stop_gradient(x)

    def with_derivatives(
        self, inputs: list[Array], outputs: list[Array], pull: Derivative, push: Derivative
    ) -> list[Array]:
        split = len(inputs)

        @mx.custom_function  # type: ignore[untyped-decorator]
        def marked(arrays: list[Array]) -> list[Array]:
            return list(map(copy.copy, arrays[split:]))

        # The outputs are operands too, so that a derivative by another route goes on through them.

        @marked.vjp  # type: ignore[untyped-decorator]
        def _(arrays: list[Array], cotangents: list[Array], results: list[Array]) -> list[Array]:
            return [*pull(arrays[:split], arrays[split:], cotangents), *cotangents]

        @marked.jvp  # type: ignore[untyped-decorator]
        def _(arrays: list[Array], tangents: list[Array | None]) -> list[Array]:
            dense = [mx.zeros_like(x) if tangent is None else tangent for x, tangent in zip(arrays, tangents)]
            return list(map(mx.add, push(arrays[:split], arrays[split:], dense[:split]), dense[split:]))

        @marked.vmap  # type: ignore[untyped-decorator]
        def _(arrays: list[Array], axes: list[int | None]) -> tuple[list[Array], list[int]]:
            size = next(x.shape[axis] for x, axis in zip(arrays, axes) if axis is not None)
            batch = [
                mx.broadcast_to(x, (size, *x.shape)) if axis is None else mx.moveaxis(x, axis, 0)
                for x, axis in zip(arrays, axes)
            ]
            results = self.with_derivatives(batch[:split], batch[split:], mx.vmap(pull), mx.vmap(push))
            return results, [0] * len(results)

        return marked([*inputs, *outputs])


def _as_a_stage(function: Callable[..., list[Array]], *arrays: Array) -> list[Array]:
    _thread.in_a_stage = True
    try:
        return function(*arrays)
    finally:
        _thread.in_a_stage = False


def _runs_anew(x: Array) -> bool:
    """A thread's first call runs in any case, so a second one decides."""
    return _ticket() < _thread.probe(x) and _ticket() < _thread.probe(x)
