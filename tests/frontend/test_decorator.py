"""What `differentiable` covers, what it leaves alone, and what its errors say."""

import importlib.util
import math
import traceback
from math import exp as grow

import numpy as np
import pytest
import scipy.stats

import devicerules as dr
from support import assert_close, defined, finite_differences, host, moved, normal, run_cell

X = np.array([0.5, -1.5, 2.0])


def heat(u, steps):
    new = np.zeros(u.shape)
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            new[i] = u[i] + 0.1 * (u[i - 1] - 2 * u[i] + u[i + 1]) if u[i] > 0 else math.exp(u[i])
        u = new.copy()
    return scipy.stats.norm.logpdf(u).sum()


def filled(x):
    out = np.zeros(3)
    out[0] = x[0]
    return out.sum()


def test_the_plan_does_not_grow_with_the_loops():
    f, u = dr.grad(dr.differentiable(heat)), normal(12)
    short, long = (dr.explain(lambda u, n=n: f(u, n), u) for n in (50, 10_000))
    assert len(short.steps) == len(long.steps) and not long.unrolled
    assert_close(dr.compile(f)(u, 50), finite_differences(lambda u: heat(u, 50), u), 1e-5, 1e-6)


def test_alone_it_is_the_function_itself():
    found = dr.differentiable(lambda x: (np.zeros(2), float(x[0]), type(np.ones(1))))(X)
    assert (type(found[0]), type(found[1]), found[2]) == (np.ndarray, float, np.ndarray)


def test_no_module_is_patched():
    outside = np.zeros, math.exp, scipy.stats.norm.logpdf

    def f(x):
        assert (np.zeros, math.exp, scipy.stats.norm.logpdf) == outside
        return x.sum()

    assert dr.grad(dr.differentiable(f))(X).tolist() == [1, 1, 1]


def test_aliases_lambdas_and_methods(mode):
    class Model:
        make = staticmethod(np.array)

        def __call__(self, x):
            return (lambda pair: grow(pair[0]) * pair[1])(self.make([x[0], x[1]]))

    found = mode(dr.grad(dr.differentiable(Model())))(X)
    assert_close(found, [np.exp(0.5) * -1.5, np.exp(0.5), 0])


def test_buffers_land_on_the_device(device, mode):
    assert host(mode(dr.grad(dr.differentiable(filled)))(moved(X, device))).tolist() == [1, 0, 0]


def test_a_notebooks_cell():
    f = defined("def f(x):\n    return np.array([x[0], x[1] ** 2]).sum()\n", {"np": np})
    assert dr.grad(dr.differentiable(f))(X).tolist() == [1, -3, 0]


def test_a_traceback_shows_the_users_line(mode):
    def f(x):
        for k in range(3):
            x = x + {"a": k}["b"]
        return x.sum()

    with pytest.raises(KeyError) as caught:
        mode(dr.grad(dr.differentiable(f)))(X)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.name, last.line) == (__file__, "f", 'x = x + {"a": k}["b"]')


def test_without_source_the_error_says_so():
    f = eval("lambda x: x.sum()", {"__name__": "typed"})
    assert dr.differentiable(f)(X) == 1
    with pytest.raises(dr.Error, match="cannot be rewritten, because .*source"):
        dr.grad(dr.differentiable(f))(X)


def test_an_edited_file_is_not_taken_for_the_function(tmp_path):
    (path := tmp_path / "edited.py").write_text("def f(x):\n    return (2 * x).sum()\n")
    module = importlib.util.module_from_spec(found := importlib.util.spec_from_file_location("edited", path))
    found.loader.exec_module(module)
    path.write_text("def f(x):\n    return (30 * x).sum()\n")
    with pytest.raises(dr.Error, match="cannot be rewritten"):
        dr.grad(dr.differentiable(module.f))(X)


