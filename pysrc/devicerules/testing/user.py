"""`check_gradients`: the checks, on a user's own function."""

import textwrap
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from devicerules.core import scope, trees
from devicerules.core.tracer import is_array, like_of
from devicerules.numpy import asarray
from devicerules.testing import checks, costs
from devicerules.testing.adapter import Array, Function
from devicerules.testing.adapters.own import DeviceRules
from devicerules.testing.comparison import flat
from devicerules.testing.findings import Concluded, Finding, Report, Verdict, described
from devicerules.testing.reproduction import snippet
from devicerules.testing.trial import Trial
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, DeviceError

_ON_STRICT = ("single precision", "host reads", "growth")


def check_gradients(
    f: Function, *args: Any, only: Collection[str] = (), skip: Collection[str] = ()
) -> Report:
    """Check the derivatives of `f` at `args`, and raise `AssertionError` with a report if any is at fault.

    Arguments and results may be trees, on any device. The returned report says which checks passed and
    which did not apply. `only` and `skip` take the names of checks, as that report shows them.
    """
    __tracebackhide__ = True
    names = _selected(only, skip)
    leaves, structure = trees.flatten(args)
    trial, places = _trial(f, leaves, structure)
    judge = trial.adapter.verdict_on
    if blocked := checks.obstacle(trial, judge):  # whatever the reason, no gradient is no pass
        findings = [blocked if blocked.verdict.is_fault else replace(blocked, verdict=Verdict.CRASHED)]
    elif flat(trial.outputs).size and np.isnan(flat(trial.outputs)).all():
        findings = [Finding("value", Verdict.WRONG_VALUE, "Every result is NaN, so nothing can be checked.")]
    else:
        findings = checks.run(trial, [name for name in names if name not in _ON_STRICT], judge)
        findings += [_on_strict(trial, name) for name in names if name in _ON_STRICT]
    report = Report(getattr(f, "__name__", "f"), tuple(findings))
    if report.faults:
        code = snippet(f, trial, places, leaves, structure, [fault.check for fault in report.faults])
        raise AssertionError(f"{report}\nTo reproduce:\n{textwrap.indent(code, '    ')}")
    return report


def _selected(only: Collection[str], skip: Collection[str]) -> list[str]:
    only, skip = ([names] if isinstance(names, str) else names for names in (only, skip))
    if unknown := {*only, *skip} - checks.CHECKS.keys():
        raise ArgumentError(
            f"check_gradients: there is no check named {min(unknown)!r}.", f"Use {', '.join(checks.CHECKS)}."
        )
    if not (
        names := [name for name in checks.CHECKS if name in (only or checks.CHECKS) and name not in skip]
    ):
        raise ArgumentError("check_gradients: only= and skip= leave no check to run.")
    return names


def _is_floating(leaf: Any) -> bool:
    return isinstance(leaf, (float, complex)) or (is_array(leaf) and is_inexact(like_of(leaf).dtype))


def _trial(f: Function, leaves: list[Any], structure: trees.Structure) -> tuple[Trial, list[int]]:
    """The trial, and the positions of the leaves that are its arguments."""
    if not any(map(_is_floating, leaves)):
        raise ArgumentTypeError(
            "check_gradients: there is nothing floating among the arguments.", "Write 3.0 for 3, or cast."
        )
    adapter = DeviceRules(scope.device_of(leaves).name)
    places = [k for k, x in enumerate(leaves) if _is_floating(x) or (is_array(x) and not scope.is_scalar(x))]
    hosts = {k: adapter.numpy(leaves[k]) for k in places if is_array(leaves[k])}
    # A Python float takes the precision of the arrays, so that it does not widen the result.
    precisions = [np.finfo(x.dtype).dtype for x in hosts.values() if is_inexact(x.dtype)]
    real = np.result_type(*precisions or [np.dtype(float)])
    args = [hosts[k] if k in hosts else np.array(leaves[k], np.result_type(real, leaves[k])) for k in places]

    def flattened(*arrays: Array) -> list[Array]:
        given = dict(zip(places, arrays))
        result = f(*structure.unflatten([given.get(k, x) for k, x in enumerate(leaves)]))
        if not (outputs := [asarray(y) for y in trees.flatten(result)[0] if _is_floating(y)]):
            raise ArgumentTypeError("check_gradients: the function returns nothing floating.")
        return outputs

    paths = structure.paths()
    names = [f"argument {paths[k][0]}" + "".join(f"[{key!r}]" for key in paths[k][1:]) for k in places]
    return Trial(adapter, flattened, args, names), places


def _on_strict(trial: Trial, name: str) -> Finding:
    def check() -> Any:
        strict = replace(trial, adapter=DeviceRules("strict"))
        try:
            strict.outputs  # noqa: B018
        except Exception as error:
            if name == "host reads" and isinstance(error, DeviceError) and "on the host" in str(error):
                raise
            raise Concluded(
                Verdict.NOT_APPLICABLE,
                "The function does not run on the strict device. If it captures arrays, pass them as "
                f"arguments.\n{described(error)}",
            ) from error
        if name != "host reads" and checks.obstacle(strict, strict.adapter.verdict_on):
            raise Concluded(Verdict.NOT_APPLICABLE, "The gradient does not run on the strict device.")
        return (
            costs.stays_single(strict.narrowed())
            if name == "single precision"
            else checks.CHECKS[name](strict)
        )

    return checks.attempt(name, check, trial.adapter.verdict_on)
