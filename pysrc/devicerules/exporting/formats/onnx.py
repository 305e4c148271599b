"""ONNX, in the standard operators of opset 18, and in the dtypes for which onnxruntime has them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from devicerules.compiler.simplifying import Simplified
from devicerules.core.bodies import COUNT
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Operation, table
from devicerules.exporting.expansions import loops, scalars, tensors
from devicerules.exporting.formats.operators import BOOL, Translator
from devicerules.exporting.model import Model
from devicerules.exporting.names import Names
from devicerules.exporting.rewriting import Dialect, is_structure, rewritten
from devicerules.rules.portable import GREATEST, LEAST, SCATTER, TAKE
from devicerules_gpu.dtypes import BFLOAT16, SINGLE, is_floating, is_half
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.shapes import DType, Shape
from devicerules_gpu.sizes.size import Length
from devicerules_gpu.sizes.spans import span
from devicerules_gpu.updates import POSITION
from devicerules_gpu.windows import Windows


def _table(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


_OF_NUMBERS = _table(
    """add=Add subtract=Sub multiply=Mul abs=Abs maximum=Max minimum=Min where=Where equal=Equal less=Less
    less_equal=LessOrEqual greater=Greater greater_equal=GreaterOrEqual"""
)
_OF_DOUBLES = _OF_NUMBERS | _table(
    """divide=Div negative=Neg power=Pow sqrt=Sqrt exp=Exp log=Log sin=Sin cos=Cos tanh=Tanh floor=Floor
    ceil=Ceil rint=Round isnan=IsNaN isinf=IsInf fmod=Mod"""
)
_OF_SINGLES = _OF_DOUBLES | _table("tan=Tan arcsin=Asin arccos=Acos arctan=Atan erf=Erf")
_OF_INTEGERS = _OF_NUMBERS | _table(
    """quotient=Div bitwise_and=BitwiseAnd bitwise_or=BitwiseOr bitwise_xor=BitwiseXor left_shift=BitShift
    right_shift=BitShift"""
)
_OF_BOOLEANS = _table("bitwise_and=And bitwise_or=Or bitwise_xor=Xor logical_not=Not where=Where")
_REDUCTIONS = _table("add=ReduceSum mul=ReduceProd max=ReduceMax min=ReduceMin")
_OTHERS = frozenset({TAKE, SCATTER, table.cast, table.matmul, table.cumsum, table.argsort, table.convolve})
_UNSIGNED = np.dtype(np.uint64)
_MOST_BYTES = 2_000_000_000  # of a protocol buffer


def _operators(dtype: DType) -> dict[str, str]:
    if is_floating(dtype):
        return _OF_SINGLES if dtype == SINGLE else _OF_DOUBLES
    return _OF_BOOLEANS if dtype == BOOL else _OF_INTEGERS


def _computing(operation: Operation, dtype: DType) -> DType:
    if operation.kind is Kind.VIEW or operation in (TAKE, table.concatenate):
        return SINGLE if dtype == BFLOAT16 else dtype
    if dtype == BOOL:
        return dtype if operation.kind is Kind.ELEMENTWISE and operation is not table.where else POSITION
    if dtype == _UNSIGNED:  # these give the same bits if they take it for signed
        return (
            COUNT if operation in (table.where, table.sum, table.prod, table.cumsum, table.matmul) else dtype
        )
    return SINGLE if is_half(dtype) else COUNT if dtype.kind in "iu" and dtype != POSITION else dtype


def _has(node: Node) -> bool:
    if node.operation in (GREATEST, LEAST, table.argsort):
        return node.operands[0].like.dtype != _UNSIGNED
    if node.kind is Kind.ELEMENTWISE and node.operation is not table.cast:
        return node.operation.name in _operators(node.parents[-1].like.dtype)
    return is_structure(node) or node.kind is Kind.REDUCTION or node.operation in _OTHERS


DIALECT = Dialect(
    "ONNX",
    [
        loops.recurrences_and_systems,
        scalars.functions(_operators),
        tensors.indexing,
        tensors.reductions,
        loops.integer_totals,
        tensors.convolutions,
        tensors.in_other_dtypes(_computing),
    ],
    _has,
)


def write(model: Model, path: Path) -> None:
    model = rewritten(model, DIALECT)
    if (size := sum(x.nbytes for x in model.weights.values())) > _MOST_BYTES:
        raise ArgumentError(
            f"export: an ONNX file holds 2 GB, but the captured arrays have {size / 1e9:.1f}.",
            "Pass the largest as arguments.",
        )
    opset = helper.make_opsetid("", 18)
    graph = _Onnx(model).graph(Names().claim(path.stem))
    onnx.save(
        helper.make_model(graph, opset_imports=[opset], ir_version=8, producer_name="devicerules"), path
    )


def _described(name: str, dtype: DType, lengths: Sequence[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), lengths)


class _Onnx(Translator):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._names = Names()
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []

    def graph(self, title: str) -> onnx.GraphProto:
        model = self.model
        ports = [*model.inputs, *model.outputs]
        names = self._names.claim_all(port.name for port in ports)
        self.tensors |= {port.node: name for port, name in zip(model.inputs, names)}
        self.tensors |= {node: self.constant(x) for node, x in model.weights.items()}
        zero = self.read_dimensions(list(model.dimensions.requirements))
        self.translate(model.nodes)
        for port, name in zip(model.outputs, names[len(model.inputs) :]):
            x = self.tensors[port.node]
            if zero is not None:  # so that the checks have to run
                x = self._emit("Reshape", x, self._emit("Add", self._emit("Shape", x), zero), allowzero=1)
            self._nodes.append(helper.make_node("Identity", [x], [name]))
        described = [_described(name, x.node.like.dtype, x.lengths) for name, x in zip(names, ports)]
        split = len(model.inputs)
        return helper.make_graph(self._nodes, title, described[:split], described[split:], self._initializers)

    def _several(self, count: int, operator: str, *operands: str, **attributes: Any) -> list[str]:
        results = [self._names.fresh(operator.lower()) for _ in range(count)]
        self._nodes.append(helper.make_node(operator, operands, results, **attributes))
        return results

    def _emit(self, operator: str, *operands: str, **attributes: Any) -> str:
        return self._several(1, operator, *operands, **attributes)[0]

    def constant(self, value: np.ndarray) -> str:
        self._initializers.append(numpy_helper.from_array(value, name := self._names.fresh("constant")))
        return name

    def elementwise(self, name: str, dtype: DType, *operands: str) -> str:
        if name in ("left_shift", "right_shift"):
            return self._shifted(name == "left_shift", dtype, *operands)
        return self._emit(_operators(dtype)[name], *operands, **({"fmod": 1} if name == "fmod" else {}))

    def _shifted(self, is_left: bool, dtype: DType, x: str, count: str) -> str:
        """Only unsigned numbers shift. To the right, a negative one goes through its complement."""
        ones = None
        if dtype.kind == "i" and not is_left:
            ones = self._emit("Neg", self.cast(self._emit("Less", x, self.number(0, dtype)), BOOL, dtype))
            x = self._emit("BitwiseXor", x, ones)
        operands = [self.cast(y, dtype, _UNSIGNED) for y in (x, count)]
        moved = self.cast(
            self._emit("BitShift", *operands, direction="LEFT" if is_left else "RIGHT"), _UNSIGNED, dtype
        )
        return moved if ones is None else self._emit("BitwiseXor", moved, ones)

    def cast(self, x: str, given: DType, wanted: DType) -> str:
        return x if given == wanted else self._emit("Cast", x, to=helper.np_dtype_to_tensor_dtype(wanted))

    def length_of(self, x: str, axis: int) -> str:
        return self._emit("Shape", x, start=axis, end=axis + 1)

    def positions(self, count: Length, dtype: DType) -> str:
        stop = self.reshape(self.length(count), (1,), ())
        return self.cast(
            self._emit("Range", self.number(0, COUNT), stop, self.number(1, COUNT)), COUNT, dtype
        )

    def reshape(self, x: str, given: Shape, wanted: Shape) -> str:
        return self._emit("Reshape", x, self.lengths(wanted), allowzero=1)

    def broadcast(self, x: str, given: Shape, wanted: Shape) -> str:
        assert self.node
        if self.node.like.dtype == BFLOAT16:
            wide = self._emit("Expand", self.cast(x, BFLOAT16, SINGLE), self.lengths(wanted))
            return self.cast(wide, SINGLE, BFLOAT16)
        return self._emit("Expand", x, self.lengths(wanted))

    def transpose(self, x: str, order: Sequence[int]) -> str:
        return self._emit("Transpose", x, perm=list(order))

    def cut(self, x: str, shape: Shape, spans: Sequence[Any]) -> str:
        parts = [(y.start, y.stop, axis, y.step) for axis, y in enumerate(spans) if y != span(shape[axis])]
        return self._emit("Slice", x, *map(self.lengths, zip(*parts)))

    def flip(self, x: str, axes: Sequence[int]) -> str:
        return self._emit("Slice", x, *map(self.lengths, zip(*[(-1, -(1 << 62), axis, -1) for axis in axes])))

    def concatenate(self, parts: Sequence[str], axis: int) -> str:
        return self._emit("Concat", *parts, axis=axis)

    def reduce(self, kind: str, x: str, axes: Sequence[int]) -> str:
        return self._emit(_REDUCTIONS[kind], x, self.lengths(axes))

    def take(self, x: str, rows: str, label: str = "") -> str:
        return self._emit(
            "Gather",
            x,
            rows,
            name=label and self._names.claim(label.replace(">=", "at least").replace("<=", "at most")),
        )

    def scatter(self, kind: str, x: str, values: str, rows: str, shape: Shape) -> str:
        """On several threads, onnxruntime's ScatterND loses updates that repeat."""
        places = self._emit("Expand", self._emit("Unsqueeze", rows, self.length(1)), self.lengths(shape))
        return self._emit("ScatterElements", x, places, values, reduction="none" if kind == "set" else kind)

    def convolve(self, x: str, filters: str, windows: Windows, after: Sequence[int]) -> str:
        strides, dilations = [w.stride for w in windows], [w.dilation for w in windows]
        pads = [*[w.before for w in windows], *after]
        return self._emit("Conv", x, filters, strides=strides, dilations=dilations, pads=pads)

    def loop(self, body: Simplified, carries: Sequence[str], constants: Sequence[str]) -> list[str]:
        counter, goes_on, *given = (self._names.fresh("carry") for _ in range(2 + len(carries)))
        outer, self._nodes = self._nodes, []
        with self.nested():
            after = [self._emit("Identity", x) for x in self.turn(body, counter, *given, *constants)]
            again = self._emit("Less", self._emit("Add", counter, self.number(1, COUNT)), after[0])
        likes = [(x.like.dtype, [n if type(n) is int else None for n in x.shape]) for x in body.carries]
        inputs = [
            _described(x, *like)
            for x, like in zip([counter, goes_on, *given], [(COUNT, []), (BOOL, []), *likes])
        ]
        outputs = [_described(x, *like) for x, like in zip([again, *after], [(BOOL, []), *likes])]
        graph, self._nodes = helper.make_graph(self._nodes, self._names.fresh("turn"), inputs, outputs), outer
        starts = self._emit("Less", self.number(0, COUNT), carries[0])
        return self._several(len(carries), "Loop", "", starts, *carries, body=graph)

    def other(self, node: Node, *operands: str) -> str:
        if node.operation is table.matmul:
            return self._emit("MatMul", *operands)
        (x,), (axis,), dtype = operands, node.statics, node.operands[0].like.dtype
        if node.operation is table.cumsum:
            return self._emit("CumSum", x, self.number(axis, COUNT))

        def order_of(keys: str) -> str:
            return self._several(2, "TopK", keys, self.length(node.shape[axis]), axis=axis, largest=0)[1]

        if not is_floating(dtype):
            return order_of(x)
        # TopK is stable, so a second pass puts NaN behind infinity.
        is_nan = self._emit("IsNaN", x)
        first = order_of(self._emit("Where", is_nan, self.number(np.inf, dtype), x))
        second = order_of(self._emit("GatherElements", self.cast(is_nan, BOOL, POSITION), first, axis=axis))
        return self._emit("GatherElements", first, second, axis=axis)
