"""Records for operations that have several results and walk themselves back."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from devicerules.autodiff.backward import Backward
from devicerules.autodiff.tape import Tape, Variable
from devicerules.core.primitive import Value, spec_of

Walk = Callable[[Backward, dict[int, Value]], None]
"""Gets the cotangents of the results that have one, by position, and adds to the operands' slots."""


def record_jointly(tape: Tape, results: Sequence[Value], reads: Iterable[int], walk: Walk) -> list[Variable]:
    """The results share one record. It comes before their own, so it is walked after all of them."""
    if not results:
        return []
    edges: list[Any] = [(slot, None, ()) for slot in reads]
    joint = tape.variable(None, spec_of(results[0]), walk, edges).slot
    return [
        tape.variable(value, spec_of(value), functools.partial(_hand_over, joint, position))
        for position, value in enumerate(results)
    ]


def _hand_over(joint: int, position: int, backward: Backward, cotangent: Any) -> None:
    backward.cotangents.setdefault(joint, {})[position] = backward.resolved(cotangent)
