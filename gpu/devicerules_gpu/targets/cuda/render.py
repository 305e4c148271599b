"""Renders a kernel to CUDA C.

The loops are flattened into two: rows, which the reductions keep, and the terms of each row. A row is shared
by `lanes` threads, which join their totals at the end. A kernel that reduces nothing has one long row.
Four arguments follow the kernel's own: the counts of rows and of terms, the terms that one block takes,
and the blocks that it takes to cover the rows.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from devicerules_gpu.devices.runtime import THREADS, Source
from devicerules_gpu.dtypes import is_floating, is_half, wide
from devicerules_gpu.ir.kernel import Address, Instruction, Kernel, Number, Write
from devicerules_gpu.ir.loops import MATH
from devicerules_gpu.shapes import DType
from devicerules_gpu.targets.cuda.source import type_of, with_prelude
from devicerules_gpu.updates import identity

_JOINS = {"add": "Add", "multiply": "Mul", "maximum": "Max", "minimum": "Min"}
_COMPARISONS = {
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
}  # fmt: skip
_FORMS = {
    "subtract": "wrapping({0}) - wrapping({1})",
    "negative": "-wrapping({0})",
    "divide": "{0} / {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "left_shift": "wrapping({0}) << {1}",
    "right_shift": "{0} >> {1}",
    "select": "{0} ? {1} : {2}",
}
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_FUNCTIONS = MATH | {"abs": "fabs", "sqrt": "sqrt"} | {name: name for name in _ROUNDINGS}


class Mapping(NamedTuple):
    """How a kernel's loops are spread over threads."""

    kept: tuple[bool, ...]
    """For each loop, whether it counts rows."""
    lanes: int
    batch: int
    """The terms that a thread takes at a time."""
    reduces: tuple[bool, ...]
    """For each write, whether it takes a whole row's total."""
    fresh: tuple[bool, ...]
    wide: bool
    """Whether offsets need 64 bits."""


@lru_cache(maxsize=4096)
def render(kernel: Kernel, mapping: Mapping, own_arguments: int) -> Source:
    return with_prelude("fused", _Renderer(kernel, mapping).function(own_arguments))


class _Renderer:
    def __init__(self, kernel: Kernel, mapping: Mapping) -> None:
        self.kernel, self.mapping = kernel, mapping
        # Neighbouring threads go along the innermost loop, so that their loads coalesce.
        self.spacing = THREADS // mapping.lanes if mapping.kept[-1] else 1

    def function(self, own: int) -> str:
        loads = [x.detail for x in self.kernel.instructions if x.name == "load"]
        pointers = {x.pointer: f"const {_stored(x.dtype)}" for x in loads}
        pointers |= {write.address.pointer: _stored(write.address.dtype) for write in self.kernel.writes}
        bits, arguments = 64 if self.mapping.wide else 32, f"const Arguments<{own + 4}> a"
        return "\n".join(
            [
                f"typedef i{bits} Offset;\ntypedef u{bits} Count;\n",
                f'extern "C" __global__ void __launch_bounds__(THREADS) fused({arguments}) {{',
                *[f"  {kind}* p{k} = a.buffer<{kind}>({k});" for k, kind in pointers.items()],
                *_indented([*self._place(own), *self._loop()]),
                "}\n",
            ]
        )

    def _place(self, own: int) -> list[str]:
        """Which row this thread works on, and which of its terms."""
        kept, lanes, height = self.mapping.kept, self.mapping.lanes, THREADS // self.mapping.lanes
        within, lane = (f"% {height}", f"/ {height}") if kept[-1] else (f"/ {lanes}", f"% {lanes}")
        tiles = f"(u32)a[{own + 3}]" if any(kept) else "1"
        return [
            f"const Count rows = a[{own}], terms = a[{own + 1}], span = a[{own + 2}];",
            f"const Count part = blockIdx.x / {tiles}, lane = threadIdx.x {lane};",
            f"const Count row = (Count)(blockIdx.x % {tiles}) * {height} + threadIdx.x {within};",
            "const Count stop = row < rows ? Min::of(terms, (part + 1) * span) : 0;",
            *self._counters("row", kept=True),
        ]

    def _loop(self) -> list[str]:
        """A batch of terms is read before any is written, so that its loads are in flight together."""
        mapping, lanes, batch = self.mapping, self.mapping.lanes, self.mapping.batch
        before, held, writing, after, last = [], [], [], [], []
        reading = [f"const Count term = Min::of(first + k * {lanes}, stop - 1);"]
        reading += self._counters("term", kept=False)
        for n, instruction in enumerate(self.kernel.instructions):
            reading.append(f"const {type_of(instruction.dtype)} v{n} = {self._value(instruction)};")
        for n, write in enumerate(self.kernel.writes):
            join, dtype, fresh = write.kind.title(), write.address.dtype, mapping.fresh[n]
            offset, in_range = self._locate(write.address)
            held.append(f"{type_of(dtype)} value{n}[{batch}];")
            reading.append(f"value{n}[k] = v{write.value};")
            if mapping.reduces[n]:
                before.append(f"{type_of(dtype)} total{n} = {_literal(identity(write.kind, dtype), dtype)};")
                writing.append(f"total{n} = {join}::of(total{n}, value{n}[k]);")
                after.append(f"total{n} = across<{join}, {lanes}, {self.spacing}>(total{n});")
                # Where several blocks share a row, each has a slice of the buffer to itself.
                last.append(_write(write, f"(Offset)(part * rows) + {offset}", f"total{n}", fresh))
                continue
            held.append(f"Offset at{n}[{batch}];")
            if in_range:
                held.append(f"bool in_range{n}[{batch}];")
                reading.append(f"in_range{n}[k] = {in_range};")
                offset = f"in_range{n}[k] ? {offset} : 0"
            reading.append(f"at{n}[k] = {offset};")
            guard = f"if (in_range{n}[k]) " if in_range else ""
            writing.append(guard + _write(write, f"at{n}[k]", f"value{n}[k]", fresh))
        each = f"for (u32 k = 0; k < {batch}; ++k)"
        body = [
            *held,
            "#pragma unroll",
            *_block(each, reading),
            "#pragma unroll",
            *_block(f"{each} if (first + k * {lanes} < stop)", writing),
        ]
        return [
            *before,
            "#pragma unroll 1",
            *_block(f"for (Count first = part * span + lane; first < stop; first += {batch * lanes})", body),
            *after,
            *(_block("if (lane == 0 && row < rows)", last) if last else []),
        ]

    def _counters(self, flat: str, kept: bool) -> list[str]:
        """Take a flat count apart into the counters of its loops."""
        axes = [axis for axis, is_kept in enumerate(self.mapping.kept) if is_kept == kept]
        lines = []
        for axis in reversed(axes[1:]):
            extent = _number(self.kernel.extents[axis], "Count")
            lines.append(f"const Offset c{axis} = {flat} % {extent};")
            flat += f" / {extent}"
        return lines + [f"const Offset c{axis} = {flat};" for axis in axes[:1]]

    # Memory

    def _locate(self, address: Address) -> tuple[str, str]:
        """An element's offset, and the condition that its indices are in range, if it has any."""
        terms = [f"c{axis} * {_number(step)}" for axis, step in enumerate(address.strides) if step != 0]
        conditions = [] if address.guard is None else [f"v{address.guard}"]
        for instruction, argument in address.gathers:
            index, length = f"(u64)v{instruction}", f"(u64)a[{argument + 1}]"
            if self.kernel.instructions[instruction].dtype.kind == "i":
                index = f"({index} + (v{instruction} < 0 ? {length} : 0))"
            conditions.append(f"{index} < {length}")
            terms.append(f"(Offset){index} * {_number((argument,))}")
        return " + ".join(terms) or "0", " && ".join(conditions)

    # Scalars

    def _value(self, instruction: Instruction) -> str:
        name, dtype, operands, detail = instruction
        if name == "number":
            return _from_bits(_number(detail, "i64"), dtype)
        if name in ("load", "position"):
            offset, in_range = self._locate(detail)
            if name == "position":
                value, missing = f"a[{detail.pointer + 1}] + {offset}", "-1"
            else:
                value = _loaded(f"p{detail.pointer}[{offset}]", dtype)
                missing = _literal(np.nan if is_floating(dtype) else 0, dtype)
            return f"{in_range} ? {value} : {missing}" if in_range else value
        dtypes = [wide(self.kernel.instructions[k].dtype) for k in operands]
        value = _operation(name, [f"v{k}" for k in operands], dtypes)
        if is_half(dtype):
            return _loaded(_to_store(value if dtypes[-1].kind == "f" else f"(f32){value}", dtype), dtype)
        return value


