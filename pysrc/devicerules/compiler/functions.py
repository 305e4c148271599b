"""`compile` and `explain`."""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules import foreign, orders, scope, trees
from devicerules.boundary import scalar_spec
from devicerules.compiler.explanation import Explanation
from devicerules.compiler.graph import Graph, Node
from devicerules.compiler.targets import Computation, explained, runnable
from devicerules.context import context
from devicerules.primitive import Value, mixed_devices, spec_of
from devicerules.tracer import Number, Store, Tracer, concrete, is_array, is_immutable, like_of, plain, read
from devicerules_gpu.devices import CPU, Device, device_of_type
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError
from devicerules_gpu.kernels.cpu.workspace import Workspaces

_MOST_PLANS = 64


class _Trace:
    """The graph of one call, and how its outputs make up the result."""

    def __init__(self, f: Callable[..., Any], args: Any, kwargs: Any) -> None:
        leaves, structure = trees.flatten((args, kwargs))
        self.device = _common_device(leaves)
        graph = Graph(self.device)
        arguments = [self._enter(graph, leaf) for leaf in leaves]
        self.outputs: list[Node] = []
        before, context.graph = context.graph, graph
        try:
            with self.device.beside(leaves):
                scope.call(self._record, (f, structure, arguments), {}, self.device)
            self.computation = Computation(
                graph.needed_for(self.outputs), graph.inputs, self.outputs, self.device
            )
            self.captured = graph.captured
        finally:
            context.graph = before
            graph.close()

    def _enter(self, graph: Graph, leaf: Any) -> Any:
        if not _varies(leaf):
            return leaf
        if scope.is_scalar(leaf):
            node = graph.input(scalar_spec(leaf, self.device))
            return Number(node) if type(leaf) is float else Tracer(node)
        node = graph.input(like_of(leaf if isinstance(leaf, Tracer) else plain(leaf)))
        return orders.laid_like(Tracer(node, Store(node)), leaf)

    def _record(self, f: Callable[..., Any], structure: trees.Structure, arguments: list[Any]) -> None:
        args, kwargs = structure.unflatten(arguments)
        before = list(trees.containers((args, kwargs)))
        result = f(*args, **kwargs)
        assigned = _assignments(before)
        self.assigned = list(assigned)
        results, self.structure = trees.flatten((result, list(assigned.values())) if assigned else result)
        self.written = [
            k for k, x in enumerate(arguments) if isinstance(x, Tracer) and x._store and x._store.version
        ]
        self.outputs += [self._node(arguments[k]) for k in self.written]
        updated = {id(arguments[k]): k for k in self.written}
        self.results = [self._result(x, updated) for x in results]

    def _node(self, x: Any) -> Node:
        return context.graph.lifted(read(x))

    def _result(self, x: Any, updated: dict[int, int]) -> Callable[[list[Value], list[Any]], Any]:
        """A function from a call's outputs and argument leaves to this leaf of its result."""
        if id(x) in updated:
            position = updated[id(x)]
            return lambda outputs, leaves: leaves[position]
        if not is_array(x) or scope.is_scalar(x):
            return lambda outputs, leaves: x
        k = len(self.outputs)
        self.outputs.append(self._node(x))
        if self.device is CPU and type(x) is Number:
            return lambda outputs, leaves: outputs[k].item()
        if self.device is CPU and isinstance(x, Tracer) and is_immutable(x):
            return lambda outputs, leaves: outputs[k][()]
        return lambda outputs, leaves: outputs[k]


def _assignments(before: list[tuple[trees.Path, Any, dict[Any, Any]]]) -> dict[tuple[trees.Path, Any], Any]:
    """What the function has assigned to the items of its arguments, as in `state["mean"] = ...`."""
    assigned: dict[tuple[trees.Path, Any], Any] = {}
    for path, container, old in before:
        if list(new := trees.children(container)) != list(old):
            raise ArgumentError(
                f"compile: the function adds to a {type(container).__name__} argument, or removes from it.",
                "Return a new one instead.",
            )
        assigned |= {(path, key): new[key] for key in old if new[key] is not old[key]}
    return assigned


def _varies(leaf: Any) -> bool:
    """Whether a leaf is a run-time value. Any other is part of a plan's key."""
    return isinstance(leaf, (float, np.inexact)) if scope.is_scalar(leaf) else is_array(leaf)


def _common_device(leaves: Sequence[Any]) -> Device:
    devices = [like_of(x).device for x in leaves if is_array(x) and not scope.is_scalar(x)]
    if len(set(devices)) > 1:
        raise mixed_devices("compile", devices)
    return devices[0] if devices else CPU


