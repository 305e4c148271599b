"""The graph that `compile` traces into. It is simplified as it grows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.compiler import inference
from devicerules.compiler.inference import REDUCTIONS
from devicerules.compiler.rows import RowWrites, row_of
from devicerules.core import locks
from devicerules.core.primitive import NUMBERS, Rule, Traced, Value, ended, mixed_devices, spec_of
from devicerules.rules.vocabulary import IN_PLACE, op
from devicerules_gpu import shapes
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import NUMERICAL, Spec, spec
from devicerules_gpu.errors import Line, TracerError, users_line
from devicerules_gpu.indexing import Index, Step, out_of_range, shape_after
from devicerules_gpu.updates import UPDATES, identity

VIEWS = frozenset({"slice", "transpose", "reshape", "diagonal", "broadcast"})
_CHECKED_BYTES = 1 << 28


class Node(Traced):
    """One value. Its name is a primitive's, a view's, or one of these:

    input, full, empty, positions;  gather (x, *indices);  update (x, value, *indices);
    callback, which stands for a list, and item, which picks from it.
    """

    __slots__ = ("elementwise", "line", "name", "operands", "position", "statics")

    def __init__(
        self, graph: "Graph", name: str, operands: tuple[Value, ...], statics: Any, like: Spec
    ) -> None:
        self.level, self.name, self.operands, self.statics, self.like = graph, name, operands, statics, like
        self.position = len(graph.nodes)
        self.elementwise = False
        self.line: Line | None = None

    @property
    def parents(self) -> list["Node"]:
        return [x for x in self.operands if type(x) is Node]

    def signature(self) -> tuple[Any, ...]:
        statics = None if self.name == "callback" else self.statics
        return self.position, _key(self.name, self.operands, statics, self.like)


class _Capture:
    """A plain array of the user's. The graph reads it only when it runs, so it must not change before."""

    def __init__(self, node: Node, array: Value) -> None:
        self.node, self.array, self.line = node, array, users_line()
        self._unchanged, self._uses = locks.comparison(array), 1

    def use(self) -> None:
        """A loop may read a large array row by row, so that is checked at fewer and fewer of its uses."""
        self._uses += 1
        if self._uses * self.array.nbytes <= _CHECKED_BYTES or self._uses.bit_count() == 1:
            self.check()

    def check(self) -> None:
        if not self._unchanged():
            raise TracerError(
                f"A plain array ({self.node.like}) was overwritten after a compiled function had used it. "
                "That write would not be repeated by later calls.",
                "Make it inside the function with xp.zeros(...), or pass it as an argument.",
                self.line,
            )