def _loaded(bits: str, dtype: DType) -> str:
    return f"from_{dtype.name}({bits})" if is_half(dtype) else bits


def _to_store(value: str, dtype: DType) -> str:
    return f"to_{dtype.name}({value})" if is_half(dtype) else value


def _write(write: Write, offset: str, value: str, fresh: bool) -> str:
    element, dtype, join = f"p{write.address.pointer}[{offset}]", write.address.dtype, write.kind.title()
    if write.kind != "set" and write.address.gathers:
        return f"atomically({join}(), &{element}, {value});"
    if write.kind != "set" and not fresh:
        value = f"{join}::of({_loaded(element, dtype)}, {value})"
    return f"{element} = {_to_store(value, dtype)};"


def _operation(name: str, operands: list[str], dtypes: list[DType]) -> str:
    x, kind = operands[0], dtypes[0].kind
    if name in _JOINS:
        return f"{_JOINS[name]}::of({', '.join(operands)})"
    if name in _FORMS:
        return _FORMS[name].format(*operands)
    if name in _COMPARISONS:
        sign, y, kinds = _COMPARISONS[name], operands[1], kind + dtypes[1].kind
        # C would turn a negative number into a large unsigned one.
        guard = {"iu": f"{x} < 0 ? 0 {sign} 1 : ", "ui": f"{y} < 0 ? 1 {sign} 0 : "}.get(kinds, "")
        return f"{guard}{x} {sign} {y}"
    if name == "invert":
        return f"!{x}" if kind == "b" else f"~{x}"
    if name == "abs" and kind == "i":
        return f"{x} < 0 ? -wrapping({x}) : wrapping({x})"
    if name == "cast" or (kind != "f" and name in ("abs", *_ROUNDINGS)):
        return x
    return f"{_FUNCTIONS[name]}{'' if dtypes[0].itemsize == 8 else 'f'}({', '.join(operands)})"


def _number(number: Number, kind: str = "Offset") -> str:
    return f"({kind}){number}" if isinstance(number, int) else f"({kind})a[{number[0]}]"


def _from_bits(bits: str, dtype: DType) -> str:
    if is_half(dtype):
        return _loaded(f"(u16){bits}", dtype)
    if dtype.kind == "f":
        return f"bits_as<{type_of(dtype)}>((u{8 * dtype.itemsize}){bits})"
    return f"({type_of(dtype)}){bits}"


def _literal(value: float, dtype: DType) -> str:
    return _from_bits(f"{int(np.array(value, dtype).view(f'u{dtype.itemsize}')):#x}ULL", dtype)


def _stored(dtype: DType) -> str:
    return "u16" if is_half(dtype) else type_of(dtype)


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *_indented(lines), "}"]
