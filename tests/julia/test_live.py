import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core.tracer import Tracer, read
from devicerules.julia import session
from devicerules.rules.vocabulary import op
from devicerules.testing.rule_samples import SAMPLES
from support import assert_close, check_against_numpy, normal


@pytest.fixture
def asked(julia, monkeypatch):
    """The names of the rules that Julia has been asked for."""
    names, rrule = [], session.rrule
    monkeypatch.setattr(
        session, "rrule", lambda files, name, args: names.append(name) or rrule(files, name, args)
    )
    return names


def test_every_rule_has_a_sample():
    rules = {name for name, rule in op.rules.items() if rule.pullbacks and rule.original is rule}
    assert rules == {name for name, _, _ in SAMPLES}


@pytest.mark.parametrize(("name", "operands", "statics"), SAMPLES, ids=[name for name, _, _ in SAMPLES])
def test_a_rule_agrees_with_its_twin(julia, asked, name, operands, statics):
    def run():
        value, pullback = dr.vjp(lambda *xs: Tracer(op.rules[name](*map(read, xs), *statics)), *operands)
        seed = normal(*value.shape) + (1j * normal(*value.shape, seed=1) if value.dtype.kind == "c" else 0)
        return [value, *[x for x in pullback(seed) if x is not None]]

    twin = run()
    assert asked == []
    with julia.live():
        original = run()
    assert asked == [f"op.{name}"]
    for found, expected in zip(original, twin, strict=True):
        assert found.dtype == expected.dtype
        assert_close(found, expected, rtol=1e-9, atol=1e-12)


def test_it_is_julias_pullback_that_runs(julia, include):
    rules = include("""
        @elementwise twice(x) = (Ω = 2x; 2)
        DeviceRules.rrule(::typeof(twice), x) = 5x, Δ -> (DeviceRules.NoTangent(), 7Δ)
    """)
    both = dr.compile(dr.value_and_grad(rules.twice))
    assert both(1.0) == (2, 2)
    with julia.live():
        assert both(1.0) == (5, 7)
    assert both(1.0) == (2, 2)


def writes(xp, x, y):
    x[0] = y * y
    x[[1, 1], [2, 2]] = y[:2]
    x.T[1:, 1] += y[0]
    return xp.concatenate([x.reshape(-1), y[::-1] ** 2])


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, x, y: xp.sum(x * x) - xp.trace(x) + 2 / xp.exp(y),
        lambda xp, x, y: xp.tanh(x @ y) * xp.max(x, axis=1) + xp.std(y) + x.sum()[None],
        lambda xp, x, y: xp.where(x > 0, x[:, [2, 0, 0]], 0.5) * y[1],
        writes,
    ],
)
def test_whole_programs(julia, asked, f):
    with julia.live():
        check_against_numpy(f, normal(2, 3), normal(3, seed=1))
    assert len(asked) > 4


def test_operators_and_checkpoints_are_live_too(julia, asked):
    with julia.live():
        found = dr.grad(dr.checkpoint(lambda x: xp.sin(x * 2.0)))(np.float32(0.5))
    assert (found.dtype, asked) == (np.float32, ["op.multiply", "op.sin"])
    assert_close(found, 2 * np.cos(1))


def test_what_julia_cannot_do_is_refused(julia):
    with julia.live():
        with pytest.raises(NotImplementedError, match="first derivatives"):
            dr.grad(dr.grad(xp.sin))(1.0)
        with pytest.raises(dr.Error, match="runs Julia on the host"):
            dr.grad(xp.sum)(dr.to_device(np.ones(2), "strict"))
        with pytest.raises(IndexError, match="out of bounds"):
            dr.grad(lambda x: xp.sum(x[np.array([5])]))(np.ones(2))
