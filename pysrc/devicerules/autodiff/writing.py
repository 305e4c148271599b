"""Writes a graph's operations as the lines of a Python function."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from devicerules.autodiff.tape import Variable
from devicerules.compiler.eager import would_fuse
from devicerules.core.graph import Node
from devicerules.core.primitive import HOST_TYPES, Kind, table
from devicerules.core.tracer import Tracer
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.accumulator import Accumulator
from devicerules_gpu.dtypes import is_half
from devicerules_gpu.indexing import Index

_GLOBALS: dict[str, Any] = {"__name__": __name__, "new": object.__new__, "HOST_TYPES": HOST_TYPES}
_GLOBALS |= {x.__name__: x for x in (Accumulator, Index, Tracer, Variable, np.errstate)}
_METHODS = {table.reshape: "reshape", table.transpose: "transpose", table.cast: "astype"}
_OPERATORS = {table.add: "{} + {}", table.subtract: "{} - {}", table.multiply: "{} * {}"}
_OPERATORS |= {table.divide: "{} / {}", table.negative: "-{}"}


Mark = float | Index


def mark(operand: Index | type[float]) -> Mark:
    """A stand-in that is known again wherever it turns up: NaN for any number, and an index by its steps."""
    return Index((*operand.steps,), (), operand.row) if isinstance(operand, Index) else float("nan")


def _is_marked(x: Any, mark: Any) -> bool:
    if type(x) is not type(mark):
        return False
    return x != x if type(x) is float else type(x) is Index and x.steps is mark.steps


class Source:
    """The operand `k` is the variable `a{k}`. Any other object enters as a constant of the closure."""

    def __init__(self, operands: Sequence[Node | Mark], is_plain: bool) -> None:
        self._operands, self._is_plain = operands, is_plain
        self._lines: list[str] = []
        self._constants: list[object] = []

    def add(self, line: str) -> None:
        self._lines.append(line)

    def name(self, x: object) -> str:
        if type(x) is Node:
            return f"v{x.position}"
        if type(x) is Index and x.arrays:
            return f"tuple.__new__(Index, ({self.name(Index(x.steps))}.steps, {self.names(x.arrays)}, None))"
        if x is None or type(x) is bool:
            return repr(x)
        for k, operand in enumerate(self._operands):
            if _is_marked(x, operand):
                return f"a{k}"
        self._constants.append(x)
        return f"c{len(self._constants) - 1}"

    def names(self, items: Iterable[object]) -> str:
        return f"({''.join(f'{self.name(x)}, ' for x in items)})"

    def compute(self, nodes: Sequence[Node], quietly: bool = False) -> None:
        """Plain arrays go straight to NumPy, unless kernels would serve them better."""
        if quietly:
            self.add('with errstate(all="ignore"):')
        for node in nodes:
            if node.operation is not table.input:
                results = self.name(node) if node.results is None else self.names(node.results)
                self.add(f"{' ' * quietly}{results} = {self._call(node)}")

    def _call(self, node: Node) -> str:
        operation = node.operation
        arguments = [*operation.with_whole_index((*node.operands, *node.statics))]
        arguments += [node.like] * (node.kind is Kind.SOURCE)
        if not self._is_plain or would_fuse(operation, arguments):
            return f"{self.name(operation.apply)}{self.names(arguments)}"
        if operation in _METHODS:
            return f"{self.name(arguments[0])}.{_METHODS[operation]}{self.names(arguments[1:])}"
        if operation in _OPERATORS:
            return _OPERATORS[operation].format(*map(self.name, arguments))
        is_numpys = operation is table.where and not is_half(node.like.dtype)
        return f"{self.name(np.where if is_numpys else operation.native(CPU))}{self.names(arguments)}"

    def function(self, *parameters: str) -> Callable[..., Any]:
        constants = ", ".join(f"c{k}" for k in range(len(self._constants)))
        body = "".join(f"\n  {line}" for line in self._lines)
        text = f"def make({constants}):\n def recipe({', '.join(parameters)}):{body}\n return recipe"
        return _maker(text)(*self._constants)


@lru_cache(maxsize=1 << 10)
def _maker(text: str) -> Callable[..., Callable[..., Any]]:
    found: dict[str, Any] = {}
    exec(text, _GLOBALS, found)
    return found["make"]