@pytest.mark.parametrize(
    "f",
    [
        filled,
        lambda x: np.array([x[0], x[1]]).sum(),
        lambda x: math.exp(x[0]),
        lambda x: scipy.stats.norm.logpdf(x).sum(),
        lambda x: x[0] if x[1] > 0 else x[2],
    ],
)
def test_a_refusal_that_it_cures_suggests_it(f):
    with pytest.raises(dr.Error, match="dr.differentiable"):
        dr.compile(dr.grad(f))(X)
    assert_close(dr.compile(dr.grad(dr.differentiable(f)))(X), finite_differences(f, X), 1e-5)


def test_a_raise_waits_for_its_data():
    def f(x):
        for value in x:
            if value > 3:
                raise ValueError("too large")
        return x.sum()

    step = dr.compile(dr.grad(dr.differentiable(f)))
    assert step(X).tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="too large"):
        step(2 * X)


def test_a_write_to_what_may_be_another_array_raises():
    def f(x):
        a = x * 2
        b = a if x[0] > 0 else x * 3
        b[0] = 0
        return a.sum()

    assert dr.grad(dr.differentiable(f))(X).tolist() == [0, 2, 2]
    with pytest.raises(dr.Error, match="may be another one too"):
        dr.compile(dr.grad(dr.differentiable(f)))(X)


def test_a_changed_global_is_seen():
    f = defined(
        "def f(x):\n    for k in range(3):\n        x = x * RATES[k]\n    return x.sum()\n",
        {"RATES": [1, 2, 3]},
    )
    step = dr.compile(dr.grad(dr.differentiable(f)))
    assert step(X).tolist() == [6, 6, 6]
    f.__globals__["RATES"][0] = 2
    assert step(X).tolist() == [12, 12, 12]


def test_vectorize_refuses_a_dtype_that_the_data_would_choose():
    f = dr.differentiable(lambda x: np.vectorize(lambda y: 0 if y > 0 else y)(x).sum())
    assert dr.value_and_grad(lambda x: f(x) + x[0])(X)[0] == f(X) + X[0]
    with pytest.raises(dr.Error, match="otypes"):
        dr.compile(dr.grad(f))(X)


def test_einops(device, mode):
    einops = pytest.importorskip("einops.array_api", reason="einops is not installed")

    def f(x):
        rows = einops.repeat(einops.rearrange(x, "a (b c) -> (c a) b", c=2), "a b -> a b k", k=2)
        return (einops.reduce(rows, "a b k -> b", "max") ** 2).sum()

    x = normal(3, 4)
    assert_close(mode(dr.grad(f))(moved(x, device)), finite_differences(f, x), 1e-5, 1e-6)


def test_einops_at_its_top_level(mode):
    einops = pytest.importorskip("einops", reason="einops is not installed")

    def f(x):
        return np.sum(einops.reduce(einops.rearrange(x, "a (b c) -> c a b", c=2), "c a b -> b", "mean") ** 3)

    x = normal(3, 4)
    for covered in (f, dr.differentiable(f)):
        assert_close(mode(dr.grad(covered))(x), finite_differences(f, x), 1e-5, 1e-6)


def test_scipys_array_api_functions():
    printed = run_cell(
        """
        import os
        os.environ["SCIPY_ARRAY_API"] = "1"
        import numpy as np
        from scipy import integrate, special, stats
        import devicerules as dr

        x, along = np.array([0.5, 1.5, 0.2, 3.0]), np.array([1.0, -2, 0.5, 0.3])
        for f in (
            special.logsumexp, lambda x: special.softmax(x)[0], lambda x: special.log_softmax(x)[1],
            stats.gmean, stats.skew, stats.entropy, stats.variation, lambda x: stats.zscore(x)[0],
            integrate.trapezoid, stats.hmean,
            lambda x: special.ndtr(x).sum(), lambda x: special.gammainc(2.0, x).sum(),
        ):
            slope = (f(x + 1e-6 * along) - f(x - 1e-6 * along)) / 2e-6
            for g in (f, dr.differentiable(f)):
                print(abs(dr.grad(g)(x) @ along - slope) < 1e-7)
    """,
    )
    assert printed.split() == ["True"] * 24
