"""Each plain program gives under every transform what it gives alone."""

import numpy as np
import pytest

import devicerules as dr
from plain_programs import ROLLED, UNROLLED
from support import assert_close, finite_differences, has_double, host, moved, normal

POINTS = [normal(6, seed=seed) for seed in (0, 5, 8)]
each_program = pytest.mark.parametrize("f", [*ROLLED, *UNROLLED], ids=lambda f: f.__name__)


@each_program
def test_value_and_gradient(f, mode):
    step = mode(dr.value_and_grad(dr.differentiable(f)))
    for x in POINTS:
        value, gradient = step(x.copy())
        assert_close(value, f(x.copy()), rtol=1e-10)
        assert_close(gradient, finite_differences(f, x), rtol=1e-5, atol=1e-6)


@each_program
def test_batched(f):
    found = dr.vmap(dr.value_and_grad(dr.differentiable(f)))(np.stack(POINTS))
    assert_close(found[0], [f(x.copy()) for x in POINTS], rtol=1e-10)
    assert_close(found[1], [finite_differences(f, x) for x in POINTS], rtol=1e-5, atol=1e-6)


@each_program
def test_forward_over_reverse(f):
    x, v, gradient = POINTS[0], POINTS[1], dr.grad(dr.differentiable(f))
    found = dr.compile(lambda x: dr.jvp(gradient, (x,), (v,))[1])(x)
    assert_close(found, (gradient(x + 1e-6 * v) - gradient(x - 1e-6 * v)) / 2e-6, rtol=1e-4, atol=1e-5)


@each_program
@pytest.mark.parametrize("device", ["mlx", "cuda"], indirect=True)
def test_on_other_devices(f, device, mode):
    x = POINTS[0].astype(float if has_double(device) else np.float32)
    value, gradient = host(mode(dr.value_and_grad(dr.differentiable(f)))(moved(x, device)))
    assert_close(value, f(POINTS[0].copy()), rtol=1e-4)
    assert_close(gradient, finite_differences(f, POINTS[0]), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("f", ROLLED, ids=lambda f: f.__name__)
def test_nothing_is_unrolled(f):
    assert dr.explain(dr.grad(dr.differentiable(f)), POINTS[0]).unrolled == []


@pytest.mark.parametrize("f", UNROLLED, ids=lambda f: f.__name__)
def test_explain_names_the_loop_and_the_reason(f):
    explanation = dr.explain(dr.grad(dr.differentiable(f)), POINTS[0])
    (entry,) = explanation.unrolled
    assert UNROLLED[f] in entry and entry in str(explanation)
    assert "plain_programs.py:" in entry and (": for " in entry or ": while " in entry)
