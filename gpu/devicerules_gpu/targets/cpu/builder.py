"""Writes LLVM's text: typed values, scalar or vector, and the IR's operations on them."""

import itertools
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu.ir.loops import BOOL, INT64
from devicerules_gpu.shapes import DType

SIGNATURE = (
    "(ptr %arguments, ptr %buffers, i64 %chunk, i64 %chunks) nounwind"
    ' "min-legal-vector-width"="512" "denormal-fp-math"="dynamic"'
)

_ARITHMETIC = {  # for floats, integers and booleans
    "add": ("fadd", "add", "or"),
    "subtract": ("fsub", "sub", "xor"),
    "multiply": ("fmul", "mul", "and"),
    "divide": ("fdiv", "", ""),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
    "left_shift": ("", "shl", ""),
    "right_shift": ("", "ashr", ""),
}
_ORDERS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "rint": "rint",
}


class Vectors(NamedTuple):
    lanes: int
    """0 asks for scalars."""
    masked: bool
    """Whether masks cost nothing. If not, a loop ends with scalars."""
    converts_float16: bool = False

    @property
    def has_masked_moves(self) -> bool:
        """AVX has those, though it has no masks for arithmetic."""
        return self.lanes >= 8


def type_of(dtype: DType, lanes: int = 0) -> str:
    """No lanes means a scalar."""
    scalar = {"f": "float", "d": "double", "?": "i1"}.get(dtype.char) or f"i{8 * dtype.itemsize}"
    return f"<{lanes} x {scalar}>" if lanes else scalar


def suffix(dtype: DType, lanes: int) -> str:
    """The type as it appears in an intrinsic's name."""
    scalar = f"f{8 * dtype.itemsize}" if dtype.char in "fd" else type_of(dtype)
    return f"v{lanes}{scalar}" if lanes else scalar


