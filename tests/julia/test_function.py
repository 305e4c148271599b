import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, finite_differences, normal

X = normal(2, 3)
LAYOUTS = {
    "rows": X,
    "columns": np.asfortranarray(X),
    "strided": normal(4, 6)[::-2, 1::2],
    "broadcast": np.broadcast_to(X[0], (2, 3)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_value_and_gradient(functions, layout):
    f, x = functions("rowsquares"), LAYOUTS[layout]
    assert_close(f(x, scale=2.0), 2 * (x * x).sum(1))
    found = dr.grad(lambda x: xp.sum(xp.sin(f(x, scale=0.5))) + xp.sum(x))(x)
    assert_close(found, finite_differences(lambda x: np.sin((x * x).sum(1) / 2).sum() + x.sum(), x.copy()))


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", "u2", ">i4", "i8", "f2", "f4", ">f8", "c8", "c16"]),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
    )
)
def test_any_array_comes_back_the_same(functions, x):
    back = functions("same")(x.T)
    assert (back.shape, back.dtype.name) == (x.T.shape, x.dtype.name)
    np.testing.assert_array_equal(back, x.T)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_copy_under_juliacall(functions, transport, layout):
    x = LAYOUTS[layout]
    assert (functions("address")(x) == x.ctypes.data) == (transport == "juliacall")
    assert np.shares_memory(functions("kept")(), functions("kept")()) == (transport == "juliacall")


def test_complex_numbers_integers_and_floats(functions):
    z, power = X + 1j * X[::-1], functions("power")
    dz, dc = dr.gradient(lambda z, c: xp.sum(xp.abs(power(z, 3, c) + 1)), z, 0.5)
    assert_close(dz, finite_differences(lambda z: np.abs(0.5 * z**3 + 1).sum(), z))
    assert_close(dc, finite_differences(lambda c: np.abs(c * z**3 + 1).sum(), np.array(0.5)))


def test_single_precision_stays(functions):
    (found,) = dr.gradient(lambda x: xp.sum(functions("power")(x, 2, 1.0)), X.astype(np.float32))
    assert found.dtype == np.float32
    assert_close(found, 2 * X)


def test_a_method_for_array_only(functions):
    assert_close(functions("dense")(X), 3 * X)
    assert_close(dr.grad(lambda x: xp.sum(functions("dense")(x) * X))(X), 3 * X)


def test_several_results(functions):
    def f(x):
        sines, count, total = functions("several")(x)
        return xp.sum(sines * X) + count * total

    assert_close(dr.grad(f)(X), X * np.cos(X) + 6)


def test_the_pullback_belongs_to_its_own_forward_pass(functions):
    noise, pullback = dr.vjp(functions("noisy"), np.ones(4))
    for seed in (1.0, 2.0):
        assert_close(pullback(np.full(4, seed))[0], seed * noise)


def test_zero_cotangents_masks_and_checkpoints(functions):
    dx, dy = dr.gradient(functions("flat"), X, X)
    assert_close(dx, 0 * X)
    assert_close(dy, 0 * X + 1)
    same = dr.checkpoint(functions("same"))
    assert_close(dr.grad(lambda x: xp.sum(xp.where(x > 0, same(x), 0)))(X), X > 0)


def test_base_functions(julia):
    assert_close(dr.grad(julia.function("tr"))(normal(3, 3)), np.eye(3))
    assert_close(dr.grad(lambda x: xp.sum(julia.function("*")(x, X.T)))(X), np.ones((2, 2)) @ X)


def test_chainrules(julia, include):
    if julia.function("Base.find_package")("ChainRules") is None:
        pytest.skip("ChainRules.jl is not in Julia's environment")
    x = normal(3, 3)
    assert_close(dr.grad(julia.function("LinearAlgebra.det"))(x), np.linalg.det(x) * np.linalg.inv(x).T)
    include("""
        import ChainRulesCore as C
        cube(x) = sum(x .^ 3)
        C.rrule(::typeof(cube), x) = cube(x), Δ -> (C.NoTangent(), C.@thunk 3Δ .* x .^ 2)
    """)
    assert_close(dr.grad(julia.function("cube"))(x), 3 * x**2)


