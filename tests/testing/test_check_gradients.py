"""`check_gradients` as a user meets it: no false alarms, honest gaps, and a report to act on."""

import dataclasses
import textwrap

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.testing import Verdict, check_gradients
from support import normal, run_python


def layer(params, x):
    return {"y": xp.tanh(x @ params["w"] + params["b"]), "count": 3}


def test_every_check_applies_to_a_plain_function(device):
    args = {"w": normal(3, 2, dtype=np.float32), "b": 0.5}, normal(4, 3, seed=1, dtype=np.float32)
    report = check_gradients(layer, *dr.to_device(args, device))
    assert len(report.findings) == 14
    assert {finding.verdict for finding in report.findings} == {Verdict.PASSED}, str(report)


def test_kinks_are_reported_as_undecided():
    assert "cannot decide 1 of 2" in check_gradients(xp.abs, np.array([0.0, 1]))["gradient"].detail
    assert check_gradients(xp.abs, np.zeros(2))["gradient"].verdict is not Verdict.PASSED


def test_checks_that_do_not_apply_say_so():
    captured = normal(3)
    report = check_gradients(lambda x: x * captured, normal(3))
    assert report["host reads"].verdict is Verdict.NOT_APPLICABLE
    assert "pass them as arguments" in report["host reads"].detail
    assert check_gradients(lambda x: x.reshape(2, 3), normal(6))["growth"].verdict is Verdict.NOT_APPLICABLE
    assert check_gradients(xp.sin, 1.0)["growth"].verdict is Verdict.NOT_APPLICABLE


def test_a_branch_is_a_host_read_unless_skipped():
    def f(x):
        return x * x if xp.sum(x) > 0 else -x

    with pytest.raises(AssertionError, match="host reads: wrong type or device"):
        check_gradients(f, np.ones(2))
    assert check_gradients(f, np.ones(2), skip=["host reads"])["compiled"].verdict is Verdict.UNSUPPORTED


def test_a_function_with_no_gradient_fails():
    with pytest.raises(AssertionError, match="would drop the gradient"):
        check_gradients(lambda x: float(x[0]) * x, normal(2))
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        check_gradients(lambda x: 1 / 0, normal(2), only=["growth"])


def test_misuse():
    with pytest.raises(dr.Error, match="no check named 'speed'"):
        check_gradients(xp.sin, 1.0, skip=["speed"])
    with pytest.raises(dr.Error, match="nothing floating"):
        check_gradients(xp.sin, 1)
    with pytest.raises(dr.Error, match="leave no check"):
        check_gradients(xp.sin, 1.0, only=["growth"], skip=["growth"])


def test_arguments_are_left_alone():
    @dataclasses.dataclass
    class State:
        x: np.ndarray

    def f(state):
        state.x[0] *= state.x[1]
        return state.x

    state = State(np.array([2.0, 3]))
    check_gradients(f, state)
    assert state.x.tolist() == [2, 3]


@pytest.mark.parametrize("size", [3, 300])
def test_the_snippet_reproduces_the_failure(size, tmp_path, monkeypatch):
    (tmp_path / "faulty_rule.py").write_text(
        "import devicerules as dr\n"
        "scale = dr.custom_rule(lambda p, n: n * p['x'], lambda g, y, p, n: ({'x': g}, None))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    from faulty_rule import scale

    with pytest.raises(AssertionError, match=r"gradient for argument 0\['x'\] is .* at \[\d+\]") as first:
        check_gradients(scale, {"x": normal(size, dtype=np.float32)}, 2, only=["gradient"])
    with pytest.raises(AssertionError) as second:
        exec(textwrap.dedent(str(first.value).partition("To reproduce:\n")[2]), {})
    assert str(second.value).partition("To reproduce")[0] == str(first.value).partition("To reproduce")[0]


def test_the_suite_is_imported_on_first_use():
    code = """
        import sys, devicerules as dr
        early = "devicerules.testing" in sys.modules
        print(early, dr.testing.check_gradients.__name__, "tqdm" in sys.modules)
    """
    assert run_python(code) == "False check_gradients False"


def test_a_function_that_gives_only_nan_does_not_pass():
    with pytest.raises(AssertionError, match="Every result is NaN"):
        dr.testing.check_gradients(xp.log, np.array([-1.0, -2.0]))