class Value:
    """A register or a constant. Python's operators emit instructions; numbers take the value's type."""

    __slots__ = ("builder", "dtype", "lanes", "text")

    def __init__(self, builder: "Builder", text: str, dtype: DType, lanes: int = 0) -> None:
        self.builder, self.text, self.dtype, self.lanes = builder, text, dtype, lanes

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.builder.constant(other, self.dtype, self.lanes)

    def _with(self, name: str, other: "Value | float") -> "Value":
        return self.builder.apply(name, self, self.like(other))

    def __add__(self, other: "Value | float") -> "Value":
        return self._with("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._with("subtract", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._with("multiply", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._with("divide", other)

    def __and__(self, other: "Value | int") -> "Value":
        return self._with("bitwise_and", other)

    def __or__(self, other: "Value | int") -> "Value":
        return self._with("bitwise_or", other)

    def __lshift__(self, other: "Value | int") -> "Value":
        return self._with("left_shift", other)

    def __rshift__(self, other: int) -> "Value":
        return self._with("right_shift", other)

    def __lt__(self, other: "Value | float") -> "Value":
        return self._with("less", other)

    def __gt__(self, other: "Value | float") -> "Value":
        return self._with("greater", other)

    def equals(self, other: "Value | float") -> "Value":
        return self._with("equal", other)

    def __neg__(self) -> "Value":
        return self.builder.apply("negative", self)

    def __invert__(self) -> "Value":
        return self.builder.apply("invert", self)


class Builder:
    def __init__(self, has_avx512: bool = False) -> None:
        self.has_avx512 = has_avx512
        self.live: Value | None = None
        """The lanes that count, unless all do."""
        self.lines: list[str] = []
        self.variables: list[str] = []
        self.declarations: dict[str, None] = {}
        self._count = itertools.count()

    def name(self) -> str:
        return f"%r{next(self._count)}"

    def raw(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def emit(self, instruction: str, dtype: DType, lanes: int = 0) -> Value:
        return Value(self, self.raw(instruction), dtype, lanes)

    def call(self, function: str, returns: str, arguments: list[Any]) -> str:
        """Arguments are values, or pairs of a type and the rest."""
        pairs = [(x.type, x.text) if isinstance(x, Value) else x for x in arguments]
        self.declarations[f"declare {returns} @{function}({', '.join(kind for kind, _ in pairs)})"] = None
        instruction = f"call {returns} @{function}({', '.join(map(' '.join, pairs))})"
        if returns != "void":
            return self.raw(instruction)
        self.lines.append(instruction)
        return ""

    def intrinsic(self, name: str, *operands: Value) -> Value:
        x = operands[0]
        return Value(
            self,
            self.call(f"llvm.{name}.{suffix(x.dtype, x.lanes)}", x.type, list(operands)),
            x.dtype,
            x.lanes,
        )

    # Values

    def constant(self, number: Any, dtype: DType = INT64, lanes: int = 0) -> Value:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
        else:
            text = str(int(number))
        return Value(self, f"splat ({type_of(dtype)} {text})" if lanes else text, dtype, lanes)

    def vector(self, numbers: list[int], dtype: DType) -> Value:
        return Value(self, f"<{', '.join(f'{type_of(dtype)} {n}' for n in numbers)}>", dtype, len(numbers))

    def shuffle(self, x: Value, picks: list[int], other: Value | None = None) -> Value:
        second = other or f"{x.type} poison"
        return self.emit(
            f"shufflevector {x}, {second}, {self.vector(picks, np.dtype('i4'))}", x.dtype, len(picks)
        )

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        first = self.emit(f"insertelement {type_of(x.dtype, 1)} poison, {x}, i32 0", x.dtype, 1)
        return self.shuffle(first, [0] * lanes)

    def lane(self, x: Value, k: int) -> Value:
        return self.emit(f"extractelement {x}, i32 {k}", x.dtype) if x.lanes else x

    def fold(self, x: Value, combine: Callable[[Value, Value], Value], neutral: Any) -> Value:
        """Combine a vector's lanes, by halves."""
        while x.lanes > 1:
            half = (x.lanes + 1) // 2
            upper = self.shuffle(x, list(range(half, 2 * half)), x.like(neutral))
            x = combine(self.shuffle(x, list(range(half))), upper)
        return self.lane(x, 0)

    def any(self, x: Value) -> Value:
        if not x.lanes:
            return x
        x = x & self.live if self.live else x
        return Value(self, self.call(f"llvm.vector.reduce.or.{suffix(BOOL, x.lanes)}", "i1", [x]), BOOL)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask. `count` lies between 0 and `lanes`."""
        if not self.has_avx512:
            places = self.vector(list(range(lanes)), np.dtype("i4"))
            return places < self.splat(self.cast(count, places.dtype), lanes)
        bits = self.raw(f"trunc {(count.like(1) << count) - 1} to i{lanes}")
        return self.emit(f"bitcast i{lanes} {bits} to {type_of(BOOL, lanes)}", BOOL, lanes)

    def transposed(self, square: list[Value]) -> list[Value]:
        """Interleaving the halves of a square, again and again, transposes it."""
        lanes = len(square)
        picks = [[k // 2 + k % 2 * lanes + half for k in range(lanes)] for half in (0, lanes // 2)]
        for _ in range(lanes.bit_length() - 1):
            square = [
                self.shuffle(x, each, y) for x, y in zip(square, square[lanes // 2 :]) for each in picks
            ]
        return square

    def bitcast(self, x: Value, dtype: DType) -> Value:
        return self.emit(f"bitcast {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes)

    def cast(self, x: Value, dtype: DType) -> Value:
        if dtype == x.dtype:
            return x
        if dtype == BOOL:
            return self.apply("not_equal", x, x.like(0))
        wider = x.dtype == BOOL or dtype.itemsize > x.dtype.itemsize
        if x.dtype.kind == dtype.kind == "f":
            how = "fpext" if wider else "fptrunc"
        elif x.dtype.kind == "f":
            how = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            how = "sitofp" if x.dtype.kind == "i" else "uitofp"
        elif wider:
            how = "sext" if x.dtype.kind == "i" else "zext"
        else:
            how = "trunc" if dtype.itemsize < x.dtype.itemsize else "bitcast"
        result = self.emit(f"{how} {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes)
        # NaN has no integer, but whatever it becomes must be one value, for a bounds check to hold.
        return self.emit(f"freeze {result}", dtype, x.lanes) if how.startswith("fpto") else result

    def select(self, condition: Value, x: Value | float, y: Value | float) -> Value:
        typed = x if isinstance(x, Value) else y
        assert isinstance(typed, Value)
        return self.emit(f"select {condition}, {typed.like(x)}, {typed.like(y)}", typed.dtype, typed.lanes)

    def apply(self, name: str, *operands: Value) -> Value:
        """One of the IR's operations. Nothing is reassociated or contracted, so results are NumPy's."""
        x, y, kind = operands[0], operands[-1], operands[0].dtype.kind
        if name in _ARITHMETIC:
            how = _ARITHMETIC[name][0 if kind == "f" else 2 if kind == "b" else 1]
            how = "lshr" if how == "ashr" and kind == "u" else how
            return self.emit(f"{how} {x}, {y.text}", x.dtype, x.lanes)
        if name in _ORDERS:
            how = {"f": "fcmp o", "i": "icmp s"}.get(kind, "icmp u") + _ORDERS[name]
            return self.emit(f"{how} {x}, {y.text}", BOOL, x.lanes)
        if name in ("equal", "not_equal"):
            how = (("icmp ne", "icmp eq"), ("fcmp une", "fcmp oeq"))[kind == "f"][name == "equal"]
            return self.emit(f"{how} {x}, {y.text}", BOOL, x.lanes)
        if name == "select":
            return self.select(*operands)
        if name in ("maximum", "minimum"):
            winner = self.select(x > y if name == "maximum" else x < y, x, y)  # one instruction
            return self.select(x.equals(x), winner, x) if kind == "f" else winner
        if name == "invert":
            return self.apply("bitwise_xor", x, x.like(-1))
        if name == "negative":
            return self.emit(f"fneg {x}", x.dtype, x.lanes) if kind == "f" else x.like(0) - x
        if kind == "f":
            return self.intrinsic(_INTRINSICS[name], x)
        return self.select(x < 0, -x, x) if name == "abs" and kind == "i" else x

    def library(self, function: str, *operands: Value) -> Value:
        """A function of C's mathematics library, lane by lane."""
        x = operands[0]
        # The library reads their bits, and would misjudge a subnormal number that counts as zero.
        operands = tuple(
            [self.select(y.equals(0), self.intrinsic("copysign", y.like(0), y), y) for y in operands]
        )
        function += "f" if x.dtype.char == "f" else ""
        result = Value(self, "poison", x.dtype, x.lanes)
        for k in range(x.lanes or 1):
            lane = Value(
                self, self.call(function, type_of(x.dtype), [self.lane(y, k) for y in operands]), x.dtype
            )
            result = (
                self.emit(f"insertelement {result}, {lane}, i32 {k}", x.dtype, x.lanes) if x.lanes else lane
            )
        return result

    # Memory

    def masked_load(self, pointer: str, mask: Value, dtype: DType) -> Value:
        """The other lanes are zero."""
        zeros = self.constant(0, dtype, mask.lanes)
        name = f"llvm.masked.load.{suffix(dtype, mask.lanes)}.p0"
        loaded = self.call(name, zeros.type, [("ptr", pointer), ("i32", "1"), mask, zeros])
        return Value(self, loaded, dtype, mask.lanes)

    def masked_store(self, pointer: str, mask: Value, value: Value) -> None:
        name = f"llvm.masked.store.{suffix(value.dtype, value.lanes)}.p0"
        self.call(name, "void", [value, ("ptr", pointer), ("i32", "1"), mask])

    def element(self, pointer: str, offset: Value, dtype: DType) -> str:
        return self.raw(f"getelementptr {type_of(dtype)}, ptr {pointer}, {offset}")

    def word(self, k: Value | int) -> Value:
        """One of a launch's arguments."""
        at = self.constant(k) if isinstance(k, int) else k
        return self.emit(f"load i64, ptr {self.element('%arguments', at, INT64)}", INT64)

    def buffer(self, slot: Value, offset: Value) -> str:
        """The pointer to so many bytes into one of a launch's buffers."""
        start = self.raw(f"load ptr, ptr {self.raw(f'getelementptr ptr, ptr %buffers, {slot}')}")
        return self.raw(f"getelementptr i8, ptr {start}, {offset}")

    def prefetch(self, pointer: str) -> None:
        hints = [("i32", "0"), ("i32", "3"), ("i32", "1")]  # to read, into every cache, data
        self.call("llvm.prefetch.p0", "void", [("ptr", pointer), *hints])

    # Variables and control flow. LLVM turns the variables into registers.

    def allocate(self, kind: str) -> str:
        name = self.name()
        self.variables.append(f"{name} = alloca {kind}")
        return name

    def variable(self, initial: Value) -> "Variable":
        variable = Variable(self.allocate(initial.type), initial)
        variable.set(initial)
        return variable

    def _labels(self, count: int) -> list[str]:
        return [f"b{next(self._count)}" for _ in range(count)]

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        then, done = self._labels(2)
        self.lines += [f"br {condition}, label %{then}, label %{done}, !prof !0", f"{then}:"]
        yield
        self.lines += [f"br label %{done}", f"{done}:"]

    @contextmanager
    def leaving_if(self, condition: Value) -> Iterator[None]:
        leave, stay = self._labels(2)
        self.lines += [f"br {condition}, label %{leave}, label %{stay}, !prof !0", f"{leave}:"]
        yield
        self.lines += ["ret void", f"{stay}:"]

    def leave_if(self, condition: Value) -> None:
        with self.leaving_if(condition):
            pass

    @contextmanager
    def repeating(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, done = self._labels(3)
        self.lines += [f"br label %{test}", f"{test}:"]
        self.lines += [f"br {condition()}, label %{body}, label %{done}", f"{body}:"]
        yield
        self.lines += [f"br label %{test}", f"{done}:"]

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        counter = self.variable(start)
        with self.repeating(lambda: counter.get() < stop):
            now = counter.get()
            yield now
            counter.set(now + step)

    def definition(self, heading: str) -> str:
        body = [
            line if line.endswith(":") else f"  {line}" for line in (*self.variables, *self.lines, "ret void")
        ]
        return "\n".join([f"define {heading} {{", *body, "}"])

    def function(self, signature: str) -> str:
        """A whole module."""
        footer = '!0 = !{!"branch_weights", i32 1, i32 2000}'
        return "\n".join([self.definition(f"void {signature}"), *self.declarations, footer, ""])


class Variable:
    def __init__(self, name: str, like: Value) -> None:
        self.name, self.like = name, like

    def get(self) -> Value:
        return self.like.builder.emit(
            f"load {self.like.type}, ptr {self.name}", self.like.dtype, self.like.lanes
        )

    def set(self, value: Value) -> None:
        self.like.builder.lines.append(f"store {value}, ptr {self.name}")
