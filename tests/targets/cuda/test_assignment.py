"""The matching kernel against SciPy."""

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices.strict import counting
from support import host, normal


def check(cost, pairs, maximize=False):
    for at in np.ndindex(cost.shape[:-2]):
        matrix, rows, columns = cost[at].astype(np.float64), pairs[0][at], pairs[1][at]
        assert len(rows) == len(set(columns)) == min(matrix.shape)
        assert (np.diff(rows) > 0).all()
        best = matrix[scipy.optimize.linear_sum_assignment(matrix, maximize)].sum()
        assert matrix[rows, columns].sum() == pytest.approx(best, rel=1e-12, abs=1e-12)


@pytest.mark.parametrize("shape", [(1, 1), (3, 9, 9), (2, 2, 20, 300), (2, 530, 6), (60, 60)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_cost_is_scipys(device, mode, shape, dtype):
    cost = normal(*shape, dtype=dtype)
    check(cost, host(mode(dr.linear_sum_assignment)(dr.to_device(cost, device))))


def test_ties_and_forbidden_pairs(device):
    @settings(max_examples=40)
    @given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 4), st.booleans(), st.integers(0, 99))
    def holds(rows, columns, levels, maximize, seed):
        rng = np.random.default_rng(seed)
        cost = rng.integers(levels, size=(2, rows, columns)).astype(float)
        cost[(rng.random(cost.shape) < 0.3) & ~np.eye(rows, columns, dtype=bool)] = (np.inf, -np.inf)[
            maximize
        ]
        check(cost, host(dr.linear_sum_assignment(dr.to_device(cost, device), maximize)), maximize)

    holds()


def test_more_rows_than_threads(device):
    cost = np.random.default_rng(0).permutation(1 - np.eye(260)) + normal(260, 260) * 0.15
    check(cost, host(dr.linear_sum_assignment(dr.to_device(cost, device))))


def test_views_and_empty_matrices(device, mode):
    def match(cost):
        return dr.linear_sum_assignment(xp.swapaxes(cost, 0, 2)[1:]), dr.linear_sum_assignment(cost[:, :0])

    cost = normal(5, 7, 3)
    pairs, none = host(mode(match)(dr.to_device(cost, device)))
    check(cost.swapaxes(0, 2)[1:], pairs)
    assert none[0].shape == none[1].shape == (5, 0)


@pytest.mark.parametrize("bad", [np.nan, -np.inf, np.inf])
def test_a_matrix_with_no_matching_gives_indices_out_of_range(device, bad):
    cost = normal(2, 3, 4)
    cost[1, 2] = bad
    rows, columns = host(dr.linear_sum_assignment(dr.to_device(cost, device)))
    check(cost[0], (rows[0], columns[0]))
    assert (rows[1].tolist(), columns[1].tolist()) == ([3] * 3, [4] * 3)
    with pytest.raises(ValueError, match=r"matrix \(1,\)"), dr.debug():
        dr.linear_sum_assignment(dr.to_device(cost, device))


def test_a_matching_step_never_visits_the_host(emulator, mode):
    cost = normal(6, 9)
    step, on_device = (
        mode(dr.grad(lambda c: xp.sum(c[dr.linear_sum_assignment(c)]))),
        dr.to_device(cost, "strict"),
    )
    with counting() as counts:
        gradient = step(on_device)
    assert (counts.downloads, counts.uploads) == (0, 0)
    expected = np.zeros_like(cost)
    expected[scipy.optimize.linear_sum_assignment(cost)] = 1
    np.testing.assert_array_equal(host(gradient), expected)
