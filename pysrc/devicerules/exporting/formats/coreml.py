"""Core ML, as an ML Program for iOS 17 and macOS 14. It computes in float32 and int32."""

import bisect
import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, Program

from devicerules.compiler.simplifying import Simplified
from devicerules.core.bodies import COUNT
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Operation, table
from devicerules.exporting.expansions import loops, ranks, scalars, tensors
from devicerules.exporting.formats.operators import BOOL, Tensor, Translator
from devicerules.exporting.model import Model, Port, all_nodes, inexpressible
from devicerules.exporting.names import Names
from devicerules.exporting.rewriting import Dialect, is_structure, rewritten
from devicerules.rules.portable import SCATTER, TAKE
from devicerules.rules.vocabulary import EXTENT
from devicerules_gpu import shapes
from devicerules_gpu.dtypes import FLOAT16, SINGLE, is_floating
from devicerules_gpu.shapes import DType, Shape
from devicerules_gpu.sizes.dimensions import Dimensions
from devicerules_gpu.sizes.polynomials import Polynomial
from devicerules_gpu.sizes.size import Length, is_flexible
from devicerules_gpu.sizes.spans import count_of
from devicerules_gpu.updates import POSITION
from devicerules_gpu.windows import Windows


def _table(same: str, renamed: str) -> dict[str, str]:
    return {name: name for name in same.split()} | dict(pair.split("=") for pair in renamed.split())


_OF_NUMBERS = _table(
    "add abs maximum minimum equal not_equal less less_equal greater greater_equal",
    "subtract=sub multiply=mul where=select",
)
_OF_FLOATS = _OF_NUMBERS | _table(
    "sqrt exp exp2 log sin cos tan sinh cosh tanh erf floor ceil",
    "divide=real_div power=pow arcsin=asin arccos=acos arctan=atan",
)
_OF_INTEGERS = _OF_NUMBERS | {"quotient": "floor_div"}
_OF_BOOLEANS = _table(
    "logical_not", "bitwise_and=logical_and bitwise_or=logical_or bitwise_xor=logical_xor where=select"
)
_REDUCTIONS = _table("", "add=reduce_sum mul=reduce_prod max=reduce_max min=reduce_min")
_OTHERS = frozenset({TAKE, SCATTER, table.cast, table.matmul, table.cumsum, table.convolve})
_RESERVED = frozenset(
    """any bool program func tensor list dict tuple true false string state bf16 fp16 fp32 fp64 int8 int16
    int32 int64 uint8 uint16 uint32 uint64""".split()
)
# The other passes assume finite numbers and forgiving precision, as when they turn a select into a sum.
_PASSES = """const_elimination dead_code_elimination const_deduplication fuse_transpose_matmul
fuse_matmul_weight_bias dedup_op_and_var_names add_fp16_cast update_output_dtypes const_elimination
cast_optimization dead_code_elimination""".split()
_GROWING = ("add", "maximum", "minimum", "where")
_MOST_AXES, _LONGEST = 5, 1 << 24
_TARGET = ct.target.iOS17


def _operators(dtype: DType) -> dict[str, str]:
    return _OF_FLOATS if is_floating(dtype) else _OF_BOOLEANS if dtype == BOOL else _OF_INTEGERS


def _held(dtype: DType) -> DType:
    return SINGLE if is_floating(dtype) else dtype if dtype == BOOL else POSITION


def _computing(operation: Operation, dtype: DType) -> DType:
    if dtype == BOOL and operation in (TAKE, SCATTER, table.matmul, table.cumsum):
        return POSITION
    is_short = dtype.kind in "iu" and dtype.itemsize < 4  # the cast back wraps around
    return POSITION if is_short and operation.kind is not Kind.VIEW else dtype


def _has(node: Node) -> bool:
    if node.kind is Kind.ELEMENTWISE and node.operation is not table.cast:
        return node.operation.name in _operators(node.parents[-1].like.dtype)
    return is_structure(node) or node.kind is Kind.REDUCTION or node.operation in _OTHERS


DIALECT = Dialect(
    "Core ML",
    [
        loops.recurrences_and_systems,
        loops.sorting,  # its own does not say how it orders ties and NaN
        scalars.functions(_operators),
        tensors.indexing,
        tensors.reductions,
        tensors.convolutions,
        tensors.in_other_dtypes(_computing),
        ranks.low_ranks(_MOST_AXES),
    ],
    _has,
)