def test_a_device_array_needs_permission(functions, device):
    x = dr.to_device(X.astype(np.float32), device)
    if device != "cpu":
        for call in (functions("rowsquares"), dr.grad(lambda x: xp.sum(functions("rowsquares")(x)))):
            with pytest.raises(dr.Error, match=f"is on {device}(?s:.*)transfer=True"):
                call(x)
    f = functions("rowsquares", transfer=True)
    found = dr.grad(lambda x: xp.sum(f(x)))(x)
    assert type(found) is type(f(x)) is type(x)
    assert_close(found, 2 * X)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("ruleless", r"no `rrule` for \(Matrix{Float64}\)"),
        ("misshapen", r"shape \(\) for an argument of shape \(2, 3\)"),
        ("short", "must return a tuple of 2"),
        ("absent", "`absent` is not defined"),
    ],
)
def test_a_missing_or_wrong_rule(functions, name, problem):
    with pytest.raises(dr.julia.JuliaError, match=problem):
        dr.grad(functions(name))(X)


def test_no_gradient_is_dropped_silently(functions):
    f, rowsquares = functions("same"), functions("rowsquares")
    for attempt in [
        lambda: dr.grad(dr.grad(lambda x: f(x) * x))(1.0),
        lambda: dr.grad(lambda a: dr.grad(lambda x: f(x) * a)(1.0))(1.0),
        lambda: dr.jvp(f, (X,), (X,)),
        lambda: dr.compile(f)(X),
        lambda: dr.compile(lambda x: x + f(X))(X),
    ]:
        with pytest.raises(NotImplementedError, match="first derivatives in reverse mode"):
            attempt()
    for hidden in (lambda c: xp.sum(rowsquares(X, scale=c)), lambda c: f((c,))[0]):
        with pytest.raises(TypeError, match="would drop the gradient"):
            dr.grad(hidden)(1.0)


def test_an_exception_and_the_next_call(functions):
    with pytest.raises(RuntimeError, match=r"(?s)throwing: no luck with 6 éléments.*test_function\.py"):
        functions("throwing")(X)
    x = X.copy()
    with pytest.raises(RuntimeError, match="read-only"):
        functions("overwrite")(x)
    assert_close(x, X)
    with pytest.raises(TypeError, match="dict cannot go to Julia"):
        functions("same")({})
    with pytest.raises(RuntimeError, match="cannot go to Python"):
        functions("Dict")()
    assert functions("chatty")(1) == 2


def test_pullbacks_are_released(functions):
    count = functions("pullbacks")
    gc.collect()
    before = count(X)
    _, pullback = dr.vjp(functions("same"), X)
    assert count(X) == before + 1
    del pullback
    assert count(X) == before


def test_threads(functions, transport):
    f = functions("rowsquares")
    gradient = dr.grad(lambda x: xp.sum(f(x)))
    with ThreadPoolExecutor(3) as pool:
        for k, found in enumerate(pool.map(gradient, [k * X for k in range(12)])):
            assert_close(found, 2 * k * X)
        later = pool.submit(dr.vjp(f, X)[1], np.ones(2))
    if transport == "juliacall":
        assert "must be called there" in str(later.exception())
    else:
        assert_close(later.result()[0], 2 * X)


@pytest.mark.parametrize("device", ["mlx"], indirect=True)
def test_mlxs_own_gradient_is_refused_and_not_zero(functions, device):
    import mlx.core as mx

    f, x = functions("rowsquares", transfer=True), dr.to_device(X.astype(np.float32), device)
    with pytest.raises(dr.Error, match="MLX is differentiating"):
        mx.grad(lambda x: f(x).sum())(x)
    assert not mx.grad(lambda x: f(dr.stop_gradient(x)).sum())(x).any()
