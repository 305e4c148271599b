"""The catalogue: every rule's samples, the gradients that users reported, and the cases of cost."""

import fnmatch

from devicerules.testing.cases import reported, samples, scaling
from devicerules.testing.cases.kinds import Case
from devicerules_gpu.errors import ArgumentError

CASES: dict[str, Case] = {case.name: case for case in [*samples.CASES, *reported.CASES, *scaling.CASES]}


def matching(pattern: str) -> list[Case]:
    """The cases whose name or group contains `pattern`, in which * and ? are wildcards."""
    cases = [
        case
        for case in CASES.values()
        if any(fnmatch.fnmatchcase(text, f"*{pattern}*") for text in (case.name, case.group))
    ]
    if not cases:
        groups = ", ".join(dict.fromkeys(case.group for case in CASES.values()))
        raise ArgumentError(f"No case matches {pattern!r}.", f"Give part of a name, or a group: {groups}.")
    return cases
