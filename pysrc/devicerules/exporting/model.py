"""A traced function as the formats take it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from devicerules.core.graph import Node
from devicerules.core.primitive import Kind
from devicerules_gpu.errors import ArgumentError, Line, NoRuleError
from devicerules_gpu.sizes.dimensions import Dimensions


class Port(NamedTuple):
    """An input or an output."""

    name: str
    node: Node
    flexible: dict[int, str] = {}  # noqa: RUF012
    """The dimensions that an input's axes give."""
    is_number: bool = False
    """Whether it was a Python float or a NumPy scalar."""

    @property
    def lengths(self) -> list[int | str]:
        """Its shape, with a name or a formula for each flexible length."""
        return [self.flexible.get(k, n if type(n) is int else str(n)) for k, n in enumerate(self.node.shape)]


@dataclass
class Model:
    nodes: list[Node]
    inputs: list[Port]
    outputs: list[Port]
    weights: dict[Node, np.ndarray]
    dimensions: Dimensions


def all_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """Also those in the bodies of loops."""
    for node in nodes:
        yield node
        yield from all_nodes(node.statics[0].nodes) if node.kind is Kind.LOOP else ()


def inexpressible(format_name: str, what: str, line: Line | None, fix: str = "") -> NoRuleError:
    return NoRuleError(
        f"export: {format_name} cannot express {what}.",
        fix or "Compute that outside the exported function, and pass its result as an argument.",
        line,
    )


def has_state(deed: str) -> ArgumentError:
    return ArgumentError(
        f"export: the function {deed}, which an exported one could not do again.",
        "Pass what changes as an argument, and return its new value. Draw random numbers with dr.random.",
    )
