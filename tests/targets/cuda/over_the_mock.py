"""The real CuPy, over a mock of CUDA. test_over_the_mock.py runs this file in a process of its own."""

import contextlib
import ctypes
import functools
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optree
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core import locks
from devicerules.tools import doctor
from engines import DeviceRules
from namespace_cases import CALLS, OURS, case
from support import host, normal
from workloads import WORKLOADS

from . import mock

CUDA = mock.install(Path(tempfile.mkdtemp(dir=os.environ["DEVICERULES_CACHE_DIR"])))
cupy = pytest.importorskip("cupy")
from .test_cupy import SPELLINGS, captured  # noqa: E402  (it imports CuPy)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def _arrays_stay_as_they_are(monkeypatch):
    """A captured array is still compared with its copy, but the verdict of an idle kernel means nothing."""

    def comparison(array, real=locks.comparison):
        unchanged = real(array)
        return lambda: unchanged() or isinstance(array, cupy.ndarray)

    monkeypatch.setattr(locks, "comparison", comparison)


@contextlib.contextmanager
def counting():
    names = ["launches", "uploads", "downloads", "replays", "faults"]
    before, counts = {name: mock.count(CUDA, name) for name in names}, SimpleNamespace()
    yield counts
    vars(counts).update({name: mock.count(CUDA, name) - before[name] for name in names})
    assert not counts.faults


def described(tree):
    return [(x.shape, x.dtype) if hasattr(x, "dtype") else type(x) for x in optree.tree_leaves(tree)]


def test_arrays_travel_and_reads_are_seen():
    x = normal(3, 2)
    with counting() as counts:
        assert (host(dr.to_device(x, "cuda")) == x).all()
    assert (counts.uploads, counts.downloads) == (1, 1)


def check(call, real, mode=lambda f: f):
    """A call's results and gradients are as on the strict device, and nothing is read on the host."""
    f, inputs = case(call, OURS)
    dtypes = {"f": real, "c": np.result_type(real, np.complex64)}
    inputs = [x.astype(dtypes.get(x.dtype.kind, x.dtype)) for x in [*inputs, np.array(1.0)]]

    def loss(arrays):
        results = f(arrays[:-1])
        return sum((xp.sum(xp.real(x)) for x in optree.tree_leaves(results)), arrays[-1]), results

    gradient, given = dr.grad(loss, has_aux=True), dr.to_device(inputs, "cuda")
    try:
        expected = mode(gradient)(dr.to_device(inputs, "strict"))
    except TypeError:
        assert real in (np.float16, xp.bfloat16)  # for which NumPy has no linear algebra
        return
    step = mode(gradient)
    if step is not gradient:
        step(given)  # tracing reads the arrays that it captures
    with counting() as counts:
        found = step(given)
    assert described(found) == described(expected)
    assert all(isinstance(x, cupy.ndarray) for x in optree.tree_leaves(found[0]))
    assert counts.launches and not counts.downloads


@pytest.mark.parametrize("real", [np.float64, np.float32, np.float16, xp.bfloat16])
@pytest.mark.parametrize("call", CALLS)
def test_eager(call, real):
    check(call, real)


@pytest.mark.parametrize("call", CALLS)
def test_compiled(call):
    check(call, np.float32, dr.compile)


@pytest.mark.parametrize("graphs", ["0", "1"])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_compiled_workload_stays_on_the_gpu(workload, graphs, monkeypatch):
    monkeypatch.setenv("DEVICERULES_CUDA_GRAPHS", graphs)
    loss, params, data = WORKLOADS[workload](np.random.default_rng(0), 1)
    step, given = dr.compile(DeviceRules(False, False).step(loss)), dr.to_device([params, *data], "cuda")
    step(*given)
    with counting() as counts:
        _, gradients = step(*given)
    assert described(gradients) == described(params)
    assert counts.launches + counts.replays and not counts.uploads and not counts.downloads
    assert graphs == "1" or not counts.replays


def test_a_long_run_of_kernels_is_captured_and_replayed(monkeypatch):
    monkeypatch.setenv("DEVICERULES_CUDA_GRAPHS", "1")

    def centred(x):
        for axis in (0, 1, 0, 1):
            x = x - x.max(axis, keepdims=True)
        return x

    step, x = dr.compile(centred), cupy.ones((30, 40))
    step(x)
    with counting() as counts:
        step(x)
    assert (counts.replays, counts.launches) == (1, 1)  # the launch binds the arguments


