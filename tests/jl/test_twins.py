"""Julia's `rrule` and `frule` against the generated Python, in single precision."""

import math

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core.primitive import spec_of
from devicerules.core.tracer import Tracer, read
from devicerules.rules.masks import settled
from devicerules.rules.vocabulary import op
from devicerules.testing.rule_samples import SAMPLES

every_sample = pytest.mark.parametrize("k", range(len(SAMPLES)), ids=[name for name, _, _ in SAMPLES])


@pytest.fixture(scope="module")
def twins(julia):
    printed = julia("--compile=min", "tests/jl/twins.jl").stdout
    return eval(printed, {"np": np, "inf": math.inf, "nan": math.nan})


def assert_same(found, expected):
    if expected is None:
        assert found is None or not np.any(found)
    else:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@every_sample
def test_reverse_mode(twins, k):
    (name, doubles, statics), twin = SAMPLES[k], twins["samples"][k]
    for double, operand in zip(doubles, twin["operands"], strict=True):
        np.testing.assert_array_equal(double.astype(operand.dtype), operand)
    value, pullback = dr.vjp(lambda *xs: Tracer(op.rules[name](*map(read, xs), *statics)), *twin["operands"])
    assert_same(value, twin["value"])
    for found, expected in zip(pullback(twin["seed"]), twin["cotangents"], strict=True):
        assert_same(found, expected)


def pushforward(rule, operands, statics, tangents):
    """The forward mode that a rule states, straight from its functions."""
    if rule.form == "linear":
        return rule(*[x if t is None else t for x, t in zip(operands, tangents)], *statics)
    value = rule(*operands, *statics)
    known = {"Ω": value} | dict(zip(rule.operands + rule.statics, [*operands, *statics]))
    known |= {f"{name}_like": spec_of(x) for name, x in zip(rule.operands, operands)}
    total = np.zeros_like(value)
    for formula, tangent in zip(rule.pushforwards or rule.pullbacks, tangents):
        if formula is not None:
            names = formula.__code__.co_varnames[1 : formula.__code__.co_argcount]
            total = total + settled(formula(tangent, *[known[name] for name in names]))
    return total if np.iscomplexobj(value) else total.real


@every_sample
def test_forward_mode(twins, k):
    (name, _, statics), twin = SAMPLES[k], twins["samples"][k]
    assert_same(pushforward(op.rules[name], twin["operands"], statics, twin["tangents"]), twin["tangent"])


def test_mixed_ranks(twins):
    def mixed(x, column, row):
        y = xp.tanh(x * column[:, None] + row) / xp.sum(x * x, axis=0)
        weights = np.arange(1, 7, dtype=np.float32)
        return xp.sum(y @ row * column) + xp.max(y.T @ column) + y.T.reshape(-1) @ weights + xp.trace(y @ x.T)

    for found, expected in zip(dr.gradient(mixed, *twins["inputs"]), twins["gradients"], strict=True):
        assert_same(found, expected)