def write(model: Model, path: Path, precision: str | None = None) -> None:
    _refuse_unsigned(model)
    model = rewritten(model, DIALECT)
    _refuse_shapes(model)
    ranges, others = _ranges(model.dimensions, _longest(model))
    translator = _CoreMl(model, ranges)
    program = Program()
    program.add_function("main", translator.function(others))
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bars
        converted = ct.convert(
            program,
            inputs=translator.inputs,
            convert_to="mlprogram",
            minimum_deployment_target=_TARGET,
            compute_precision=ct.precision.FLOAT16 if precision == "float16" else ct.precision.FLOAT32,
            pass_pipeline=ct.PassPipeline([f"common::{name}" for name in _PASSES]),
            skip_model_load=True,
        )
    converted.save(str(path))


def _refuse_unsigned(model: Model) -> None:
    """An int32 stands for a long unsigned integer only where that cannot wrap around, as in a counter."""
    for node in all_nodes(model.nodes):
        given = [x for x in node.parents if x.like.dtype.kind == "u" and x.like.dtype.itemsize >= 4]
        may_wrap = (
            node.kind is Kind.ELEMENTWISE
            and node.like.dtype.kind == "u"
            and node.operation.name not in _GROWING
        )
        if (given and may_wrap) or any(
            x.operation is table.cast and x.parents[0].like.dtype.kind not in "ub" for x in given
        ):
            what = "arithmetic on uint32 or uint64, such as dr.random needs"
            raise inexpressible(DIALECT.name, what, node.line)


def _refuse_shapes(model: Model) -> None:
    for node in [*[port.node for port in model.inputs], *all_nodes(model.nodes)]:
        if len(node.shape) > _MOST_AXES or 0 in node.shape:
            raise inexpressible(
                DIALECT.name,
                f"an array of shape {node.shape}",
                node.line,
                f"Its arrays have at most {_MOST_AXES} axes, and at least one element.",
            )


def _longest(model: Model) -> int:
    """A bound on the dimensions under which each length that is used as an integer fits in 32 bits."""
    users = [
        x for x in all_nodes(model.nodes) if x.operation is not table.cast or not is_floating(x.like.dtype)
    ]
    nodes = [*[port.node for port in model.outputs], *[x for node in users for x in node.parents]]
    used = [x.statics[0].polynomial for x in nodes if x.operation is EXTENT]

    def overflows(n: int) -> bool:
        return any(abs(x.at(dict.fromkeys(model.dimensions.example, n))) >= 1 << 31 for x in used)

    return bisect.bisect(range(_LONGEST + 1), False, key=overflows) - 1


