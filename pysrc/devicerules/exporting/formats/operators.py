"""What ONNX and Core ML share: a walk that turns each node into operators, and lengths into tensors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from devicerules.compiler.simplifying import Simplified
from devicerules.core import inference
from devicerules.core.bodies import COUNT
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, table
from devicerules.exporting.expansions.tensors import padding_after
from devicerules.exporting.model import Model
from devicerules.rules.portable import SCATTER, TAKE
from devicerules.rules.vocabulary import EXTENT
from devicerules_gpu import shapes
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.shapes import DType, Shape
from devicerules_gpu.sizes.dimensions import requirement
from devicerules_gpu.sizes.polynomials import Polynomial
from devicerules_gpu.sizes.size import Length, Size
from devicerules_gpu.sizes.spans import SPANS, count_of, counted, span
from devicerules_gpu.windows import Windows, named

Tensor = Any
"""What stands for a value in the format's own graph."""

BOOL = np.dtype(bool)


class Translator(ABC):
    def __init__(self, model: Model) -> None:
        self.model = model
        self.tensors: dict[Node, Tensor] = {}
        self._known: dict[Any, Tensor] = {}
        self.node: Node | None = None
        """The one that is being translated."""

    # What each format supplies. A length is a tensor of one element.

    @abstractmethod
    def constant(self, value: np.ndarray) -> Tensor: ...
    @abstractmethod
    def elementwise(self, name: str, dtype: DType, *operands: Tensor) -> Tensor: ...
    @abstractmethod
    def cast(self, x: Tensor, given: DType, wanted: DType) -> Tensor: ...
    @abstractmethod
    def length_of(self, x: Tensor, axis: int) -> Tensor: ...
    @abstractmethod
    def positions(self, count: Length, dtype: DType) -> Tensor: ...
    @abstractmethod
    def reshape(self, x: Tensor, given: Shape, wanted: Shape) -> Tensor: ...
    @abstractmethod
    def broadcast(self, x: Tensor, given: Shape, wanted: Shape) -> Tensor: ...
    @abstractmethod
    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor: ...
    @abstractmethod
    def cut(self, x: Tensor, shape: Shape, spans: Sequence[Any]) -> Tensor: ...
    @abstractmethod
    def flip(self, x: Tensor, axes: Sequence[int]) -> Tensor: ...
    @abstractmethod
    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor: ...
    @abstractmethod
    def reduce(self, kind: str, x: Tensor, axes: Sequence[int]) -> Tensor: ...
    @abstractmethod
    def take(self, x: Tensor, rows: Tensor, label: str = "") -> Tensor: ...
    @abstractmethod
    def scatter(self, kind: str, x: Tensor, values: Tensor, rows: Tensor, shape: Shape) -> Tensor: ...
    @abstractmethod
    def convolve(self, x: Tensor, filters: Tensor, windows: Windows, after: Sequence[int]) -> Tensor: ...
    @abstractmethod
    def loop(
        self, body: Simplified, carries: Sequence[Tensor], constants: Sequence[Tensor]
    ) -> list[Tensor]: ...
    @abstractmethod
    def other(self, node: Node, *operands: Tensor) -> Tensor: ...

    # Lengths

    def number(self, value: complex, dtype: DType, shape: Shape = ()) -> Tensor:
        if (key := (repr(value), dtype, shape)) not in self._known:
            with np.errstate(all="ignore"):
                self._known[key] = self.constant(np.full(shape, value, dtype))
        return self._known[key]

    def length(self, n: Length) -> Tensor:
        return self._computed(n.polynomial) if type(n) is Size else self.number(n, COUNT, (1,))

    def lengths(self, given: Sequence[Length]) -> Tensor:
        if (key := tuple(map(str, given))) not in self._known:
            is_fixed = Size not in map(type, given)
            self._known[key] = (
                self.constant(np.array(given, COUNT))
                if is_fixed
                else self.concatenate([*map(self.length, given)], 0)
            )
        return self._known[key]

    def _computed(self, x: Polynomial) -> Tensor:
        if x not in self._known:
            self._known[x] = x.folded(
                lambda leaf: self._known[leaf] if isinstance(leaf, str) else self.length(leaf),
                lambda name, *operands: self.elementwise(
                    name.replace("floor_divide", "quotient"), COUNT, *operands
                ),
            )
        return self._known[x]

    def _as_float(self, x: Polynomial, dtype: DType) -> Tensor:
        """The terms are joined as floats, since a product of lengths may outgrow the format's integers."""
        double, total = np.dtype(float), None
        for monomial, times in x.terms:
            term = self.number(times, double, (1,))
            for factor in monomial:
                whole = self._computed(Polynomial.of_factor(factor))
                term = self.elementwise("multiply", double, term, self.cast(whole, COUNT, double))
            total = term if total is None else self.elementwise("add", double, total, term)
        return self.cast(total, double, dtype)

    def read_dimensions(self, requirements: Sequence[Polynomial]) -> Tensor | None:
        """Gives a zero whose computation raises, unless the lengths agree and meet these requirements."""
        faults: dict[str, Tensor] = {}
        for port in self.model.inputs:
            for axis, name in port.flexible.items():
                length = self.length_of(self.tensors[port.node], axis)
                if self._known.setdefault(name, length) is not length:
                    gap = self.elementwise("subtract", COUNT, length, self._known[name])
                    faults[f"axis {axis} of {port.name} must be {name}"] = self.elementwise("abs", COUNT, gap)
        for x in requirements:
            faults[f"requires {requirement(x)}"] = self.elementwise(
                "maximum", COUNT, self._computed(-x), self.length(0)
            )
        zero = None
        for label, fault in faults.items():
            zero = self.take(self.length(0) if zero is None else zero, fault, label)
        return zero

    # Nodes

    def translate(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.node = node
            if node.kind is Kind.LOOP:
                operands, count = [self.tensors[x] for x in node.operands], len(results := node.results or ())
                self.tensors.update(
                    zip(results, self.loop(node.statics[0], operands[:count], operands[count:]))
                )
            elif node.operation is not table.input:
                self.tensors[node] = self._translated(node)

    @contextmanager
    def nested(self) -> Iterator[None]:
        """What a body computes is unknown outside it."""
        before, self._known = self._known, dict(self._known)
        yield
        self._known = before

    def turn(self, body: Simplified, *inputs: Tensor) -> list[Tensor]:
        self.tensors.update(zip(body.inputs, inputs))
        self.translate(body.nodes)
        return [self.tensors[x] for x in body.outputs]

    def _translated(self, node: Node) -> Tensor:
        operation, dtype, statics = node.operation, node.like.dtype, node.statics
        if 0 in node.shape:  # onnxruntime drops a broadcast from 1 to 0
            return self.reshape(self.number(0, dtype, (0,)), (0,), node.shape)
        if operation is EXTENT:
            return self.reshape(self.length(*statics), (1,), ())
        if operation is table.positions:
            return self.positions(node.shape[0], dtype)
        if node.kind is Kind.SOURCE:
            return self.spread(self.number(statics[0] if statics else 0, dtype), (), node.shape)
        if operation is table.cast and node.operands[0].operation is EXTENT and is_floating(dtype):
            return self.reshape(self._as_float(node.operands[0].statics[0].polynomial, dtype), (1,), ())
        if operation is table.cast:
            return self.cast(self.tensors[node.operands[0]], node.operands[0].like.dtype, dtype)
        if node.kind is Kind.ELEMENTWISE:
            dtypes = inference.signature(operation, node.operands)
            pairs = zip(node.operands, dtypes)
            given = [self.tensors[x] if type(x) is Node else self.number(x, kind) for x, kind in pairs]
            return self.elementwise(operation.name, dtypes[-2], *given)
        operands, shape = [self.tensors[x] for x in node.operands], node.operands[0].shape
        if node.kind is Kind.REDUCTION:
            return self.reduce(operation.combiner, operands[0], statics[0])
        match operation.name:
            case "reshape":
                return self.reshape(operands[0], shape, node.shape)
            case "broadcast":
                return self.spread(operands[0], shape, node.shape)
            case "transpose":
                return self.transpose(operands[0], statics[0])
            case "slice":
                return self._sliced(operands[0], shape, statics[0], node.shape)
            case "concatenate":
                return self.concatenate(operands, statics[0])
            case TAKE.name:
                return self.take(*operands)
            case SCATTER.name:
                return self.scatter(statics[0], operands[0], operands[1], operands[2], node.operands[1].shape)
            case "convolve":
                return self._convolved(node, operands[0], operands[1])
        return self.other(node, *operands)

    def spread(self, x: Tensor, given: Shape, wanted: Shape) -> Tensor:
        padded = shapes.padded(given, len(wanted))
        x = x if padded == given else self.reshape(x, given, padded)
        return x if padded == wanted else self.broadcast(x, padded, wanted)

    def _sliced(self, x: Tensor, shape: Shape, key: Sequence[Any], wanted: Shape) -> Tensor:
        """Forwards, and then reversed: a stop of -1 would count from the end."""
        spans = [item if type(item) in SPANS else counted(item, 1) for item in key if item is not None]
        spans += map(span, shape[len(spans) :])
        backwards = [axis for axis, item in enumerate(spans) if item.step < 0]
        for axis in backwards:
            count, step = count_of(spans[axis]), spans[axis].step
            spans[axis] = counted(spans[axis].start + (count - 1) * step, count, -step)
        x = x if spans == list(map(span, shape)) else self.cut(x, shape, spans)
        x, found = self.flip(x, backwards) if backwards else x, tuple(map(count_of, spans))
        return x if found == wanted else self.reshape(x, found, wanted)

    def _convolved(self, node: Node, x: Tensor, filters: Tensor) -> Tensor:
        windows = named(node.statics[0])
        after = [padding_after(w) or 0 for w in windows]
        counts = [w.number + (extra - w.after) // w.stride for w, extra in zip(windows, after)]
        y = self.convolve(x, filters, windows, after)
        return self._sliced(y, (*node.shape[:2], *counts), [*map(span, node.shape)], node.shape)
