"""The three kinds of case, and which checks each gets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from devicerules.testing import checks, costs
from devicerules.testing.adapter import Adapter, Function, Namespace
from devicerules.testing.adapters.own import DeviceRules
from devicerules.testing.findings import Finding, Report, Verdict
from devicerules.testing.trial import Trial


class NumPy(Adapter):
    modules = (np,)


def _listed(fn: Function, *first: Any) -> Function:
    return lambda *arrays: [fn(*first, *arrays)]


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    source_url: str
    group: str

    def findings(self, adapter: Adapter) -> list[Finding]:
        raise NotImplementedError

    def run(self, adapter: Adapter) -> Report:
        return self.reported(self.findings(adapter))

    def reported(self, findings: list[Finding]) -> Report:
        return Report(self.name, tuple(findings), self.group, self.source_url)


@dataclass(frozen=True, eq=False)
class Sample(Case):
    """A rule at a point where it is smooth. It gets every check, against finite differences."""

    primitive: Function
    """The rule itself, which only devicerules can run."""
    fn: Function | None
    """The same operation as `fn(xp, *args)`, for other systems."""
    args: tuple[np.ndarray, ...]
    left_open: str = ""
    """What other systems leave undefined here, so that another value is no fault of theirs."""
    unique: bool = True
    """False if each library picks its own signs, so that differences must be taken on the device."""

    def findings(self, adapter: Adapter) -> list[Finding]:
        if isinstance(adapter, DeviceRules):
            return self._checked(adapter, _listed(self.primitive))
        if self.fn is None:
            return [Finding("value", Verdict.NOT_APPLICABLE, "The rule has no spelling for other systems.")]
        return [
            Finding(finding.check, Verdict.CONVENTION, self.left_open)
            if self.left_open and finding.verdict is Verdict.WRONG_VALUE
            else finding
            for finding in self._checked(adapter, _listed(self.fn, Namespace(adapter)))
        ]

    def _checked(self, adapter: Adapter, f: Function) -> list[Finding]:
        trial = Trial(adapter, f, self.args, reference=_listed(self.primitive) if self.unique else None)
        return checks.run(trial, checks.CHECKS, adapter.verdict_on)


@dataclass(frozen=True, eq=False)
class Reported(Case):
    """`fn(xp, *args)` is a real scalar, and `expected` is its gradient for the first argument."""

    fn: Function
    args: tuple[np.ndarray, ...]
    expected: np.ndarray
    report: str
    """What the source reports, in our words."""
    note: str = ""
    conventions: Mapping[str, np.ndarray] = field(default_factory=dict)
    expected_hessian: np.ndarray | None = None
    varied: tuple[int, ...] = (0,)
    may_raise: bool = False
    """Whether any error is a fair answer."""
    skip: tuple[str, ...] = ()

    def findings(self, adapter: Adapter) -> list[Finding]:
        trial = Trial(
            adapter,
            _listed(self.fn, Namespace(adapter)),
            self.args,
            reference=_listed(self.fn, Namespace(NumPy())),
            varied=self.varied,
            expected=self.expected,
            expected_hessian=self.expected_hessian,
            conventions=self.conventions,
        )
        # These functions are made for their arguments' sizes and precision.
        names = [name for name in checks.CHECKS if name not in (*self.skip, "single precision", "growth")]
        return checks.run(
            trial, names, (lambda _: Verdict.UNSUPPORTED) if self.may_raise else adapter.verdict_on
        )


@dataclass(frozen=True, eq=False)
class Scaling(Case):
    """`fn(xp, steps, x)` is a loop over a vector, whose cost `check` measures at several sizes."""

    fn: Function
    check: Callable[[costs.Sized], None]

    def trial(self, adapter: Adapter, length: int, steps: int) -> Trial:
        x = np.linspace(0.5, 1, length, dtype=np.float32)
        f, reference = (_listed(self.fn, Namespace(system), steps) for system in (adapter, NumPy()))
        return Trial(adapter, f, [x], reference=reference)

    def findings(self, adapter: Adapter) -> list[Finding]:
        judge, sized = adapter.verdict_on, partial(self.trial, adapter)
        findings = checks.run(sized(8, 5), ["value", "gradient"], judge)
        if all(finding.verdict is Verdict.PASSED for finding in findings):
            findings.append(checks.attempt(self.group, lambda: self.check(sized), judge))
        return findings
