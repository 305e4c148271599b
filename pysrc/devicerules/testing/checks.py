"""Every check by name, and the loop that runs them so that one's failure does not hide the next."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from devicerules.testing import arrays, costs, values
from devicerules.testing.findings import Concluded, Finding, Verdict, described
from devicerules.testing.trial import Trial

CHECKS: dict[str, Callable[[Trial], Any]] = {
    "value": values.value,
    "gradient": values.gradient,
    **{name: arrays.same(name) for name in arrays.PROPERTIES},
    "inputs": arrays.inputs,
    "aliasing": arrays.aliasing,
    "forward mode": values.forward_mode,
    "second order": values.second_order,
    "compiled": values.compiled,
    "single precision": values.single_precision,
    "host reads": costs.host_reads,
    "growth": costs.growth,
}
_NEED_THE_SHAPE = {"gradient", "forward mode", "second order", "compiled", "single precision"}

Judge = Callable[[Exception], Verdict]


def attempt(name: str, check: Callable[[], Any], judge: Judge) -> Finding:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            remark = check()
    except Concluded as conclusion:
        return Finding(name, conclusion.verdict, conclusion.detail)
    except Exception as error:
        return Finding(name, judge(error), described(error))
    return Finding(name, Verdict.PASSED, remark if isinstance(remark, str) else "")


def obstacle(trial: Trial, judge: Judge) -> Finding | None:
    """Why there is no gradient to check, if there is none."""
    for name, step in (("value", lambda: trial.outputs), ("gradient", lambda: trial.gradients)):
        if (finding := attempt(name, step, judge)).verdict is not Verdict.PASSED:
            return finding
    return None


def run(trial: Trial, names: Iterable[str], judge: Judge) -> list[Finding]:
    if blocked := obstacle(trial, judge):
        others = [name for name in names if name != blocked.check]
        return [blocked, *[Finding(name, Verdict.NOT_APPLICABLE) for name in others]]
    names = list(names)
    misshapen = "shape" in names and attempt("", lambda: CHECKS["shape"](trial), judge).verdict.is_fault
    return [
        Finding(name, Verdict.NOT_APPLICABLE, "The gradient has the wrong shape.")
        if misshapen and name in _NEED_THE_SHAPE
        else attempt(name, lambda name=name: CHECKS[name](trial), judge)  # type: ignore[misc]
        for name in names
    ]
