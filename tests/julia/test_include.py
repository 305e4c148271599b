import os

import numpy as np
import pytest
from scipy.special import expit

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, finite_differences, normal, run_python

X = np.array([-200.0, -3.0, -0.5, 0.0, 0.25, 4.0, 200.0], np.float32)
TWICE = "@elementwise function twice(x)\n    Ω = 2x\n    2\nend\n"
FORMS = """
@linear function centre(x; axes)
    Ω = x - sum(x, axes) / count(x, axes)
    Δ - mean(Δ, axes)
end
@general function inner(a, b; axes)
    Ω = sum(conj(a) * b, axes)
    pullback = (conj(Δ) * b, Δ * a)
    pushforward = (sum(conj(Δ) * b, axes), sum(conj(a) * Δ, axes))
end
@elementwise function step(x)
    Ω = ifelse(x > 0, 1, 0) * x + cast(x > 1, eltype(x))
    ifelse(x > 0, 1, 0)
end
@elementwise function add(x, y)
    Ω = x * y
    (y, x)
end
@linear function pick(x; index)
    Ω = x[index]
    onindex(Δ, index, x)
end
@linear function keep(condition, x)
    Ω = ifelse(condition, x, 0)
    (nothing, masked(Δ, condition))
end
@elementwise itself(x) = (Ω = x; 1)
"""


def test_softplus_to_third_order_without_julia(julia, example, no_julia, device, mode):
    f = softplus = julia.include(example).softplus
    no_julia()
    s = expit(X.astype(float))
    for expected in [np.logaddexp(X, 0), s, s * (1 - s), s * (1 - s) * (1 - 2 * s)]:
        found = mode(f)(dr.to_device(X, device))
        assert type(found) is type(dr.to_device(X, device))
        assert dr.to_device(found, "cpu").dtype == np.float32
        assert_close(found, expected, rtol=1e-5, atol=1e-6)
        f = dr.grad(lambda x, f=f: xp.sum(f(x)))
    x = dr.to_device(X, device)
    assert_close(mode(lambda x: dr.jvp(softplus, (x,), (x,))[1])(x), s * X, rtol=1e-5, atol=1e-6)


def test_numbers_integers_and_large_arrays(julia, example):
    softplus = julia.include(example).softplus
    assert dr.grad(softplus)(0.0) == 0.5
    assert_close(softplus([0, 1]), np.logaddexp([0, 1], 0))
    x = normal(1 << 18)
    assert_close(dr.grad(lambda x: xp.sum(softplus(x)))(x), expit(x))


CALLS = {
    "centre": (lambda r, x, y: r.centre(x, axes=-1) * y, lambda x, y: (x - x.mean(-1, keepdims=True)) * y),
    "inner": (lambda r, x, y: r.inner(x, y, None), lambda x, y: np.sum(x * y)),
    "step": (lambda r, x, y: r.step(x) * y, lambda x, y: (np.maximum(x, 0) + (x > 1)) * y),
    "add": (lambda r, x, y: xp.where(x > 0, r.add(x, y), 0), lambda x, y: np.where(x > 0, x * y, 0)),
    "pick": (lambda r, x, y: r.pick(x, [1, 1, 0]) * y, lambda x, y: x[[1, 1, 0]] * y),
    "keep": (lambda r, x, y: r.keep(y > 0, x) * y, lambda x, y: np.where(y > 0, x, 0) * y),
}


