"""One run of a function on tracers: its graph, how the outputs reach the caller, and its guard."""

import copy
import enum
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from devicerules.compiler import simplifying
from devicerules.compiler.targets import Computation
from devicerules.core import objects, orders, scope, trees
from devicerules.core.context import context
from devicerules.core.graph import Graph, Node
from devicerules.core.primitive import Value, mixed_devices
from devicerules.core.sharing import is_any_shared
from devicerules.core.tracer import (
    Number,
    Store,
    Tracer,
    is_array,
    is_immutable,
    is_written,
    like_of,
    plain,
    read_undifferentiated,
)
from devicerules.transforms.boundary import is_tracer, scalar_spec
from devicerules.transforms.compiling import callbacks
from devicerules.transforms.compiling.captures import CapturingGraph
from devicerules.transforms.compiling.guards import checks
from devicerules.transforms.compiling.guards.effects import Effects
from devicerules.transforms.compiling.guards.purity import require_logs
from devicerules.transforms.compiling.guards.uses import Uses
from devicerules.transforms.compiling.guards.watch import Watch
from devicerules.transforms.compiling.keys import is_plain_value, key_of
from devicerules.transforms.modules.finding import ModuleInTraceError, is_module_or_optimiser
from devicerules_gpu.devices import CPU, Device, device_of_type
from devicerules_gpu.dtypes import INEXACT_SCALARS, is_numeric
from devicerules_gpu.errors import ArgumentError, DeviceError

Maker = Callable[[list[Value], list[Any]], Any]
"""A function from a call's outputs and its arguments' leaves to one leaf of its result."""


def varies(leaf: Any) -> bool:
    """Whether a leaf of the arguments is a run-time value. Any other is part of a plan's key."""
    if scope.is_scalar(leaf):
        return isinstance(leaf, (float, *INEXACT_SCALARS))
    return is_numeric(leaf.dtype) if type(leaf) is np.ndarray else is_array(leaf)


def dict_keys(structure: trees.Structure) -> Any:
    """A structure's own equality takes the keys 1, 1.0 and True for one."""
    return key_of(tuple(structure.paths()))


