"""The whole catalogue on devicerules: every rule's samples, the reported cases and the cases of cost."""

import re

import numpy as np
import pytest
import scipy.special

import devicerules.rules.generated
from devicerules.core.primitive import Operation
from devicerules.testing import Adapter, Verdict
from devicerules.testing.adapter import Namespace
from devicerules.testing.cases import CASES, samples

# Where a case may fall short, and exactly how. None of these gives a wrong number.
LIMITS = {
    ("qr-2", "mlx"): "^value: unsupported.*MLX has none for complex",
    ("writes_to_a_long_array", "mlx"): "^growth: too costly",  # MLX's arrays have no write in place
    ("mulindex-2", "strict-metal"): "^value: .*Metal scatters no complex64",
}


def assert_passes(case, device):
    if case.group == "depth" and device != "cpu":
        pytest.skip("slow, and tests/transforms/test_reported_cases.py runs it on every device")
    report = case.run(device)
    if (limit := LIMITS.get((case.name, device), LIMITS.get(case.name))) and report.verdict != "passed":
        (finding,) = [x for x in report.findings if x.verdict.gravity > Verdict.PASSED.gravity]
        assert re.search(limit, str(finding), re.DOTALL), str(report)
        return
    assert not report.faults, str(report)
    # Their messages are tested in tests/transforms/test_reported_cases.py.
    if not getattr(CASES[case.name], "may_raise", False):
        assert report.verdict is Verdict.PASSED, str(report)
    if case.group.endswith("samples"):
        for check in ("value", "gradient", "forward mode", "second order", "compiled"):
            assert report[check].verdict is Verdict.PASSED, str(report)


@pytest.mark.devicerules("devicerules")
def test_catalogue(gradient_case, device):
    assert_passes(gradient_case, device)


@pytest.mark.devicerules("devicerules", k="samples")
def test_samples_within_metals_limits(gradient_case):
    assert_passes(gradient_case, "strict-metal")


def test_every_rule_has_a_case():
    families = [
        module for module in vars(devicerules.rules.generated).values() if isinstance(module, type(np))
    ]
    operations = [x for family in families for x in vars(family).values() if isinstance(x, Operation)]
    rules = {operation.name for operation in operations if operation.pullbacks or operation.value}
    assert len(rules) > 50
    assert {f"{name}-1" for name in rules} <= CASES.keys()


class Plain(Adapter):
    modules = (np, np.linalg, scipy.special)
    spellings = {"relu": lambda x: np.maximum(x, 0)}


def test_other_systems_get_the_same_function():
    portable = [case for case in samples.CASES if case.fn is not None]
    assert len(portable) > 100
    for case in portable:
        found, expected = case.fn(Namespace(Plain()), *case.args), case.primitive(*case.args)
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14, err_msg=case.name, strict=True)
