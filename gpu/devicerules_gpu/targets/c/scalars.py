"""The IR's scalar operations as C expressions, none of which is ever undefined."""

from collections.abc import Sequence

import numpy as np

from devicerules_gpu.dtypes import is_floating, is_half, wide
from devicerules_gpu.ir.loops import BOOL, MATH
from devicerules_gpu.shapes import DType

_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*", "left_shift": "<<"}
_PLAIN = {"divide": "/", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "right_shift": ">>"}
_COMPARISONS = {
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
}  # fmt: skip
_OF_BOOLEANS = {"add": "|", "maximum": "|", "multiply": "&", "minimum": "&"}
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_FUNCTIONS = MATH | {"abs": "fabs", "sqrt": "sqrt"} | {name: name for name in _ROUNDINGS}
_NAMED = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY", str(-(1 << 63)): "INT64_MIN"}
_IN_THE_PRELUDE = ("exp", "log", "tanh")


def type_of(dtype: DType) -> str:
    """That of a value in a register."""
    return "int" if dtype == BOOL else f"{wide(dtype).kind}{8 * wide(dtype).itemsize}"


def stored_type(dtype: DType) -> str:
    return "u8" if dtype == BOOL else "u16" if is_half(dtype) else type_of(dtype)


def loaded(element: str, dtype: DType) -> str:
    return f"from_{dtype.name}({element})" if is_half(dtype) else element


def to_store(value: str, dtype: DType) -> str:
    return f"to_{dtype.name}({value})" if is_half(dtype) else f"(u8)({value})" if dtype == BOOL else value


def literal(value: object, dtype: DType) -> str:
    return literals(np.array([value], dtype).astype(wide(dtype)))[0]


def literals(numbers: np.ndarray) -> list[str]:
    """With as many digits as give each back exactly."""
    form = {"f": "{:#.9g}f", "d": "{!r}"}.get(
        numbers.dtype.char, "{:d}u" if numbers.dtype.kind == "u" else "{:d}"
    )
    texts = map(form.format, numbers.tolist())
    return [_NAMED.get(text.removesuffix("f" * (numbers.dtype.char == "f")), text) for text in texts]


def cast(x: str, given: DType, wanted: DType) -> str:
    if wanted == BOOL:
        return f"{x} != 0"
    if is_half(wanted):
        return loaded(to_store(f"(f32){x}", wanted), wanted)
    if is_floating(given) and not is_floating(wanted):
        x = f"whole_{type_of(wanted) if type_of(wanted) in ('i32', 'u64') else 'i64'}({x})"
    return f"({type_of(wanted)}){x}"


def operation(name: str, operands: Sequence[str], dtypes: Sequence[DType]) -> str:
    """The operands are names or elements."""
    x, y, dtype = operands[0], operands[-1], wide(dtypes[-1])
    kind, unsigned = type_of(dtype), "u64" if dtype.itemsize == 8 else "u32"
    if name == "select":
        return f"select_{kind}({', '.join(operands)})" if dtype.kind == "f" else f"{x} ? {operands[1]} : {y}"
    if name in _COMPARISONS or name in _PLAIN or (dtype == BOOL and name in _OF_BOOLEANS):
        return f"{x} {(_COMPARISONS | _PLAIN | _OF_BOOLEANS)[name]} {y}"
    if name in ("maximum", "minimum"):
        wins = f"{x} {'>' if name == 'maximum' else '<'} {y}"
        return (
            f"select_{kind}(({wins}) | ({x} != {x}), {x}, {y})"
            if dtype.kind == "f"
            else f"{wins} ? {x} : {y}"
        )
    if dtype.kind == "f":
        if name in _ARITHMETIC or name == "negative":
            return f"{x} {_ARITHMETIC[name]} {y}" if name in _ARITHMETIC else f"-{x}"
        is_ours = kind == "f32" and name in _IN_THE_PRELUDE
        return f"{_FUNCTIONS[name]}{'_f32' if is_ours else 'f' * (kind == 'f32')}({', '.join(operands)})"
    if name in _ARITHMETIC:  # only unsigned integers may wrap around
        return f"({kind})(({unsigned}){x} {_ARITHMETIC[name]} ({unsigned}){y})"
    if name == "invert":
        return f"{x} ^ 1" if dtype == BOOL else f"({kind})~{x}"
    negated = f"({kind})(0u - ({unsigned}){x})"
    return negated if name == "negative" else f"{x} < 0 ? {negated} : {x}" if name == "abs" else x
