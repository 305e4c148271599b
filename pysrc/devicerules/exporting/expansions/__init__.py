"""The values of operations that a format lacks, from others. Derivatives were taken before."""

from collections.abc import Callable
from typing import Any

from devicerules.core.primitive import Operation, Value

Expansion = Callable[..., Value]
"""From an operation and its arguments to the same value by other operations; None to leave it as it is."""

Formulas = dict[str, Callable[..., Value]]
"""By an operation's name: a function of its arguments."""


def by_operation(formulas: Formulas) -> Expansion:
    def expansion(operation: Operation, *arguments: Any) -> Value:
        formula = formulas.get(operation.name)
        return None if formula is None else formula(*arguments)

    return expansion
