"""The suite can fail: each planted fault is caught, and named."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
import planted
from devicerules.testing import Verdict, check_gradients
from devicerules.testing.cases import CASES
from support import normal


def failure(f, *args):
    with pytest.raises(AssertionError) as caught:
        check_gradients(f, *args)
    return str(caught.value)


# Faults in a user's rule. Each test passes the right rule first, so that only the fault is blamed.


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_wrong_sign(dtype):
    def cos(sign):
        return dr.custom_rule(xp.cos, lambda g, y, x: (sign * g * xp.sin(x),))

    x = np.array([0.5, 1, -2], dtype)
    check_gradients(cos(-1), x)
    message = failure(cos(1), x)
    assert "gradient: wrong value" in message and "wrong sign" in message


def test_missing_conjugate():
    def exp(conj):
        return dr.custom_rule(xp.exp, lambda g, y, x: (g * conj(y),))

    z = normal(3) + 1j * normal(3, seed=1)
    check_gradients(exp(xp.conj), z)
    message = failure(exp(lambda y: y), z)
    assert "gradient: wrong value" in message and "conjugate is missing" in message


def test_missing_unbroadcast():
    def add(reduce):
        return dr.custom_rule(xp.add, lambda g, y, x, bias: (g, reduce(g)))

    check_gradients(add(lambda g: xp.sum(g, axis=0)), normal(2, 3), normal(3))
    message = failure(add(lambda g: g), normal(2, 3), normal(3))
    assert "gradient: wrong type or device" in message and "axes that were broadcast" in message


def test_float64_widening():
    def double(two):
        return dr.custom_rule(lambda x: 2 * x, lambda g, y, x: (xp.multiply(g, two),))

    x = normal(3, dtype=np.float32)
    assert check_gradients(double(2.0), x)["single precision"].verdict is Verdict.PASSED
    message = failure(double(np.float64(2)), x)
    assert "single precision: wrong type or device" in message and "widened to float64" in message


def test_host_side_diagonal():
    def trace(eye):
        return dr.custom_rule(xp.trace, lambda g, y, x: (g * eye(len(x), dtype=x.dtype),))

    check_gradients(trace(xp.eye), normal(3, 3))
    message = failure(trace(np.eye), normal(3, 3))
    assert "host reads: wrong type or device" in message and "host array of shape (3, 3)" in message
    assert "gradient: passed" in message  # which is all that a checker on the CPU would see


def test_round_trip_through_the_host():
    def pullback(g, y, x):
        return (g * dr.host_callback(np.cos, dr.stop_gradient(x), like=x),)

    assert "copied an array to the host" in failure(dr.custom_rule(xp.sin, pullback), normal(3))


def test_element_loop():
    def pullback(g, y, x):
        return (xp.stack([g[i] * y[i] for i in range(len(x))]),)

    check_gradients(dr.custom_rule(xp.exp, lambda g, y, x: (g * y,)), normal(3))
    message = failure(dr.custom_rule(xp.exp, pullback), normal(3))
    assert "growth: too costly" in message and "loops over elements" in message


def test_quadratic_work():
    def pullback(g, y, x):
        return (xp.sum(xp.eye(len(x)) * (g * y), axis=1),)

    assert "work grows faster than the function's" in failure(dr.custom_rule(xp.exp, pullback), normal(3))


def test_overwriting_at_repeated_indices():
    def gather(write):
        def pullback(g, y, x, index):
            total = xp.zeros_like(x)
            write(total, index, g)
            return total, None

        return dr.custom_rule(lambda x, index: x[index], pullback)

    def overwrite(total, index, g):
        total[index] = g

    args = normal(3), np.array([2, 0, 2])
    check_gradients(gather(xp.add.at), *args)
    message = failure(gather(overwrite), *args)
    assert "gradient: wrong value" in message and "at [2]" in message and "repeated indices" in message


def test_wrong_pushforward():
    f = dr.custom_rule(xp.exp, lambda g, y, x: (g * y,), lambda tangents, y, x: tangents[0])
    message = failure(f, normal(3))
    assert "forward mode: wrong value" in message and "gradient: passed" in message


def test_wrong_at_second_order_only():
    f = dr.custom_rule(xp.exp, lambda g, y, x: (g * dr.stop_gradient(y),))
    message = failure(f, normal(3))
    assert "second order: wrong value" in message and "gradient: passed" in message


def test_wrong_when_compiled_only():
    def pullback(g, y, x):
        return (g * (2 if hasattr(x, "flags") else 3),)  # only a device's own arrays have flags

    assert "compiled: wrong value" in failure(dr.custom_rule(lambda x: 2 * x, pullback), normal(3))


# Faults in an AD system


@pytest.mark.parametrize(
    ("system", "place", "case", "check", "verdict", "words"),
    [
        (planted.WrongSign, "cpu", "sum_of_matvec", "gradient", Verdict.WRONG_VALUE, "wrong sign"),
        (planted.StaysBroadcast, "cpu", "add-1", "shape", Verdict.WRONG_TYPE, "axes that were broadcast"),
        (planted.Widens, "cpu", "float32_times_float64", "dtype", Verdict.WRONG_TYPE, "widened"),
        (planted.Widens, "cpu", "exp-1", "single precision", Verdict.WRONG_TYPE, "widened"),
        (planted.EndsOnHost, "strict", "trace-1", "device", Verdict.WRONG_TYPE, "has device cpu"),
        (planted.EndsOnHost, "strict", "trace-1", "type", Verdict.WRONG_TYPE, "has type ndarray"),
        (planted.SharesEqualGradients, "cpu", "two_inputs_one", "aliasing", Verdict.ALIASED, "share memory"),
        (planted.ReusesArgument, "cpu", "exp-1", "inputs", Verdict.ALIASED, "argument 0 changed"),
        (planted.LazyFill, "cpu", "sum-1", "aliasing", Verdict.ALIASED, "Cannot write"),
        (planted.CopiesOnWrite, "strict", "writes_to_a_long", "growth", Verdict.COSTLY, "quadratic"),
        (planted.Leaks, "cpu", "reads_of_a_long", "memory", Verdict.COSTLY, "collector off"),
    ],
)
def test_fault_in_a_system(system, place, case, check, verdict, words):
    (case,) = [known for name, known in CASES.items() if name.startswith(case)]
    finding = case.run(system(place))[check]
    if finding.verdict is Verdict.NOT_APPLICABLE and check == "memory":
        pytest.skip(finding.detail)
    assert finding.verdict is verdict and words in finding.detail
