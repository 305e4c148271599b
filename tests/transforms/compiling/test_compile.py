"""What `compile` promises: when it traces, what it reads and writes, and what it shares."""

import dataclasses

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.targets.cpu import jit
from engines import DeviceRules
from support import assert_close, calls_made, host, moved, normal
from workloads import WORKLOADS


def counting_traces(f):
    def counted(*args, **kwargs):
        counted.traces.append(None)
        return f(*args, **kwargs)

    counted.traces = []
    return counted, dr.compile(counted)


def test_what_selects_a_plan(device):
    f, compiled = counting_traces(lambda x, rate, power=1, how="sum": getattr(xp, how)(x**power * rate))
    x = dr.to_device(np.array([1.0, 2.0], np.float32), device)
    assert [host(compiled(x, rate)) for rate in (0.5, 2.0, -1.0)] == [1.5, 6, -3] and len(f.traces) == 1
    assert host(compiled(x, 0.5)).dtype == np.float32
    assert host(compiled(x, 1.0, power=2)) == 5 and host(compiled(x, 1.0, power=2, how="max")) == 4
    assert host(compiled(x[:1], 1.0)) == 1 and host(compiled(x, 1)) == 3 and host(compiled(x, True)) == 3
    assert len(f.traces) == 6


@pytest.mark.filterwarnings("ignore:compile")
def test_plans_are_bounded():
    f, compiled = counting_traces(lambda x: x + 1)
    for n in [*range(5, 105), 104, 5]:
        assert compiled(np.zeros(n)).tolist() == [1] * n
    assert len(f.traces) == 101


def test_captured_arrays_are_read_at_each_call(device):
    weights = moved(np.ones(2), device)
    f = dr.compile(lambda x: x * weights + xp.exp(weights)[0] * xp.transpose(weights))
    x = moved(np.ones(2), device)
    assert_close(f(x), [1 + np.e] * 2)
    weights[...] = 2
    assert_close(f(x), [2 + 2 * np.e**2] * 2)


def test_writes_reach_the_caller(device):
    @dr.compile
    def step(params, rate):
        for p, g in zip(params, dr.grad(lambda ps: xp.sum(ps[0] ** 2) + xp.sum(ps[1]))(params)):
            p -= rate * g
        return params[0]

    params = moved([np.ones(2), np.zeros((1, 2))], device)
    for _ in range(2):
        assert step(params, 0.25) is params[0]
    assert [p.tolist() for p in host(params)] == [[0.25, 0.25], [[-0.5, -0.5]]]


def test_assignments_to_items_reach_the_caller():
    @dataclasses.dataclass
    class State:
        mean: np.ndarray
        layers: list

    @dr.compile
    def step(params, state, g):
        params["b"] -= 0.5
        state.mean = 0.5 * state.mean + g
        state.layers[0] = (state.layers[0][0] * 2, "name")

    first = np.zeros(2)
    params, state = {"b": 1.0}, State(first, [(np.ones(1), "name")])
    assert [step(params, state, np.ones(2)) for _ in range(2)] == [None, None]
    assert params == {"b": 0} and state.mean.tolist() == [1.5, 1.5] and state.layers == [(4, "name")]
    assert not first.any()
    with pytest.raises(ValueError, match="adds to a list"):
        dr.compile(lambda log, x: log.append(x))([], first)


def test_a_write_that_cannot_be_honoured_changes_nothing():
    @dr.compile
    def step(a, b):
        a += 1
        b *= a

    x, frozen = np.ones(4), np.ones(4)
    frozen.setflags(write=False)
    for other, words in ((x, "shares memory"), (x[::-1], "shares memory"), (frozen, "read-only")):
        with pytest.raises(ValueError, match=words):
            step(x, other)
    assert x.tolist() == [1] * 4
    step(x[::2], x[1::2])
    assert x.tolist() == [2] * 4


def test_a_bad_index_after_a_write_changes_nothing():
    @dr.compile
    def step(x, table, index):
        x += 1
        return table[index]

    x = np.ones(4)
    with pytest.raises(IndexError):
        step(x, np.ones(3), np.array([0, 3]))
    assert x.tolist() == [1] * 4


def test_results_are_separate_and_never_overwritten(device):
    f = dr.compile(lambda x: (x, (y := x * 2), y, y.T, xp.broadcast_to(y[0, 0], (2, 2))))
    x = moved(np.ones((2, 2)), device)
    results = f(x)
    f(x * 5)
    for k, result in enumerate(results):
        assert host(result).tolist() == [[2 if k else 1] * 2] * 2
        result[...] = -1
    assert host(x).tolist() == [[1, 1], [1, 1]]


def test_a_large_result_is_reused_only_when_nothing_refers_to_it():
    f, x = dr.compile(lambda x, k: x + k), np.zeros(100_000)
    kept = [f(x, 1.0), f(x, 2.0)[::2], memoryview(f(x, 3.0))]
    assert len({f(x, 4.0).ctypes.data for _ in range(5)}) == 1
    assert [each[0] for each in kept] == [1, 2, 3]


