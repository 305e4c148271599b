"""Loops whose gradient is right everywhere, but not everywhere affordable."""

from typing import Any

from devicerules.testing import costs
from devicerules.testing.cases.kinds import Scaling
from devicerules.testing.cases.reported import GH


def read_whole(xp: Any, steps: int, x: Any) -> Any:
    return xp.loop(steps, lambda _, total: 0.5 * total + xp.mean(x), x[0])


def read_elements(xp: Any, steps: int, x: Any) -> Any:
    return xp.loop(steps, lambda i, total: 0.5 * total + x[i], x[0])


def write_elements(xp: Any, steps: int, x: Any) -> Any:
    def step(i: Any, state: Any) -> Any:
        return xp.update("set", state, i + 1, 0.5 * state[i] + 1)

    return xp.sum(xp.loop(steps, step, x * 2))


CASES = [
    Scaling(
        "reads_of_a_long_array", GH + "HIPS/autograd/issues/103", "memory", read_whole, costs.bounded_memory
    ),
    Scaling(
        "elements_of_a_long_array",
        GH + "FluxML/Zygote.jl/issues/644",
        "growth",
        read_elements,
        costs.linear_work,
    ),
    Scaling("writes_to_a_long_array", "", "growth", write_elements, costs.linear_work),
]
