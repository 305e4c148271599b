"""The catalogue: every rule's samples, the gradients that users reported, and the cases of cost."""

import fnmatch

from devicerules.testing.cases import reported, samples, scaling
from devicerules.testing.cases.kinds import Case

CASES: dict[str, Case] = {case.name: case for case in [*samples.CASES, *reported.CASES, *scaling.CASES]}


def matching(pattern: str) -> list[Case]:
    """The cases whose name or group contains `pattern`, in which * and ? are wildcards."""
    return [
        case
        for case in CASES.values()
        if any(fnmatch.fnmatchcase(text, f"*{pattern}*") for text in (case.name, case.group))
    ]