def test_nvrtc_compiles_our_kernels_with_the_options_that_cupy_adds(monkeypatch):
    compiler, sources = cupy.cuda.compiler, []
    real = compiler._compile_module_with_cache.real
    monkeypatch.setattr(
        compiler,
        "_compile_module_with_cache",
        lambda text, *a, **k: sources.append(text) or real(text, *a, **k),
    )
    x = dr.to_device(normal(7, 5), "cuda")
    assert dr.compile(lambda x: xp.arcsinh(xp.cosh(x)).max(0))(x).shape == (5,)
    assert any("asinh" in source for source in sources)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_cupy_spelling_gives_a_gradient(spelling, mode):
    x, c = dr.to_device([normal(8, 8), normal(8, 8)], "cuda")
    _, gradient = mode(captured(spelling.replace("reshape(x, 9)", "reshape(x, 64)"), cupy, c))(x)
    assert type(gradient) is cupy.ndarray and gradient.shape == x.shape


def test_records_are_refused(mode):
    with pytest.raises(dr.Error, match="(?s)does not support.*astype"):
        mode(dr.grad(lambda p: xp.sum(p[0] * p[1])))([cupy.empty(3, "f4,f4"), cupy.empty(3, np.float32)])


def test_the_doctor_reaches_each_of_cudas_libraries(monkeypatch):
    from cupy_backends.cuda.libs import cublas, cusolver

    used = set()
    for module, name in [(cublas, "sgemm"), (cublas, "gemmEx"), (cusolver, "sgetrf"), (cupy.fft, "fft")]:
        watched = functools.partial(
            lambda f, user, *a, **k: used.add(user) or f(*a, **k), getattr(module, name), module
        )
        monkeypatch.setattr(module, name, watched)
    monkeypatch.setattr(doctor, "_compare", lambda *arguments: None)  # there are no values
    doctor._on_device("cuda")
    assert used == {cublas, cusolver, cupy.fft}


def test_a_caller_cannot_capture_a_product():
    step, x = dr.compile(lambda x: x @ x), cupy.ones((2, 8, 8))
    step(x)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(NotImplementedError, match="capture"):
            step(x)
        stream.end_capture()


@pytest.fixture
def gemm(monkeypatch):
    """cuBLAS's strided batched product, as its manual defines it. Gives the list of its calls."""
    from cupy_backends.cuda.libs import cublas

    calls = []

    def define(name, scalar):
        def matrices(address, transposed, rows, columns, leading, stride, count):
            assert leading >= max(1, columns if transposed else rows)
            steps = np.array([stride, *((leading, 1) if transposed else (1, leading))])
            first = np.ctypeslib.as_array((scalar * 1).from_address(address))
            return np.lib.stride_tricks.as_strided(first, (count, rows, columns), steps * first.itemsize)

        def product(handle, ta, tb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, count):
            real(handle, ta, tb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, count)
            assert (scalar.from_address(alpha).value, scalar.from_address(beta).value) == (1, 0)
            left, right = matrices(a, ta, m, k, lda, sa, count), matrices(b, tb, k, n, ldb, sb, count)
            matrices(c, False, m, n, ldc, sc, count)[...] = left @ right
            calls.append(count)

        real = getattr(cublas, name)
        monkeypatch.setattr(cublas, name, product)

    define("sgemmStridedBatched", ctypes.c_float)
    define("dgemmStridedBatched", ctypes.c_double)
    return calls


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("f", "a", "b", "calls"),
    [
        (lambda q, k: q @ k.mT, (2, 3, 5, 6), (2, 3, 7, 6), [6]),
        (lambda a, b: a.mT @ b, (4, 5, 6), (4, 5, 7), [4]),
        (lambda a, b: a.mT @ b.mT, (4, 5, 6), (1, 7, 5), [4]),
        (lambda a, b: a[:, 1:, :5] @ b[::2], (4, 7, 6), (8, 5, 9), [4]),
        (lambda q, k: q.swapaxes(1, 2) @ k.transpose(0, 2, 3, 1), (2, 5, 3, 6), (2, 7, 3, 6), [3, 3]),
    ],
)
def test_a_batched_product_reads_its_operands_where_they_lie(gemm, f, a, b, calls, dtype):
    a, b = normal(*a, dtype=dtype), normal(*b, dtype=dtype, seed=1)
    given = dr.to_device([a, b], "cuda")
    with counting() as counts:
        found = dr.compile(f)(*given)
    assert gemm == calls and not counts.launches
    np.testing.assert_allclose(host(found), f(a, b), 1e-5, 1e-5)
