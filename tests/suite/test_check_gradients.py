"""`check_gradients` as a user meets it: no false alarms, honest gaps, and a report to act on."""

import dataclasses
import textwrap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


FUNCTIONS = [
    (xp.sin, xp.cos),
    (lambda x: x**3, lambda x: 3 * x**2),
    (lambda x: xp.log(x * x), lambda x: 2 / x),
    (lambda x: 1 / x, lambda x: -1 / x**2),
]


@settings(max_examples=40)
@given(
    st.sampled_from(FUNCTIONS),
    st.sampled_from([np.float32, np.float64]),
    st.integers(-4, 3),
    st.integers(0, 99),
)
def test_right_rules_pass_and_slightly_wrong_ones_fail_at_any_scale(functions, dtype, power, seed):
    f, derivative = functions
    x = (np.random.default_rng(seed).uniform(1, 2, 3) * 10.0**power).astype(dtype)
    check_gradients(f, x, only=["gradient", "forward mode", "second order"])
    factor = 1.05 if dtype is np.float32 else 1.0001
    with pytest.raises(AssertionError, match="gradient: wrong value"):
        check_gradients(
            dr.custom_rule(f, lambda g, y, x: (factor * g * derivative(x),)), x, only=["gradient"]
        )


def test_one_wrong_element_of_a_large_argument():
    spoilt = np.ones(2000)
    spoilt[1234] = 1.5
    f = dr.custom_rule(xp.sin, lambda g, y, x: (g * xp.cos(x) * spoilt,))
    with pytest.raises(AssertionError, match="gradient: wrong value"):
        check_gradients(f, np.linspace(0, 1, 2000), only=["gradient"])


def test_a_gradient_that_is_zero_but_for_rounding():
    check_gradients(lambda x: xp.sum(dr.special.softmax(x)), normal(4, dtype=np.float32))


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


@pytest.mark.parametrize("x", [np.array([8, 0, 1], np.float32), np.array([20.0, 0, 1])])
def test_cancellation_inside_the_function_is_no_fault(x):
    assert not dr.testing.check_gradients(lambda x: dr.special.logsumexp(x) - x[0], x).faults
