"""Traces a function with a `Size` for the length of each flexible axis."""

from typing import Any

import numpy as np

from devicerules.core import objects, scope, trees
from devicerules.core.bodies import COUNT
from devicerules.core.context import context
from devicerules.core.graph import Graph, Node
from devicerules.core.tracer import (
    Number,
    Store,
    Tracer,
    is_array,
    is_written,
    like_of,
    plain,
    wrap,
)
from devicerules.exporting.builtins import FLEXIBLE_BUILTINS
from devicerules.exporting.graphs import Flexible, within
from devicerules.exporting.model import Model, Port, has_state
from devicerules.exporting.signature import Leaf, Signature, joined
from devicerules.rules.vocabulary import op
from devicerules.transforms import boundary
from devicerules.transforms.compiling.captures import CapturingGraph
from devicerules.transforms.compiling.tracing import Trace, varies
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, Error, in_library, noting_errors
from devicerules_gpu.indexing import Index
from devicerules_gpu.sizes.dimensions import Cases, Dimensions, UnsettledError
from devicerules_gpu.sizes.size import Size, UnhashableError, sized


def new_dimensions(example: dict[str, int], cases: Cases) -> Dimensions:
    return Dimensions(example, cases, lambda size: Number(op.cast(size, COUNT)))


def traced(signature: Signature, cases: Cases) -> Model:
    has_changed = False
    while True:
        dimensions = new_dimensions(signature.example, cases)
        try:
            trace = _attempt(signature, dimensions)
        except UnsettledError:
            if not dimensions.settle():
                raise dimensions.refusal(
                    f"What this does depends on whether {dimensions.doubt[0]} is 0",  # type: ignore[index]
                    "Leave that axis out of `dynamic`, or pass an example in which it is.",
                    dimensions.doubt[1],  # type: ignore[index]
                ) from None
            continue
        except Exception as error:
            if dimensions.refusals and not isinstance(error, Error):  # NumPy has raised its own instead
                raise dimensions.refusals[0] from error
            if dimensions.refusals or not dimensions.settle():
                _advise(error, dimensions)
                raise
            continue
        if dimensions.refusals:
            raise dimensions.refusals[0]
        if not (obstacle := trace.effects.obstacle):
            return trace.model()
        if has_changed or trace.effects.recurs:  # or else it may only have filled a cache
            raise has_state(obstacle)
        has_changed = True


def _attempt(signature: Signature, dimensions: Dimensions) -> "_Trace":
    with within(dimensions):
        if not signature.example:
            return _Trace(signature, dimensions)
        with FLEXIBLE_BUILTINS, noting_errors() as errors:
            trace = _Trace(signature, dimensions)
    for error in errors:
        is_caught = error.__traceback__ and not in_library(error.__traceback__.tb_frame)
        if is_caught and not isinstance(error, UnhashableError):
            problem, _, line = error._parts
            fix = "At other sizes it might not be raised. Avoid it, or leave that axis out of `dynamic`."
            raise dimensions.refusal(f"the function catches an error ({problem.rstrip('.')})", fix, line)
    return trace


def _advise(error: Exception, dimensions: Dimensions) -> None:
    if dimensions.example and isinstance(error, Error) and not dimensions.refusals:
        error.add_note(
            f"export: the lengths named {', '.join(dimensions.example)} are flexible, so their values are "
            "not known, and none equals a fixed length or one of another name."
        )


class _Graph(Flexible, CapturingGraph):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.conditions: list[Node] = []
        """Under which the function raises. See `transforms/control/checks.py`."""


class _Trace(Trace):
    _graph = _Graph

    def __init__(self, signature: Signature, dimensions: Dimensions) -> None:
        self._signature, self._dimensions, self._pending = signature, dimensions, iter(signature.leaves)
        self._inputs: list[Port] = []
        self._names: list[str] = []
        super().__init__(signature.f, signature.arguments, {})

    def model(self) -> Model:
        nodes, inputs, outputs, device = self.computation
        needed, captured = set(nodes), zip(inputs[len(self._inputs) :], self.captured)
        weights = {node: np.array(device.download(x)) for node, x in captured if node in needed}
        return Model(nodes, self._inputs, list(map(Port, self._names, outputs)), weights, self._dimensions)

    def _enter(self, graph: Graph, leaf: Any) -> Any:
        name, _, flexible = next(self._pending)
        if not varies(leaf):
            return leaf
        if scope.is_scalar(leaf):
            self._inputs.append(
                Port(name, node := graph.input(boundary.scalar_spec(leaf, self.device)), {}, True)
            )
            return Number(node) if type(leaf) is float else Tracer(node)
        like, dimensions = like_of(plain(leaf)), self._dimensions
        lengths = {axis: sized(dimensions.length(name), dimensions) for axis, name in flexible.items()}
        node = graph.input(like.with_shape(tuple([lengths.get(k, n) for k, n in enumerate(like.shape)])))
        self._inputs.append(Port(name, node, flexible))
        return Tracer(node, Store(node))

    def _collect(
        self, result: Any, assigned: dict[tuple[trees.Path, Any], Any], arguments: list[Any]
    ) -> None:
        """The result comes first, and then the new value of each argument that has changed."""
        if self.effects.traced:
            raise has_state(f"changes `{self.effects.traced[0].path}`")
        self._add("output", result)
        leaves: list[Leaf] = self._signature.leaves
        for leaf, x in zip(leaves, arguments):
            if isinstance(x, Tracer) and is_written(x):
                self._add(f"new_{leaf.name}", x)
        for ((_, place, *path), key), value in assigned.items():
            container, keys = self._signature.arguments[place], []
            for k in path:
                keys.append(step := list(items := trees.children(container))[k])
                container = items[step]
            name = joined(self._signature.parameters[place], [*keys, key])
            if not all(map(varies, trees.flatten(trees.children(container)[key])[0])):
                raise ArgumentError(
                    f"export: the function changes `{name}`, but an int, a bool or a string is no input.",
                    "Make it an array, as in np.array(0).",
                )
            self._add(f"new_{name}", value)
        if not self._outputs:
            raise ArgumentError("export: the function returns no array, and changes no argument.")
        self._enforce(context.graph.conditions)  # type: ignore[union-attr]

    def _enforce(self, conditions: list[Node]) -> None:
        """No format can raise, but each refuses a bad index. A result must need that, or it would not run."""
        place = next((k for k, x in enumerate(self._outputs) if x.like.size), 0)
        for condition in conditions:
            failed = op.cast(op.any(condition, None), COUNT)
            zero = op.getindex(op.positions(failed.like.with_shape((1,))), Index((), (failed,)))
            last = self._outputs[place]
            self._outputs[place] = op.where(zero == 0, last, op.full(0, last.like.scalar))

    def _add(self, name: str, tree: Any) -> None:
        leaves, structure = objects.flatten(tree, is_array)
        for path, x in zip(structure.paths(), leaves):
            if type(x) is Size or (scope.is_scalar(x) and not isinstance(x, Tracer)):
                x = wrap(boundary.scalar(x, boundary.scalar_spec(x, context.device or self.device)))
            if not is_array(x):
                raise ArgumentTypeError(
                    f"export: `{joined(name, path)}` is a {type(x).__name__}.",
                    "Return only arrays and numbers.",
                )
            self._names.append(joined(name, path))
            self._outputs.append(self._node(x))
