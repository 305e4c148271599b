"""What MLX needs on a Mac, and from several threads, as far as its CPU shows it."""

import contextlib
import gc
import io
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices import named
from engines import DeviceRules
from support import host, moved, run_python
from workloads import WORKLOADS

mx = pytest.importorskip("mlx.core")
pytestmark = pytest.mark.parametrize("device", ["mlx"], indirect=True)


@pytest.mark.mlx_kernels
def test_a_thread_never_runs_the_graph_of_a_function_that_was_freed(device):
    x, found = mx.array(np.arange(30, dtype=np.float32)), []
    with ThreadPoolExecutor(1) as pool:
        for k in range(30):
            element = dr.compile(lambda x, k=k: x[k])
            found.append(pool.submit(lambda element=element: element(x).item()).result())
            assert element(x).item() == k
            del element
            gc.collect(0)
    assert found == list(range(30))


def test_python_exits_cleanly_just_after_a_thread_has_used_mlx(device):
    code = """
        import threading, mlx.core as mx, devicerules as dr
        x, first = mx.array([1.0, 2]), dr.compile(lambda x: x[0])
        thread = threading.Thread(target=lambda: print(dr.numpy.maximum(first(x), 3).item()))
        thread.start()
        thread.join()
    """
    assert [run_python(code) for _ in range(3)] == ["3.0"] * 3


def running_totals(arrays):
    totals = [arrays[0]]
    for a, b in zip(arrays[1::2], arrays[2::2]):
        totals.append(totals[-1] + a * b)
    return totals[1:]


def selections(arrays):
    x = arrays[0]
    for a, b in zip(arrays[1::2], arrays[2::2]):
        x = xp.where(a > b, x, a * b)
    return [x]


def pairwise(arrays):
    half = len(arrays) // 2
    return [pairwise(arrays[:half])[0] + pairwise(arrays[half:])[0]] if half else arrays


def graph_of(arrays):
    mx.export_to_dot(dot := io.StringIO(), *arrays)
    return dot.getvalue()


@pytest.mark.mlx_kernels
@pytest.mark.parametrize(("f", "count"), [(running_totals, 61), (selections, 61), (pairwise, 200)])
def test_a_kernel_fits_the_31_buffers_of_metal(device, f, count):
    """MLX fuses alike on every back end. Metal's kernels take three buffers besides their arrays."""
    arrays = [np.full(2, k % 7, np.float32) for k in range(count)]
    graph = graph_of(dr.compile(f)(moved(arrays, device)))
    ends = Counter(re.findall(r"\d{6,}", "\n".join({line for line in graph.splitlines() if "->" in line})))
    widths = [ends[kernel] for kernel in re.findall(r'(\d+) \[label ="Compiled', graph)]
    assert 1 < len(widths) < count / 3 and 3 < max(widths) <= 28
    if mx.default_device() == mx.cpu:
        mx.disable_compile()  # each kernel would take a second
    np.testing.assert_array_equal(host(dr.compile(f)(moved(arrays, device))), f(arrays))


@pytest.mark.mlx_kernels
@pytest.mark.parametrize("workload", ["chain", "gatv2", "tsne", "mlp", "contrastive"])
def test_ordinary_programs_are_not_cut(device, workload, monkeypatch):
    mlx, verdicts = type(named(device)), []
    fits = mlx.fits
    monkeypatch.setattr(mlx, "fits", lambda *arguments: verdicts.append(fits(*arguments)) or verdicts[-1])
    loss, params, data = WORKLOADS[workload](np.random.default_rng(0), 1)
    dr.explain(DeviceRules(False, False).step(loss), *moved([params, *data], device))
    assert verdicts and all(verdicts)


@pytest.mark.parametrize("name", ["arcsinh", "arccosh", "arctanh", "argmax", "argmin"])
def test_what_metal_lacks_for_complex_numbers_goes_to_the_cpu(device, name, monkeypatch):
    function, streams = getattr(mx, name), []

    def watched(x, *arguments, stream=None, **options):
        streams.append((x.dtype == mx.complex64, stream))
        return function(x, *arguments, stream=stream, **options)

    monkeypatch.setattr(mx, name, watched)
    for x in (np.complex64([0.5 + 2j, 0.25j]), np.float32([1, 1])):
        np.testing.assert_allclose(host(getattr(xp, name)(moved(x, device))), getattr(np, name)(x), 1e-5)
    assert {str(stream) for is_complex, stream in streams if is_complex} == {str(mx.cpu)}
    assert all(stream is None for is_complex, stream in streams if not is_complex)


def test_only_a_wide_scatter_changes_the_default_device_and_no_two_at_once(device, monkeypatch):
    entered, second_came = [], threading.Event()
    mlx, index = named(device), (mx.array([0, 0]),)

    def scatter(dtype):
        return mlx.scatter("add", mx.zeros(1, dtype), mx.ones(2, dtype), index).tolist()

    @contextlib.contextmanager
    def stream(target):
        entered.append(target)
        if len(entered) == 1:
            others.append(pool.submit(scatter, mx.int64))
            assert not second_came.wait(0.2)
        second_came.set()
        with original(target):
            yield

    original, others = mx.stream, []
    monkeypatch.setattr(mx, "stream", stream)
    assert scatter(mx.float32) == scatter(mx.complex64) == [2] and not entered
    with ThreadPoolExecutor(1) as pool:
        assert scatter(mx.int64) == others[0].result() == [2]
    assert entered == [mx.cpu, mx.cpu]
