import numpy as np
import pytest
import scipy.optimize
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, finite_differences, host, moved, normal

REDUCERS = {"sum": np.sum, "mean": np.mean, "prod": np.prod, "max": np.max, "min": np.min}


def by_loop(src, index, size, reduce):
    empty = np.full(src.shape[1:], reduce == "prod", src.dtype)
    rows = [REDUCERS[reduce](src[index == k], axis=0) if (index == k).any() else empty for k in range(size)]
    return np.array(rows).reshape(size, *src.shape[1:])


def scattered(src, index, size, reduce, device, mode, axis=0):
    """The result, and the gradient of a weighted sum of it."""

    def loss(src, index):
        result = dr.scatter(src, index, size=size, reduce=reduce, axis=axis)
        return xp.sum(result * xp.cos(xp.arange(result.size).reshape(result.shape))), result

    return host(mode(dr.grad(loss, has_aux=True))(*moved([src, index], device)))[::-1]


def weights(shape):
    return np.cos(np.arange(np.prod(shape)).reshape(shape))


@pytest.mark.parametrize("reduce", REDUCERS)
@pytest.mark.parametrize("index", [[3, 0, 3, 3, 1], []], ids=["unsorted", "no edges"])
def test_scatter(reduce, index, device, mode):
    index, src = np.array(index, np.int64), normal(len(index), 2)
    result, gradient = scattered(src, index, 5, reduce, device, mode)
    assert_close(result, by_loop(src, index, 5, reduce))
    assert_close(
        gradient, finite_differences(lambda x: np.sum(by_loop(x, index, 5, reduce) * weights((5, 2))), src)
    )


@settings(max_examples=40)
@given(st.data(), st.sampled_from(list(REDUCERS)), st.integers(0, 1), st.booleans())
def test_scatter_agrees_with_pytorch_at_ties_and_zeros(device, mode, data, reduce, axis, full_index):
    torch = pytest.importorskip("torch")
    shape, size = (data.draw(st.integers(1, 6)), data.draw(st.integers(1, 3))), data.draw(st.integers(1, 4))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    src = rng.integers(-2, 3, shape).astype(float)
    index = rng.integers(size, size=shape if full_index else shape[axis])
    result, gradient = scattered(src, index, size, reduce, device, mode, axis)

    theirs = torch.tensor(src, requires_grad=True)
    spread = torch.tensor(index if full_index else np.broadcast_to(np.expand_dims(index, 1 - axis), shape))
    # PyTorch counts an initial value among the ties even without include_self, so it is one that cannot tie.
    start = torch.full(result.shape, 99.0, dtype=torch.float64)
    expected = start.scatter_reduce(
        axis, spread, theirs, {"max": "amax", "min": "amin"}.get(reduce, reduce), include_self=False
    )
    (expected * torch.tensor(weights(result.shape))).sum().backward()
    assert_close(result, np.where(expected.detach() == 99, reduce == "prod", expected.detach()))
    assert_close(gradient, theirs.grad.numpy())


@pytest.mark.parametrize("dtype", [np.float16, np.complex64, np.int8, np.int64, np.uint8])
@pytest.mark.parametrize("reduce", ["sum", "prod", "max", "min"])
def test_dtypes_that_have_no_atomic(dtype, reduce, device, mode):
    src, index = np.array([3, 1, 2, 5, 4]).astype(dtype), np.array([2, 0, 2, 2, 0], np.int32)
    if dtype is np.complex64:
        src = src * np.complex64(1 + 1j)
    scatter = mode(lambda src, index: dr.scatter(src, index, size=4, reduce=reduce))
    if dtype is np.complex64 and reduce in ("max", "min"):
        with pytest.raises(dr.Error, match="no order"):
            scatter(*moved([src, index], device))
        return
    result = host(scatter(*moved([src, index], device)))
    assert result.dtype == dtype
    assert_close(result, by_loop(src, index, 4, reduce))