class _Compiled:
    """A function compiled for one structure of arguments."""

    def __init__(self, trace: _Trace, workspaces: Workspaces) -> None:
        self.device, self.captured, self.written = trace.device, trace.captured, trace.written
        self.results, self.structure, self.assigned = trace.results, trace.structure, trace.assigned
        self.run = runnable(trace.computation, workspaces)

    def __call__(self, leaves: list[Any], arrays: list[Value]) -> Any:
        arrays += self.captured
        if self.device is CPU:
            return self._call(leaves, arrays)
        with self.device.beside(arrays):
            return self._call(leaves, [self._uploaded(x) if type(x) is np.ndarray else x for x in arrays])

    def _call(self, leaves: list[Any], arrays: list[Value]) -> Any:
        if self.written:
            self._check_writable(leaves)
        outputs = self.run(arrays)
        for k, new in zip(self.written, outputs):
            leaves[k][...] = new
        return self.structure.unflatten([result(outputs, leaves) for result in self.results])

    def _uploaded(self, scalar: np.ndarray) -> Value:
        return self.device.full((), self.device.nearest(scalar.dtype), scalar.item())

    def _check_writable(self, leaves: list[Any]) -> None:
        """The plan treats its inputs as separate arrays, so none that is written may be shared."""
        arrays = [*leaves, *self.captured]
        for k, other in itertools.product(self.written, range(len(arrays))):
            if other != k and is_array(arrays[other]) and self.device.overlap(leaves[k], arrays[other]):
                raise ArgumentError(
                    "compile: the function writes to an argument that shares memory with another array.",
                    "Pass a copy.",
                )
        if any(isinstance(leaves[k], np.ndarray) and not leaves[k].flags.writeable for k in self.written):
            raise ArgumentError(
                "compile: the function writes to an argument that is read-only.", "Pass a copy."
            )


def compile(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, traced to a graph and fused into kernels at its first call with each kind of arguments.

    Shapes, dtypes, ints, bools and strings select a plan; floats are run-time values. Arrays that `f`
    captures are read at each call. Writes to an argument, and assignments to its items, reach the caller.
    Inside another transform, `f` simply runs, so put `compile` outermost.
    """
    plans: dict[Any, _Compiled] = {}
    workspaces, lock = Workspaces(), threading.Lock()

    @functools.wraps(f, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if context.device is not None or context.debugging or context.recorder:
            return f(*args, **kwargs)
        leaves, structure = trees.flatten((args, kwargs) if kwargs else args)
        parts: list[Any] = [structure, not kwargs]
        arrays, elsewhere = [], None
        for leaf in leaves:
            if type(leaf) is np.ndarray:
                parts += (leaf.shape, leaf.dtype, leaf.flags.c_contiguous or leaf.strides)
                arrays.append(leaf if leaf.dtype.isnative else plain(leaf))
            elif (device := device_of_type(type(leaf))) and device is not CPU:
                parts += (leaf.shape, leaf.dtype, device)
                arrays.append(leaf)
                elsewhere = device
            elif not _varies(leaf):
                parts.append((type(leaf), leaf))
            elif scope.is_scalar(leaf):
                parts.append(type(leaf))
                arrays.append(np.array(leaf))
            else:
                arrays.append(
                    concrete(leaf, "A compiled function") if isinstance(leaf, Tracer) else plain(leaf)
                )
                like = spec_of(arrays[-1])
                parts += (like.shape, like.dtype, like.device)
        if elsewhere and foreign.transforming_device(arrays):
            return foreign.uncompiled(f, args, kwargs, elsewhere)
        key = tuple(parts)
        try:
            plan = plans.get(key)
        except TypeError as error:
            raise ArgumentTypeError(
                f"compile: an argument is neither an array, a tree nor hashable ({error}).",
                "Use a tuple, a dict or a dataclass, or let the function capture it.",
            ) from None
        if plan is None:
            plan = _Compiled(_Trace(f, args, kwargs), workspaces)
            with lock:
                plans[key] = plan
                if len(plans) > _MOST_PLANS:
                    del plans[next(iter(plans))]
        if not plan.assigned:
            return plan(leaves, arrays)
        setters = [trees.setter((args, kwargs), path, key) for path, key in plan.assigned]
        result, values = plan(leaves, arrays)
        for assign, value in zip(setters, values):
            assign(value)
        return result

    return compiled


def explain(f: Callable[..., Any], *args: Any, target: str | None = None) -> Explanation:
    """The plan that `compile(f)` would run on these arguments. Print it, or read its `kernels` and `buffers`.

    `target` is "cpu", "cuda", or None for the arguments' device. Neither a GPU nor CuPy is needed.
    """
    return explained(_Trace(f, args, {}).computation, target)