def _ranges(dimensions: Dimensions, longest: int) -> tuple[dict[str, Any], list[Polynomial]]:
    """A range for each dimension, and the requirements that are more than a bound on one."""
    bounds = {name: [1, max(longest, n)] for name, n in dimensions.example.items()}
    others = []
    for x in dimensions.requirements:
        (monomial, times), rest = x.terms[0], Polynomial(x.terms[1:]).number
        if rest is None or len(monomial) > 1 or monomial[0].kind != "dimension":
            others.append(x)
        elif times > 0:
            bounds[monomial[0].text][0] = max(bounds[monomial[0].text][0], -(rest // times))
        else:
            bounds[monomial[0].text][1] = min(bounds[monomial[0].text][1], rest // -times)
    ranges = {
        name: ct.RangeDim(*ends, max(dimensions.example[name], ends[0])) for name, ends in bounds.items()
    }
    return ranges, others


class _CoreMl(Translator):
    def __init__(self, model: Model, ranges: dict[str, Any]) -> None:
        super().__init__(model)
        self._names = Names(_RESERVED.__contains__)
        self._ports = self._names.claim_all(port.name for port in (*model.inputs, *model.outputs))
        self.inputs = [
            ct.TensorType(name, [ranges.get(str(n), n) for n in port.lengths] or [1], _outside(port).type)
            for name, port in zip(self._ports, model.inputs)
        ]

    def function(self, requirements: Sequence[Polynomial]) -> Function:
        model = self.model
        given = {x.name: mb.placeholder(x.shape.symbolic_shape, x.dtype) for x in self.inputs}
        with Function(given, opset_version=_TARGET) as function:
            for port, x in zip(model.inputs, function.inputs.values()):
                x = x if port.node.shape else self.reshape(x, (1,), ())
                self.tensors[port.node] = self.cast(x, SINGLE, BOOL) if port.node.like.dtype == BOOL else x
            self.tensors |= {node: self.constant(x) for node, x in model.weights.items()}
            zero = self.read_dimensions(requirements)
            self.translate(model.nodes)
            names = self._ports[len(model.inputs) :]
            function.set_outputs([self._output(port, name, zero) for port, name in zip(model.outputs, names)])
        return function

    def _output(self, port: Port, name: str, zero: Tensor | None) -> Tensor:
        x, dtype = self.tensors[port.node], _outside(port)
        x = self.cast(x if port.node.shape else self.reshape(x, (), (1,)), _held(port.node.like.dtype), dtype)
        if zero is not None:  # so that the checks have to run
            x = self._emit("sub", x=x, y=self.cast(zero, POSITION, dtype))
        return mb.identity(x=x, name=name)

    def _emit(self, operator: str, **arguments: Any) -> Tensor:
        return getattr(mb, operator)(name=self._names.fresh(operator), **arguments)

    def constant(self, value: np.ndarray) -> Tensor:
        if (dtype := _held(value.dtype)) == POSITION:
            narrow, wide = np.iinfo(POSITION), np.iinfo(COUNT)
            fitted = np.clip(value.astype(COUNT), narrow.min, narrow.max)
            if ((fitted != value) & (value != wide.min) & (value != wide.max)).any():
                line = self.node.line if self.node else None
                raise inexpressible(DIALECT.name, "an integer beyond 32 bits", line, "Compute with floats.")
            value = fitted
        with np.errstate(over="ignore"):
            return self._emit("const", val=np.asarray(value, dtype)[()])

    def elementwise(self, name: str, dtype: DType, *operands: Tensor) -> Tensor:
        if name == "where":
            return self._selected(*operands)
        if name == "quotient":
            size = self._emit("floor_div", **{k: self._emit("abs", x=x) for k, x in zip("xy", operands)})
            signs = self._emit("mul", **{k: self._emit("sign", x=x) for k, x in zip("xy", operands)})
            return self._emit("mul", x=size, y=signs)
        options = {"epsilon": np.float32(0)} if name == "log" else {}
        return self._emit(_operators(dtype)[name], **dict(zip("xy", operands)), **options)

    def _selected(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """Its shape follows from the two choices alone."""
        assert self.node
        given = [getattr(x, "shape", ()) for x in self.node.operands[1:]]
        if shapes.broadcast("where", given) != self.node.shape:
            a = self.spread(a, given[0], self.node.shape)
        return self._emit("select", cond=condition, a=a, b=b)

    def cast(self, x: Tensor, given: DType, wanted: DType) -> Tensor:
        if wanted == BOOL:
            return self._emit("not_equal", x=x, y=self.number(0, given))
        if _held(given) != _held(wanted):
            x = self._emit("cast", x=x, dtype="fp32" if is_floating(wanted) else "int32")
        if wanted == FLOAT16:
            return self._emit("cast", x=self._emit("cast", x=x, dtype="fp16"), dtype="fp32")
        if wanted.kind in "iu" and wanted.itemsize < 4:
            period, low = (
                self.number(1 << 8 * wanted.itemsize, POSITION),
                self.number(np.iinfo(wanted).min, POSITION),
            )
            wraps = self._emit("floor_div", x=self._emit("sub", x=x, y=low), y=period)
            return self._emit("sub", x=x, y=self._emit("mul", x=wraps, y=period))
        return x

    def length_of(self, x: Tensor, axis: int) -> Tensor:
        return _unknown(self._emit("slice_by_size", x=self._emit("shape", x=x), begin=[axis], size=[1]))

    def positions(self, count: Length, dtype: DType) -> Tensor:
        stop = self.reshape(self.length(count), (1,), ())
        return self.cast(_unless_large(self._emit("range_1d", start=0, end=stop, step=1)), POSITION, dtype)

    def reshape(self, x: Tensor, given: Shape, wanted: Shape) -> Tensor:
        if not given or not wanted:
            return self._emit("squeeze" if given else "expand_dims", x=x, axes=[*range(len(given or wanted))])
        if sum(map(is_flexible, wanted)) == 1:  # Core ML plans better with a constant
            wanted = tuple([-1 if is_flexible(n) else n for n in wanted])
        return self._emit("reshape", x=x, shape=self.lengths(wanted))

    def broadcast(self, x: Tensor, given: Shape, wanted: Shape) -> Tensor:
        reps = self.lengths([1 if m == n else n for m, n in zip(given, wanted)])
        return self._known_to_be(_unless_large(self._emit("tile", x=x, reps=reps)), wanted)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return self._emit("transpose", x=x, perm=list(order))

    def cut(self, x: Tensor, shape: Shape, spans: Sequence[Any]) -> Tensor:
        to_the_end = [y.stop == n for y, n in zip(spans, shape)]
        begin = self.lengths([y.start for y in spans])
        end = self.lengths([0 if is_open else y.stop for y, is_open in zip(spans, to_the_end)])
        strides = [y.step for y in spans]
        x = self._emit("slice_by_index", x=x, begin=begin, end=end, stride=strides, end_mask=to_the_end)
        return self._known_to_be(x, tuple(map(count_of, spans)))

    def _known_to_be(self, x: Tensor, shape: Shape) -> Tensor:
        """Beside a flexible length, the builder forgets the fixed ones, and would then not squeeze a 1."""
        is_lost = any(type(n) is int and not isinstance(m, int) for m, n in zip(x.shape, shape))
        return self.reshape(x, shape, shape) if is_lost else x

    def flip(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self._emit("reverse", x=x, axes=list(axes))

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return self._emit("concat", values=list(parts), axis=axis) if len(parts) > 1 else parts[0]

    def reduce(self, kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self._emit(_REDUCTIONS[kind], x=x, axes=list(axes), keep_dims=True)

    def take(self, x: Tensor, rows: Tensor, label: str = "") -> Tensor:
        return self._emit("gather", x=x, indices=rows, axis=0, validate_indices=True)

    def scatter(self, kind: str, x: Tensor, values: Tensor, rows: Tensor, shape: Shape) -> Tensor:
        mode = "update" if kind == "set" else kind
        return self._emit(
            "scatter", data=x, indices=rows, updates=values, axis=0, mode=mode, validate_indices=True
        )

    def convolve(self, x: Tensor, filters: Tensor, windows: Windows, after: Sequence[int]) -> Tensor:
        options = {"strides": [w.stride for w in windows], "dilations": [w.dilation for w in windows]}
        pad = [n for w, extra in zip(windows, after) for n in (w.before, extra)]
        return self._emit("conv", x=x, weight=filters, pad_type="custom", pad=pad, **options)

    def loop(self, body: Simplified, carries: Sequence[Tensor], constants: Sequence[Tensor]) -> list[Tensor]:
        def turn(counter: Tensor, *given: Tensor) -> list[Tensor]:
            with self.nested():
                following = self._emit("add", x=counter, y=self.number(1, COUNT))
                return [
                    following,
                    *[
                        _unknown(self._emit("identity", x=x))
                        for x in self.turn(body, counter, *given, *constants)
                    ],
                ]

        def goes_on(counter: Tensor, limit: Tensor, *rest: Tensor) -> Tensor:
            return self._emit("less", x=counter, y=limit)

        starts = [_unknown(self._emit("identity", x=x)) for x in (self.number(0, COUNT), *carries)]
        return list(self._emit("while_loop", _cond=goes_on, _body=turn, loop_vars=tuple(starts))[1:])

    def other(self, node: Node, *operands: Tensor) -> Tensor:
        if node.operation is table.matmul:
            return self._emit("matmul", x=operands[0], y=operands[1])
        return self._emit("cumsum", x=operands[0], axis=node.statics[0])


def _outside(port: Port) -> DType:
    """Inputs and outputs cannot be boolean."""
    return POSITION if port.node.like.dtype.kind in "iu" else SINGLE


def _unless_large(x: Tensor) -> Tensor:
    """The builder folds what it can, which would make a weight of a large fill."""
    return x if x.val is None or np.size(x.val) <= 1024 else _unknown(x)


def _unknown(x: Tensor) -> Tensor:
    """The builder would fold a carry that one turn leaves unchanged, and fails on a symbol's maximum."""
    x._sym_val = None
    return x