def test_it_nests_in_other_transforms():
    cube = dr.compile(lambda x: x**3)
    assert dr.grad(cube)(2.0) == 12 and dr.compile(lambda x: cube(x) + 1)(2.0) == 9


def test_a_primitive_with_no_kernel_runs_unfused():
    def f(xp, x):
        z = xp.exp(x * 1j)
        z[0] *= 2
        return xp.cumsum(xp.sort(x) * 2), abs(z.T.sum()), (x.astype(xp.float16) + 1)[::-1], x.astype(int) // 2

    x = normal(9) * 4
    for found, expected in zip(dr.compile(lambda x: f(xp, x))(x), f(np, x)):
        assert found.dtype == expected.dtype
        assert_close(found, expected)


def explained(workload, scale=1):
    loss, params, data = WORKLOADS[workload](np.random.default_rng(0), scale)
    return dr.explain(DeviceRules(False, False).step(loss), params, *data)


def test_tsne_holds_no_matrix():
    plan = explained("tsne")
    assert 0 < max(buffer.size for buffer in plan.buffers) <= 2000 * 2 * 8  # a gradient for each chunk
    assert "bytes each" in str(plan) and "log" in str(plan)
    assert any(f"<{jit.host().vectors.lanes} x float>" in kernel.source for kernel in plan.kernels)


@pytest.mark.parametrize(
    ("matrix", "stored"),
    [
        (lambda w, v: w + w.T, 1),
        (lambda w, v: w + (2 * w).T, 1),
        (lambda w, v: w.T + (2 * w).T, 0),
        (lambda w, v: w + (v[:, None] - v).T, 0),
        (lambda w, v: w + xp.broadcast_to(v, w.shape).T, 0),
    ],
)
def test_a_matrix_used_twice_is_stored_only_if_it_loads_both_rows_and_columns(matrix, stored):
    def f(w, v):
        m = matrix(w, v)
        return xp.sum((m - xp.mean(m)) ** 2, axis=1)

    args = normal(300, 300), normal(300)
    assert sum(buffer.size >= 300 * 300 for buffer in dr.explain(f, *args).buffers) == stored
    assert_close(dr.compile(f)(*args), f(*args))


@pytest.mark.parametrize("workload", ["chain", "row_loop", "contrastive"])
def test_a_long_loop_shares_a_few_kernels_and_needs_no_python(workload):
    plan = explained(workload)
    assert len(plan.kernels) < 30 < len(plan.steps)
    assert not [step for step in plan.steps if "unfused" in step]


def test_a_new_edge_count_or_batch_size_compiles_nothing():
    def loss(w, x, source, target):
        sent = (x @ w).reshape(len(x), 8, 8)[source]
        alpha = dr.segment_softmax(xp.sum(sent * sent, axis=2), target, size=len(x))
        return xp.mean(dr.scatter(sent * alpha[..., None], target, size=len(x)) ** 2)

    step, rng, counts = dr.compile(dr.grad(loss)), np.random.default_rng(0), []
    for nodes, edges in ((2000, 30_000), (2000, 31_417), (2311, 26_003)):
        args = normal(5, 64) / 4, normal(nodes, 5), *rng.integers(nodes, size=(2, edges))
        gradient = step(*args)
        counts.append(len(jit.host()._addresses))
    assert counts[0] == counts[1] == counts[2]
    assert_close(gradient, dr.grad(loss)(*args))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_workloads_agree_with_pytorch(workload, mode):
    pytest.importorskip("torch")
    from engines import TorchStack

    loss, params, data = WORKLOADS[workload](np.random.default_rng(0), 1)
    value, gradients = mode(DeviceRules(False, False).step(loss))(params, *data)
    peer = TorchStack(False, False)
    wide = [peer.array(x.astype(np.float64) if x.dtype.kind == "f" else x) for x in (*params, *data)]
    expected_value, expected = peer.step(loss)(wide[: len(params)], *wide[len(params) :])
    for found, wanted in zip([value, *gradients], map(peer.to_numpy, [expected_value, *expected])):
        assert np.linalg.norm(found - wanted) <= 2e-4 * np.linalg.norm(wanted)


def scale_in_place(layers):
    for layer in layers:
        layer["w"] *= 0.5


def assign_scaled(layers):
    for layer in layers:
        layer["w"] = layer["w"] * 0.5


@pytest.mark.parametrize("step", [scale_in_place, assign_scaled])
@pytest.mark.parametrize("views", [False, True])
def test_updating_many_arrays_costs_in_proportion(step, views):
    def calls(n):
        rows = np.ones((n, 2))
        layers, f = [{"w": row if views else row.copy()} for row in rows], dr.compile(step)
        f(layers)
        count = calls_made(lambda: f(layers))
        assert all(layer["w"].tolist() == [0.25] * 2 for layer in layers)
        return count

    assert calls(160) < 9 * calls(20)