def check_form(rules, name, device="cpu", mode=lambda f: f):
    (ours, plain), x, y = CALLS[name], normal(2, 3, seed=3), normal(3, seed=1)
    both = mode(dr.value_and_grad(lambda x, y: xp.sum(xp.sin(ours(rules, x, y))), (0, 1)))
    value, (dx, dy) = both(*dr.to_device((x.astype(np.float32), y.astype(np.float32)), device))
    assert_close(value, np.sin(plain(x, y)).sum(), 1e-4, 1e-5)
    assert_close(dx, finite_differences(lambda x: np.sin(plain(x, y)).sum(), x), 1e-4, 1e-5)
    assert_close(dy, finite_differences(lambda y: np.sin(plain(x, y)).sum(), y), 1e-4, 1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_every_form(include, name, device, mode):
    check_form(include(FORMS), name, device, mode)


@pytest.mark.parametrize("name", CALLS)
def test_every_form_live(julia, include, name):
    rules = include(FORMS)
    with julia.live():
        check_form(rules, name)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_every_form_under_vmap(include, name, axes, mode):
    rules, (ours, plain) = include(FORMS), CALLS[name]
    x, y = normal(*[4] * (axes[0] == 0), 2, 3, seed=3), normal(*[4] * (axes[1] == 0), 3, seed=1)

    def looped(x, y):
        pairs = zip(np.broadcast_to(x, (4, 2, 3)), np.broadcast_to(y, (4, 3)))
        return sum(np.sin(plain(*pair)).sum() for pair in pairs)

    mapped = dr.vmap(lambda x, y: xp.sin(ours(rules, x, y)), axes)
    value, (dx, dy) = mode(dr.value_and_grad(lambda x, y: xp.sum(mapped(x, y)), (0, 1)))(x, y)
    assert_close(value, looped(x, y))
    assert_close(dx, finite_differences(lambda x: looped(x, y), x))
    assert_close(dy, finite_differences(lambda y: looped(x, y), y))


def test_an_index_that_differs_between_examples(include):
    pick, x, k = include(FORMS).pick, normal(3), np.array([[0, 0], [2, 0]])
    assert_close(dr.grad(lambda x: xp.sum(dr.vmap(pick, (None, 0))(x, k) ** 2))(x), [6, 0, 2] * x)


def test_a_result_is_never_the_argument(include):
    x = np.ones(3)
    assert not np.shares_memory(include(FORMS).itself(x), x)


def test_wrong_calls(include):
    rules = include(FORMS)
    with pytest.raises(TypeError, match=r"centre\(x, axes\): missing"):
        rules.centre(X)
    with pytest.raises(np.exceptions.AxisError, match="centre: axis 2"):
        rules.centre(X, 2)
    with pytest.raises(AttributeError, match="no rule called center. Its rules are: centre, inner"):
        _ = rules.center


def test_a_second_run_starts_no_julia(julia, example, tmp_path):
    julia.include(example)
    (tmp_path / "copy.jl").write_bytes(example.read_bytes())
    code = """
        import sys, devicerules as dr
        print(dr.grad(dr.julia.include("copy.jl").softplus)(0.0), "juliacall" in sys.modules)
    """
    assert run_python(code, cwd=tmp_path, env=os.environ | {"DEVICERULES_JULIA": "absent"}) == "0.5 False"


def test_an_edit_is_seen_and_the_old_rule_stays(include):
    old, new = include(TWICE), include(TWICE.replace("2", "3"))
    assert [dr.compile(dr.grad(rules.twice))(1.0) for rules in (old, new)] == [2, 3]


def test_an_edit_to_an_inner_file_is_seen(include, tmp_path):
    for factor in "45":
        (tmp_path / "inner.jl").write_text(TWICE.replace("2", factor), encoding="utf-8")
        assert include('include("inner.jl")').twice(1.0) == int(factor)


def test_windows_text_and_a_non_ascii_path(include, tmp_path):
    (tmp_path / "règles 规则").mkdir()
    text = "\ufeff" + TWICE.replace("2", "7").replace("\n", "\r\n")
    assert include(text, "règles 规则/$é.jl").twice(1.0) == 7
    with pytest.raises(dr.Error, match=r"règles 规则/\$é\.jl:2: Ω = nope\(x\)"):
        include(text.replace("7x", "nope(x)"), "règles 规则/$é.jl")


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("\n@elementwise function f(x)\n  Ω = x\n  x > 0 ? 1 : 0\nend", 4, "cannot branch"),
        ("\n\n@elementwise f(x) = 1", 3, "needs its value"),
        ("a = 1\nb = 2\nc = [3, 4)\n", 3, "ParseError"),
        ("a = 1\nb = undefined_name\n", 2, "undefined_name"),
        ("a = 1\n\n@elementwize f(x) = 1\n", 3, "@elementwize"),
        ("a = 1\nusing NoSuchPackage\n", 2, "NoSuchPackage"),
        ("a = 1\n# café\n".encode("cp1252"), 2, "not UTF-8"),
    ],
)
def test_a_mistake_has_its_file_and_line(include, text, line, problem):
    with pytest.raises(dr.Error, match=rf"(?s){problem}.*\n  at \S*rules\.jl:{line}\b"):
        include(text)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="cannot read .*absent.jl"):
        dr.julia.include(tmp_path / "absent.jl")


@pytest.mark.parametrize("device", ["mlx"], indirect=True)
def test_mlxs_own_gradient_follows_a_rule(include, device):
    import mlx.core as mx

    rules = include("using DeviceRules\n@elementwise function steep(x)\n    Ω = x * x\n    3 * x\nend\n")
    assert mx.grad(lambda x: rules.steep(x).sum())(mx.array([1.0, 2])).tolist() == [3, 6]