class Trace:
    _graph: Callable[..., CapturingGraph] = CapturingGraph

    def __init__(self, f: Callable[..., Any], args: Any, kwargs: Any) -> None:
        leaves, structure = trees.flatten((args, kwargs))
        self.device = _common_device(leaves)
        keys = [k for _, x, items in trees.containers((args, kwargs)) if isinstance(x, dict) for k in items]
        self.has_only_text_keys = all(type(key) is str for key in keys)
        self._watch = Watch([f, *keys, *[leaf for leaf in leaves if not varies(leaf)]])
        graph = self._graph(self.device, self._watch.captured, self._watch.read)
        arguments = [self._enter(graph, leaf) for leaf in leaves]
        self._outputs: list[Node] = []
        try:
            with graph.recording(), self.device.beside(leaves):
                scope.call(self._record, (f, structure, arguments), {}, self.device)
            self._refuse_second_names((args, kwargs), leaves)
            nodes = graph.needed_for(self._outputs)
            self.captured, self.unrolled = graph.captured, graph.unrolled
        finally:
            graph.close()
        # Off the CPU, each check of an array is a read on the host, so there the arguments are trusted.
        first = 0 if self.device is CPU else len(graph.inputs) - len(self.captured)
        self.calls_back_early = callbacks.protect(nodes, graph.inputs[first:])
        self.computation = Computation(nodes, graph.inputs, self._outputs, self.device)

    def guard(self) -> checks.Guard:
        return checks.guard(self._uses, self.effects, self.captured)

    def reachable(self) -> set[int]:
        """The ids of the objects that the function can get at, other than through its arguments' trees."""
        return {id(thing.value) for thing in self._uses.reached()}

    def compared(self) -> list[Any]:
        """The arrays that plain code may have read."""
        things = set(self._uses.reached()) - self._uses.live
        return [thing.value for thing in things if device_of_type(type(thing.value))]

    def _refuse_second_names(self, arguments: Any, leaves: list[Any]) -> None:
        """A change by another name does not reach the trace's stand-ins for the arguments."""
        changed = self.effects.changed
        containers = {id(container) for _, container, _ in trees.containers(arguments)} if changed else set()
        arrays = [x for x in changed if device_of_type(type(x))]
        if containers.intersection(map(id, changed)) or any(is_any_shared([0], [x, *leaves]) for x in arrays):
            raise ArgumentError(
                "compile: the function changes one of its arguments through another name.",
                "Use it through the argument alone.",
            )

    def signature(self) -> tuple[Any, ...]:
        return (*simplifying.signature(*self.computation[:3]), self.replaced)

    def _enter(self, graph: Graph, leaf: Any) -> Any:
        if not varies(leaf):
            return leaf
        if scope.is_scalar(leaf):
            node = graph.input(scalar_spec(leaf, self.device))
            return Number(node) if type(leaf) is float else Tracer(node)
        node = graph.input(like_of(leaf if isinstance(leaf, Tracer) else plain(leaf)))
        return orders.laid_like(Tracer(node, Store(node)), leaf)

    def _record(self, f: Callable[..., Any], structure: trees.Structure, arguments: list[Any]) -> None:
        args, kwargs = structure.unflatten(arguments)
        before = list(trees.containers((args, kwargs)))
        try:
            with self._watch.running():
                result = f(*args, **kwargs)
        except BaseException as error:
            effects = Effects(Uses(self._watch))
            effects.undo()
            if self._needs_mlx(error):
                _start_again(effects, error)
            raise
        self._uses = Uses(self._watch)
        self.effects = Effects(self._uses)
        try:
            require_logs(self._uses)
            self._collect(result, assignments(before), arguments)
        finally:
            self.effects.undo()

    def _needs_mlx(self, error: BaseException) -> bool:
        """Whether the function may have failed only because a captured module takes no tracer."""
        if isinstance(error, ModuleInTraceError):
            return True
        # MLX refuses a tracer in many ways. An error of the user's own comes again at the second try.
        is_refusal = isinstance(error, DeviceError) or (
            self.device is not CPU and isinstance(error, Exception)
        )
        return is_refusal and any(is_module_or_optimiser(x.value) for x in self._watch.state.things.values())

    def _collect(
        self, result: Any, assigned: dict[tuple[trees.Path, Any], Any], arguments: list[Any]
    ) -> None:
        self.assigned = list(assigned)
        stored = [*assigned.values(), *[change.value for change in self.effects.traced]]
        # What was there before the call stays the very same object, unless it is a tuple.
        old = {k for k, thing in self._watch.state.things.items() if not isinstance(thing.value, tuple)}
        results, self.structure = objects.flatten((result, stored) if stored else result, is_tracer, old)
        self.written = [k for k, x in enumerate(arguments) if isinstance(x, Tracer) and is_written(x)]
        inputs = {k: j for j, k in enumerate(k for k, x in enumerate(arguments) if isinstance(x, Tracer))}
        self.replaced = [inputs[k] for k in self.written]
        self._outputs += [self._node(arguments[k]) for k in self.written]
        given = {id(x): k for k, x in enumerate(arguments) if not isinstance(x, Tracer)}
        given |= {id(arguments[k]): k for k in self.written}
        self.results = [self._maker(x, given, old) for x in results]

    def _node(self, x: Any) -> Node:
        assert context.graph is not None
        return context.graph.lifted(read_undifferentiated(x))

    def _maker(self, x: Any, given: dict[int, int], old: set[int]) -> Maker:
        if is_plain_value(x):
            return lambda outputs, leaves: x
        if id(x) in given:
            position = given[id(x)]
            return lambda outputs, leaves: leaves[position]
        if not varies(x):
            return self._constant(x, old)
        k = len(self._outputs)
        self._outputs.append(self._node(x))
        if self.device is CPU and type(x) is Number:
            return lambda outputs, leaves: outputs[k].item()
        if self.device is CPU and isinstance(x, Tracer) and is_immutable(x):
            return lambda outputs, leaves: outputs[k][()]
        return lambda outputs, leaves: outputs[k]

    def _constant(self, x: Any, old: set[int]) -> Maker:
        """An object that the function makes is made anew for each call."""
        if id(x) in old or isinstance(x, (ModuleType, enum.Enum)) or type(x).__module__ == "mlx.core":
            return lambda outputs, leaves: x
        kept = {k: thing.value for k, thing in self._watch.state.things.items()}
        try:
            pattern = copy.deepcopy(x, dict(kept))
        except (TypeError, copy.Error):
            self.effects.obstacle = f"returns a {type(x).__name__}, which cannot be copied"
            self.effects.recurs = True
            return lambda outputs, leaves: x
        return lambda outputs, leaves: copy.deepcopy(pattern, dict(kept))


def _start_again(effects: Effects, error: BaseException) -> NoReturn:
    if not effects.is_reversible:
        raise ArgumentError(
            f"compile: the function {effects.obstacle} before it turns out to use an MLX module.",
            "Pass the module as an argument.",
        ) from error
    effects.undo_all()
    raise ModuleInTraceError from None


def assignments(before: list[tuple[trees.Path, Any, dict[Any, Any]]]) -> dict[tuple[trees.Path, Any], Any]:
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


def _common_device(leaves: Sequence[Any]) -> Device:
    devices = [like_of(x).device for x in leaves if varies(x) and not scope.is_scalar(x)]
    if len(set(devices)) > 1:
        raise mixed_devices("compile", devices)
    return devices[0] if devices else CPU
