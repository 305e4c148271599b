"""What a check can conclude, and the report that collects the conclusions about one function."""

import textwrap
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """From the mildest to the gravest. Those after `UNSUPPORTED` are faults."""

    NOT_APPLICABLE = "not applicable"
    PASSED = "passed"
    CONVENTION = "other convention"
    UNSUPPORTED = "unsupported"
    COSTLY = "too costly"
    ALIASED = "aliased"
    WRONG_TYPE = "wrong type or device"
    CRASHED = "crashed"
    WRONG_VALUE = "wrong value"

    @property
    def gravity(self) -> int:
        return list(Verdict).index(self)

    @property
    def is_fault(self) -> bool:
        return self.gravity > Verdict.UNSUPPORTED.gravity


class Concluded(Exception):
    """Ends a check that does not simply pass."""

    def __init__(self, verdict: Verdict, detail: str) -> None:
        super().__init__(detail)
        self.verdict, self.detail = verdict, detail


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    detail: str = ""

    def __str__(self) -> str:
        detail = "\n" + textwrap.indent(self.detail, "    ") if self.detail else ""
        return f"{self.check}: {self.verdict}{detail}"


@dataclass(frozen=True)
class Report:
    """One finding for each check. `report["forward mode"]` picks one out, and `print` shows them all."""

    name: str
    findings: tuple[Finding, ...]
    group: str = ""
    source_url: str = ""

    def __getitem__(self, check: str) -> Finding:
        return {finding.check: finding for finding in self.findings}[check]

    @property
    def gravest(self) -> Finding:
        return max(self.findings, key=lambda finding: finding.verdict.gravity)

    @property
    def verdict(self) -> Verdict:
        return self.gravest.verdict

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict.is_fault]

    def __str__(self) -> str:
        ordered = sorted(self.findings, key=lambda finding: not finding.verdict.is_fault)
        return f"{self.name}: {self.verdict}\n" + textwrap.indent("\n".join(map(str, ordered)), "  ")


def described(error: BaseException) -> str:
    # In the runner's child process, no line belongs to a user.
    lines = [line for line in str(error).strip().splitlines() if "multiprocessing" not in line]
    return f"{type(error).__name__}: " + "\n".join(lines[:4])[:600]