class Graph:
    depth = 0.0  # below every derivative: those reach a graph as plain primitives

    def __init__(self, device: Device, on_capture: Callable[[Value], None] = lambda array: None) -> None:
        self.device, self.open, self.on_capture = device, True, on_capture
        self.nodes: list[Node] = []
        self.inputs: list[Node] = []
        self.captured: list[Value] = []
        """The arrays behind the inputs that follow the arguments."""
        self.effects: list[Node] = []
        self._known: dict[Any, Node] = {}
        self._row_writes: dict[Node, RowWrites] = {}  # by the last of each chain
        self._captures: dict[int, _Capture] = {}

    # Leaves

    def input(self, like: Spec) -> Node:
        self.inputs.append(self._new("input", (), (), like))
        return self.inputs[-1]

    def constant(self, array: Value) -> Node:
        """An array that only the graph refers to."""
        if (like := spec_of(array)).device is not self.device:
            raise mixed_devices("compile", [self.device, like.device])
        self.captured.append(array)
        return self.input(like)

    def capture(self, array: Value) -> Node:
        """An array of the user's, which each call will read afresh."""
        if isinstance(array, np.generic):
            return self.source("full", spec((), self.device.nearest(array.dtype), self.device), array.item())
        self.on_capture(array)
        if id(array) in self._captures:
            self._captures[id(array)].use()
        else:
            self._captures[id(array)] = _Capture(self.constant(array), array)
        return self._captures[id(array)].node

    def source(self, name: str, like: Spec, *statics: Any) -> Node:
        if like.device is not self.device:
            raise mixed_devices("compile", [self.device, like.device])
        if name == "full":
            statics = (like.dtype.type(statics[0]).item(),)
        return self._new(name, (), statics, like) if name == "empty" else self._node(name, (), statics, like)

    def callback(
        self, function: Callable[..., Any], operands: Sequence[Value], results: list[Spec]
    ) -> list[Node]:
        call = self._new("callback", tuple(map(self.lifted, operands)), (function, results), None)  # type: ignore[arg-type]
        call.line = users_line()
        self.effects.append(call)
        return [self._new("item", (call,), (k,), like) for k, like in enumerate(results)]

    # The end of tracing

    def needed_for(self, outputs: Sequence[Node]) -> list[Node]:
        for capture in self._captures.values():
            capture.check()
        needed = {node.position for node in (*outputs, *self.effects)}
        for node in reversed(self.nodes):
            if node.position in needed:
                needed.update([x.position for x in node.operands if type(x) is Node])
        return [node for node in self.nodes if node.position in needed]

    def close(self) -> None:
        self.open, self.nodes, self.effects, self._known, self._captures = False, [], [], {}, {}
        self._row_writes, self.on_capture = {}, lambda array: None

    def forget_duplicates(self) -> None:
        """What is traced from now on is computed again, even if it has been before."""
        self._known = {}

    def unknown(self, use: str, node: Node) -> TracerError:
        if not self.open:
            return ended("a compiled function")
        return TracerError(
            f"{use} needs the data of an array ({node.like}), which is not known under compile.",
            "Branch with xp.where(condition, a, b), and index a plain array with xp.asarray(plain)[i]. "
            "Floats are run-time values too; "
            "pass a bool, an int or a string to compile one version for each value.",
        )

    # Primitives

    def apply(self, rule: Rule, arguments: Sequence[Any]) -> Value:
        count = rule.arity(arguments)
        operands, statics = tuple(map(self.lifted, arguments[:count])), tuple(arguments[count:])
        name = IN_PLACE.get(rule.name, rule.name)
        if rule.value is not None:
            return rule.value(*operands, *statics)
        if rule.elementwise or name in ("where", "conj", "cast", "sign"):
            return self._elementwise(name, operands, statics)
        if name in VIEWS:
            return self.view(operands[0], (name, statics[0]))
        if name in UPDATES:
            return self._update(UPDATES[name], operands[0], operands[1], statics[0])
        rewrite = getattr(self, f"_rewrite_{'reduction' if name in REDUCTIONS else name}", None)
        if rewrite and (rewritten := rewrite(name, *operands, *statics)) is not None:
            return rewritten
        node = self._node(name, operands, statics, inference.general(rule, operands, statics))
        if name in NUMERICAL or name == "assignment":  # these may raise
            node.line = node.line or users_line()
        return node

    def lifted(self, x: Value) -> Value:
        if type(x) is Node:
            if x.level is not self or not self.open:
                raise ended("a compiled function")
            return x
        return x if type(x) in NUMBERS else self.capture(x)

    def _new(self, name: str, operands: tuple[Value, ...], statics: Any, like: Spec) -> Node:
        self.nodes.append(Node(self, name, operands, statics, like))
        return self.nodes[-1]

    def _node(self, name: str, operands: tuple[Value, ...], statics: Any, like: Spec) -> Node:
        """The node for this operation, shared with any earlier one that is the same."""
        key = _key(name, operands, statics, like)
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = self._new(name, operands, statics, like)
        return node

    def _elementwise(self, name: str, operands: tuple[Value, ...], statics: Any) -> Node:
        like = (
            operands[0].like.with_dtype(statics[0])
            if name == "cast"
            else inference.elementwise(name, operands)
        )
        numbers = [_number(x) for x in operands]
        if None not in numbers:
            scalars = [x if type(x) in NUMBERS else x.like.dtype.type(n) for x, n in zip(operands, numbers)]
            with np.errstate(all="ignore"):
                folded = scalars[0].astype(like.dtype) if name == "cast" else getattr(op, name)(*scalars)
            return self.source("full", like, np.asarray(folded).item())
        for one in {"multiply": (0, 1), "divide": (1,), "power": (1,)}.get(name, ()):
            if numbers[one] == 1 and operands[1 - one].like.dtype == like.dtype:
                return op.broadcast(operands[1 - one], like.shape)
        node = self._node(name, operands, statics, like)
        node.elementwise = True
        return node

    def view(self, x: Node, step: Step) -> Node:
        kind, argument = step
        like = x.like.with_shape(shape_after(x.shape, step))
        if x.name == "full":
            return self.source("full", like, *x.statics)
        if x in self._row_writes and row_of([step]) is not None:
            earlier, value = self._row_writes[x].source(argument)
            if earlier is not None:
                return self.view(earlier, step)
            if value is not None:
                return (
                    op.broadcast(value, like.shape)
                    if type(value) is Node
                    else self.source("full", like, value)
                )
        if kind == x.name == "reshape":
            x = x.operands[0]
        elif kind == x.name == "transpose":
            x, argument = x.operands[0], tuple([x.statics[0][axis] for axis in argument])
        unchanged = {"transpose": tuple(range(len(x.shape))), "reshape": x.shape, "broadcast": x.shape}
        if argument == unchanged.get(kind):
            return x
        return self._node(kind, (x,), (argument,), like)

    def _indices(self, shape: shapes.Shape, index: Index) -> tuple[Node, ...]:
        viewed = index.viewed(shape)[: len(index.arrays)]
        if 0 in viewed and 0 not in index.points:
            raise out_of_range("of any value", viewed.index(0), 0)
        return tuple(map(self.lifted, index.arrays))

    def _update(self, kind: str, x: Node, value: Value, index: Index) -> Node:
        value = op.cast(value, x.like.dtype)
        if not index.steps and not index.arrays and kind == "add":
            return op.broadcast(value, x.shape) if _number(x) == 0 and type(value) is Node else x + value
        node = self._node("update", (x, value, *self._indices(x.shape, index)), (kind, index.steps), x.like)
        node.line = users_line() if index.arrays else None
        if (row := row_of(index.steps)) is not None and not index.arrays and node not in self._row_writes:
            chain = self._row_writes[node] = self._row_writes.pop(x, RowWrites(x))
            chain.latest[row] = node
        return node

    # Primitives that other nodes can express. None means that this one stays as it is.

    def _rewrite_copy(self, name: str, x: Node) -> Node:
        return x

    def _rewrite_getindex(self, name: str, x: Node, index: Index) -> Node:
        indices, like = self._indices(x.shape, index), x.like.with_shape(index.selected(x.shape))
        for step in index.steps:
            x = self.view(x, step)
        if indices:
            x = self._node("gather", (x, *indices), (), like)
            x.line = x.line or users_line()
        return x

    def _rewrite_flip(self, name: str, x: Node, axis: int) -> Node:
        return self.view(x, ("slice", (*map(range, x.shape[:axis]), range(x.shape[axis])[::-1])))

    def _rewrite_trace(self, name: str, x: Node) -> Node:
        return op.sum(self.view(x, ("diagonal", 0)), None)

    def _rewrite_mean(self, name: str, x: Node, axes: shapes.Axes) -> Node:
        if x.like.dtype == np.float16:
            return _in_float32(name, x, axes)
        return op.sum(x, axes) / op.count(x.like, axes)

    def _rewrite_reduction(self, name: str, x: Node, axes: shapes.Axes) -> Node | None:
        shape = shapes.reduced(x.shape, axes)
        if x.like.size == 0:
            return self.source("full", x.like.with_shape(shape), identity(REDUCTIONS[name], x.like.dtype))
        if x.like.dtype == np.float16 and name in ("sum", "prod"):
            return _in_float32(name, x, axes)
        if name == "sum" and x.name == "negative":  # as every broadcast subtraction has, going back
            return 0 - op.sum(x.operands[0], axes)
        return op.reshape(x, shape) if op.count(x.like, axes) == 1 else None

    def _rewrite_matmul(self, name: str, a: Node, b: Node) -> Node | None:
        (rows, depth), columns = a.shape[-2:], b.shape[-1]
        if depth > 1 and (rows * depth * columns > 64 or a.like.dtype.kind != "f"):
            return None
        # An outer product, or matrices too small to repay a call of BLAS.
        terms = op.reshape(a, (*a.shape, 1)) * op.reshape(b, (*b.shape[:-2], 1, depth, columns))
        return op.reshape(op.sum(terms, (len(a.shape) - 1,)), (*terms.shape[:-2], columns))

    def _rewrite_argmax(self, name: str, x: Node, axis: int) -> Node:
        best = (op.max if name == "argmax" else op.min)(x, (axis,))
        along = tuple(n if k == axis else 1 for k, n in enumerate(x.shape))
        positions = self.source("positions", x.like.with_shape(along).with_dtype(np.int64))
        return op.min(op.where((x == best) | (x != x), positions, x.shape[axis] - 1), (axis,))

    _rewrite_argmin = _rewrite_argmax


def _in_float32(reduction: str, x: Node, axes: shapes.Axes) -> Node:
    return op.cast(getattr(op, reduction)(op.cast(x, np.dtype(np.float32)), axes), x.like.dtype)


def _number(x: Value) -> complex | None:
    """The one number that all elements of `x` are known to be."""
    return x if type(x) in NUMBERS else x.statics[0] if x.name == "full" else None


def _key(name: str, operands: tuple[Value, ...], statics: Any, like: Spec) -> tuple[Any, ...]:
    exact = repr(statics) if name == "full" else statics  # 0.0 == -0.0
    return name, exact, like, *[x.position if type(x) is Node else repr(x) for x in operands]