def test_extremes_and_their_positions(device, mode):
    src = np.array([3, 1, 3, np.nan, 9, -np.inf])
    args = moved([src, np.array([0, 0, 0, 2, 2, 3])], device)
    values, positions = host(mode(lambda x, i: dr.scatter_max(x, i, size=4))(*args))
    assert_close(values, [3, 0, np.nan, -np.inf])
    assert positions.tolist() == [0, 6, 3, 5] and positions.dtype == np.int64
    values, positions = host(mode(lambda x, i: dr.scatter_min(x[None], i, size=4, axis=-1))(*args))
    assert_close(values, [[1, 0, np.nan, -np.inf]])
    assert positions.tolist() == [[1, 6, 3, 5]]
    gradient = mode(dr.grad(lambda x, i: xp.sum(dr.scatter_max(x, i, size=4)[0][::3])))(*args)
    assert host(gradient).tolist() == [0.5, 0, 0.5, 0, 0, 1]


def test_segment_softmax(device, mode):
    src, index = normal(5, 2) + [[900], [0], [900], [-900], [900]], np.array([3, 0, 3, 1, 3])

    def by_scipy(x):
        out = np.empty_like(x)
        for k in (0, 1, 3):
            out[index == k] = scipy.special.softmax(x[index == k], axis=0)
        return out

    def loss(x, index):
        result = dr.segment_softmax(x, index, size=5)
        return xp.sum(result * xp.array(weights((5, 2)))), result

    gradient, result = mode(dr.grad(loss, has_aux=True))(*moved([src, index], device))
    assert_close(result, by_scipy(src))
    assert_close(
        gradient, finite_differences(lambda x: np.sum(by_scipy(x) * weights((5, 2))), src), atol=1e-6
    )
    softmax = mode(lambda x, i: dr.segment_softmax(x, i, size=2))
    assert host(softmax(*moved([np.array([-np.inf, 1]), np.array([0, 1])], device))).tolist() == [0, 1]
    assert host(softmax(*moved([np.zeros((0, 3)), np.zeros(0, int)], device))).shape == (0, 3)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"index of shape \(2,\)"):
        dr.scatter(np.ones(3), np.zeros(2, int), size=1)
    with pytest.raises(IndexError, match="integers"):
        dr.scatter(np.ones(3), np.zeros(3), size=1)
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        dr.scatter(np.ones(3), np.arange(3), size=2)
    with pytest.raises(ValueError, match="'median'"):
        dr.scatter(np.ones(3), np.arange(3), size=3, reduce="median")


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("shape", [(4, 4), (3, 5), (2, 2, 5, 3), (0, 3), (0, 2, 2)])
def test_matching_inside_a_step(shape, maximize, device, mode):
    cost = normal(*shape)
    cost[..., :1, :1] = -np.inf if maximize else np.inf

    def loss(cost):
        rows, columns = dr.linear_sum_assignment(cost, maximize)
        return xp.sum(
            xp.take_along_axis(xp.take_along_axis(cost, rows[..., None], -2), columns[..., None], -1)
        ), (rows, columns)

    gradient, (rows, columns) = host(mode(dr.grad(loss, has_aux=True))(moved(cost, device)))
    assert rows.shape == columns.shape == (*shape[:-2], min(shape[-2:]))
    chosen = np.zeros(shape)
    for at in np.ndindex(shape[:-2]):
        expected = scipy.optimize.linear_sum_assignment(cost[at], maximize)
        np.testing.assert_array_equal((rows[at], columns[at]), expected)
        chosen[at][expected] = 1
    assert_close(gradient, chosen)


def test_an_impossible_matching(mode):
    cost = np.ones((2, 2, 2))
    cost[1, 0] = np.inf
    with pytest.raises(ValueError, match=r"matrix \(1,\).*infeasible"):
        mode(dr.linear_sum_assignment)(cost)


def test_a_size_of_none_is_refused_with_the_fix():
    with pytest.raises(dr.Error, match=r"(?s)size must be an integer, not None.*index.max\(\)"):
        dr.scatter(np.ones(3), np.array([0, 1, 1]), size=None)
