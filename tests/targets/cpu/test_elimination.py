"""Small systems and factorisations in a kernel, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, normal


def results(xp, a, b):
    spread = a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)
    linalg = xp.linalg
    return linalg.solve(a.mT, b), linalg.inv(a), linalg.det(a), *linalg.slogdet(a), linalg.cholesky(spread)


@settings(max_examples=25)
@given(
    st.sampled_from([1, 2, 3, 5, 16]),
    st.integers(1, 4),
    st.sampled_from([(), (700,), (2, 3)]),
    st.sampled_from("fd"),
)
def test_against_numpy(n, sides, batch, dtype):
    a, b = normal(*batch, n, n, dtype=dtype), normal(n, sides, seed=1, dtype=dtype)
    assert not any("unfused" in line for line in dr.explain(lambda *x: results(xp, *x), a, b).steps)
    for found, expected in zip(dr.compile(lambda *x: results(xp, *x))(a, b), results(np, a, b), strict=True):
        assert found.dtype == expected.dtype
        assert_close(found, expected, *(1e-4, 1e-5) if dtype == "f" else (1e-8, 1e-10))


@pytest.mark.parametrize("lower", [False, True])
def test_a_triangle_ignores_the_other(lower):
    a, b = normal(5, 5) + 3 * np.eye(5), normal(5, 2)
    a[(0, 4) if lower else (4, 0)] = np.nan

    @dr.differentiable
    def f(a, b):
        return scipy.linalg.solve_triangular(a, b, lower=lower, check_finite=False)

    assert_close(dr.compile(f)(a, b), f(a, b), 1e-12, 1e-12)


@pytest.mark.parametrize("a", [[[0, 0], [0, 1]], [[1, 2], [2, 4]], [[0, 1], [1, 0]], [[np.inf, 0], [0, -1]]])
def test_determinants_at_the_edges(a):
    def f(xp, a):
        return xp.linalg.det(a), *xp.linalg.slogdet(a)

    a = np.array(a, float)
    np.testing.assert_array_equal(dr.compile(lambda a: f(xp, a))(a), f(np, a))


@pytest.mark.parametrize("name, problem", [("inv", "singular"), ("cholesky", "not positive definite")])
def test_a_failure_in_a_loop_raises_with_its_line(name, problem):
    @dr.compile
    def f(matrices):
        return dr.scan(lambda total, a: (total + getattr(xp.linalg, name)(a), None), matrices[0], matrices)[0]

    matrices = np.stack([np.eye(2)] * 9)
    spoilt = matrices.copy()
    spoilt[4] = 1
    with pytest.raises(np.linalg.LinAlgError, match=rf"(?s){problem}.*dr.scan"):
        f(spoilt)
    assert_close(f(matrices), 10 * np.eye(2))


def test_what_numpy_finds_singular_is_singular():
    rng, invert = np.random.default_rng(0), dr.compile(xp.linalg.inv)
    low_rank = [rng.integers(-9, 10, (n, n - 1)) @ rng.integers(-9, 10, (n - 1, n)) for n in [2, 3, 4] * 30]
    found = [a for a in [np.arange(1, 10).reshape(3, 3), *low_rank] if np.linalg.det(a) == 0]
    assert len(found) > 20
    for a in found:
        with pytest.raises(np.linalg.LinAlgError):
            invert(a.astype(float))
    for regular in (
        np.diag([1e200, 1e-200, 1]),
        scipy.linalg.hilbert(10),
        np.array([[1, 1], [1, 1 + 1e-14]]),
    ):
        assert_close(invert(regular), np.linalg.inv(regular), 1e-3)
