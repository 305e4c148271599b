"""Elementwise primitives as expressions of the kernel IR."""

from collections.abc import Callable
from math import inf

from devicerules.core import inference
from devicerules.core.graph import Node
from devicerules.core.primitive import Operation, table
from devicerules.rules.indivisible import Indivisible
from devicerules.rules.portable import QUOTIENT
from devicerules.rules.vocabulary import op
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.ir.costs import FUNCTION
from devicerules_gpu.ir.loops import BOOL, MATH, Expression, Expressions
from devicerules_gpu.shapes import DType

_SAME = """add subtract multiply divide negative abs sqrt floor ceil trunc rint maximum minimum bitwise_and
bitwise_or bitwise_xor left_shift right_shift invert""".split()
_COMPARISONS = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]


def _sign(e: Expressions, x: Expression) -> Expression:
    zero, one = e.number(0, x.dtype), e.number(1, x.dtype)
    below = x if x.dtype.kind == "u" else e.select(e.compare("less", x, zero), e.number(-1, x.dtype), x)
    return e.select(e.compare("greater", x, zero), one, below)


def _logaddexp(e: Expressions, x: Expression, y: Expression) -> Expression:
    gap = e.select(e.compare("equal", x, y), e.number(0, x.dtype), e.apply("abs", e.apply("subtract", x, y)))
    return e.apply(
        "add", e.apply("maximum", x, y), e.apply("log1p", e.apply("exp", e.apply("negative", gap)))
    )


def _power(e: Expressions, x: Expression, y: Expression) -> Expression:
    exponent = y.detail if y.name == "number" else None
    if exponent == 0.5:
        return e.apply("sqrt", x)
    if exponent in (-2.5, -1.5, -0.5, 1.5, 2.5):  # as in laws of force, and in their derivatives
        size = e.apply("abs", x)
        result = e.apply("sqrt", e.select(e.compare("equal", x, e.number(-inf, x.dtype)), size, x))
        result = e.apply("abs", result)
        result = e.apply("divide", e.number(1, x.dtype), result) if y.detail < 0 else result
        for _ in range(int(abs(y.detail))):
            result = e.apply("divide" if y.detail < 0 else "multiply", result, size)
        return result
    if exponent not in range(-4, 9):
        return e.apply("power", x, y)
    result = e.number(1, x.dtype)
    x = e.apply("divide", result, x) if y.detail < 0 else x
    for k in range(abs(int(y.detail))):
        result = e.apply("multiply", result, x) if k else x
    return result


def _magnitude(comparison: str, otherwise: bool) -> Callable[[Expressions, Expression], Expression]:
    def test(e: Expressions, x: Expression) -> Expression:
        if not is_floating(x.dtype):
            return e.number(otherwise, BOOL)
        return e.compare(comparison, e.apply("abs", x), e.number(inf, x.dtype))

    return test


_COMPOSED: dict[str, Callable[..., Expression]] = {
    "where": Expressions.select,
    "square": lambda e, x: e.apply("multiply", x, x),
    "logical_not": lambda e, x: e.apply("invert", e.cast(x, BOOL)),
    "isnan": lambda e, x: e.compare("not_equal", x, x),
    "isinf": _magnitude("equal", False),
    "isfinite": _magnitude("less", True),
    "sign": _sign,
    "logaddexp": _logaddexp,
    "power": _power,
}


def _applied(name: str) -> Callable[..., Expression]:
    return lambda e, *operands: e.apply(name, *operands)


def _compared(name: str) -> Callable[..., Expression]:
    return lambda e, x, y: e.compare(name, x, y)


_BY_NAME = {x: _applied(x) for x in (*_SAME, *MATH)} | {x: _compared(x) for x in _COMPARISONS} | _COMPOSED
_EXPRESSIONS = {op.rules[name]: build for name, build in _BY_NAME.items()}
_EXPRESSIONS[QUOTIENT] = _applied("divide")
_OF_FLOATS = frozenset(map(op.rules.__getitem__, MATH))
_COSTS = dict.fromkeys([*_OF_FLOATS, table.logaddexp], FUNCTION) | {table.divide: 4, table.sqrt: 4}


def supports(node: Node) -> bool:
    if node.operation in _OF_FLOATS:
        return is_floating(node.like.dtype)
    return (
        node.operation in _EXPRESSIONS or node.operation is table.cast or type(node.operation) is Indivisible
    )


def names_for(dtype: DType) -> list[str]:
    """Of the operations that have an expression."""
    return [x.name for x in _EXPRESSIONS if x not in _OF_FLOATS or is_floating(dtype)]


def cost(operation: Operation) -> int:
    """Roughly, in additions."""
    return 256 if type(operation) is Indivisible else _COSTS.get(operation, 1)


def operations(operation: Operation) -> int:
    """As a profile counts them."""
    return FUNCTION if operation in _OF_FLOATS or operation is table.logaddexp else 1


def expression(e: Expressions, operation: Operation, operands: list[Expression], dtype: DType) -> Expression:
    if type(operation) is Indivisible:
        return _spelled_out(e, operation, operands, dtype)
    return e.cast(operands[0], dtype) if operation is table.cast else _EXPRESSIONS[operation](e, *operands)


def _spelled_out(e: Expressions, whole: Indivisible, operands: list[Expression], dtype: DType) -> Expression:
    graph = whole.graph(operands[0].dtype, dtype)
    known = dict(zip(graph.inputs, operands))
    for node in graph.nodes[len(operands) :]:
        pairs = zip(node.operands, inference.signature(node.operation, node.operands))
        parts = [e.cast(known[x], kind) if type(x) is Node else e.number(x, kind) for x, kind in pairs]
        known[node] = expression(e, node.operation, parts, node.like.dtype)
    return known[graph.outputs[0]]
