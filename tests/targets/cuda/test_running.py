"""Plans at run time: eager fusion, streams, graphs, and no waiting for the GPU."""

import gc

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices.strict import counting
from support import assert_close, host, normal

from .emulator import only_on_a_gpu


def centred(xp, x, w):
    """Two runs of kernels with a matrix product between them."""
    for _ in range(3):
        x = xp.tanh(x - xp.sum(x, axis=0)) / xp.max(abs(x))
    x = x @ w
    for _ in range(3):
        x = x - xp.sum(x * x, axis=0) / xp.sum(abs(x))
    return x


def arguments(seed):
    return normal(12, 10, seed=seed), normal(10, 8, seed=seed + 100)


@pytest.fixture
def step():
    return dr.compile(lambda x, w: centred(xp, x, w))


@pytest.fixture
def graphs(monkeypatch):
    monkeypatch.setenv("DEVICERULES_CUDA_GRAPHS", "1")


@pytest.fixture
def cupy(device):
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("shape", [(3,), (40, 600)], ids=str)
def test_an_eager_pullback_is_one_kernel_with_its_accumulation(emulator, shape):
    x = normal(*shape)
    _, pullback = dr.vjp(lambda x: (xp.tanh(x), xp.sin(x), xp.arctan(x)), dr.to_device(x, "strict"))
    seeds, before = dr.to_device((x + 1, x + 2, x + 3), "strict"), emulator.launched
    with counting() as counts:
        (gradient,) = pullback(seeds)
    assert (emulator.launched - before, counts.launches) == (3, 0)
    assert_close(gradient, (x + 1) / np.cosh(x) ** 2 + (x + 2) * np.cos(x) + (x + 3) / (1 + x * x))


def test_eager_kernels_read_views(device):
    x, w = normal(6, 7), normal(14, 6, seed=1)
    weights = dr.to_device(w, device)[::-2].T
    assert_close(
        dr.grad(lambda x: xp.sum(xp.sin(x.T).T * weights))(dr.to_device(x, device)), np.cos(x) * w[::-2].T
    )


def test_a_step_neither_uploads_nor_downloads(emulator, step):
    on_device = dr.to_device(arguments(0), "strict")
    with counting() as counts:
        result = step(*on_device)
    assert (counts.uploads, counts.downloads, counts.launches) == (0, 0, 1)  # the matrix product
    assert emulator.captures == 0  # graphs must be asked for
    assert_close(result, centred(np, *arguments(0)))


def test_floats_writes_and_unfused_steps(device):
    def train(p, rate):
        p -= rate * xp.cumsum(p[::-1] * 2, axis=0)[:, ::-1]
        return xp.sum(p)

    x = normal(5, 3)
    compiled, p = dr.compile(train), dr.to_device(x, device)
    for rate in (0.5, 0.25):
        x = x - rate * np.cumsum(x[::-1] * 2, axis=0)[:, ::-1]
        assert_close(compiled(p, rate), x.sum())
        assert_close(p, x)


def test_graphs_follow_new_arguments_and_keep_old_results(device, graphs, step):
    results = []
    for seed in range(3):
        results.append(step(*dr.to_device(arguments(seed), device)))
        gc.collect()
    for seed, result in enumerate(results):
        assert_close(result, centred(np, *arguments(seed)))


def test_graphs_split_at_products_and_belong_to_one_stream(emulator, graphs, step):
    def call(stream):
        emulator.current_stream, before = stream, (emulator.captures, emulator.replays, emulator.launched)
        assert_close(step(*dr.to_device(arguments(0), "strict")), centred(np, *arguments(0)))
        return tuple(np.subtract((emulator.captures, emulator.replays, emulator.launched), before))

    assert [call("a"), call("a"), call("b"), call("a")] == [(2, 2, 1), (0, 2, 1), (2, 2, 1), (0, 2, 1)]
    assert call(None)[:2] == (0, 0)  # the caller is capturing a graph of its own


def test_a_callback_may_call_the_graphed_function_again(device, graphs):
    waiting = [arguments(1)]

    def reenter(x):
        if waiting:
            compiled(*dr.to_device(waiting.pop(), device))
        return x

    def f(x, w):
        y = centred(xp, x, w)
        return y * y + dr.host_callback(reenter, y[0], like=y[0])

    compiled, y = dr.compile(f), centred(np, *arguments(0))
    assert_close(compiled(*dr.to_device(arguments(0), device)), y * y + y[0])
    assert not waiting


def test_a_graph_with_hundreds_of_arrays(device, graphs):
    arrays = list(normal(150, 5))
    found = dr.compile(lambda arrays: [x * 2 for x in arrays])(dr.to_device(arrays, device))
    np.testing.assert_array_equal(host(found), 2 * np.array(arrays))


@only_on_a_gpu
@pytest.mark.parametrize("replayed", ["0", "1"])
def test_a_step_queues_on_the_current_stream_and_returns_at_once(device, cupy, step, monkeypatch, replayed):
    monkeypatch.setenv("DEVICERULES_CUDA_GRAPHS", replayed)
    stall = cupy.RawKernel(
        'extern "C" __global__ void stall() { for (long long t = clock64(); clock64() - t < 2000000000;); }',
        "stall",
    )
    with cupy.cuda.Stream(non_blocking=True) as stream:
        (x, w), (later, _) = dr.to_device((arguments(0), arguments(1)), device)
        x[...] = x.copy()
        step(x, w)  # compiles, and fills the pool
        stream.synchronize()
        stall((1,), (1,), ())
        x[...] = later  # a kernel on any other stream would see the old values
        result = step(x, w)
        assert not stream.done
        assert_close(result, centred(np, arguments(1)[0], arguments(0)[1]))


@only_on_a_gpu
def test_a_step_without_products_can_be_captured_by_its_caller(device, cupy, graphs):
    match = dr.compile(dr.grad(lambda c: xp.sum(c[dr.linear_sum_assignment(c)])))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cost = dr.to_device(1 - np.eye(5), device)
        match(cost)
        stream.begin_capture()  # from here on, any wait or copy raises
        gradient = match(cost)
        graph = stream.end_capture()
        cost[...] = cost[::-1].copy()
        graph.launch()
        assert_close(gradient, np.eye(5)[::-1])


@only_on_a_gpu
def test_a_step_runs_on_the_gpu_of_its_arrays(device, cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is only one GPU")
    with cupy.cuda.Device(1):
        x = cupy.arange(3.0)
    result = dr.compile(lambda x, scale: x * scale + xp.array([1.0, 1.0, 1.0]))(x, 2.0)
    assert result.device.id == 1
    assert_close(result, [1.0, 3.0, 5.0])
