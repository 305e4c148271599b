"""Threads, forks and the cache on disk."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.targets.cpu import jit, threads
from support import assert_close, normal, run_python

STEP = """
import os, numpy as np, devicerules as dr, devicerules.numpy as xp
from devicerules_gpu.targets.cpu import jit
rng = np.random.default_rng(0)
x, index = rng.standard_normal((20_000, 24), np.float32), rng.integers(50, size=20_000)
@dr.compile
def step(x, i):
    return dr.scatter(xp.exp(x), i, size=50), xp.sum(x * x), x.sum(0), x.T @ x, xp.tanh(x)
def check():
    totals = np.zeros((50, 24)); np.add.at(totals, index, np.exp(x))
    wide = x.astype(float)
    derived = totals, np.sum(wide**2), wide.sum(0), wide.T @ wide, np.tanh(x)
    for found, expected in zip(step(x, index), derived):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-2)
"""


def run_step(code, **variables):
    return run_python(STEP + textwrap.dedent(code), env=os.environ | variables)


def test_results_are_the_same_bits_on_any_number_of_threads_whatever_the_pool_is_doing():
    code = """
        import hashlib
        from concurrent.futures import ThreadPoolExecutor
        check()
        from devicerules_gpu.targets.cpu import tiles
        tiles.beats_blas = lambda *_: False
        @dr.compile
        def others(x):
            w, wide = x[:600].reshape(24, 600), x.reshape(600, 800)
            turn = lambda _, u: dr.special.logsumexp(xp.tanh(u @ wide.T), axis=0) @ wide + u / 2
            return x[:900] @ w, dr.grad(lambda u: dr.fori_loop(0, 3, turn, u).sum())(wide[:40])
        eager = dr.grad(lambda x: xp.sum(x[index] ** 2))
        results = lambda: (*step(x, index), *others(x), eager(x.copy()))
        digest = lambda _: hashlib.sha256(b"".join(r.tobytes() for r in results())).hexdigest()
        print(*set(ThreadPoolExecutor(4).map(digest, range(24))))
    """
    (digests,) = {run_step(code, DEVICERULES_NUM_THREADS=str(count)) for count in (1, 2, 7)}
    assert len(digests.split()) == 1


def test_threads_may_compile_at_once():
    f = dr.compile(lambda x, k: xp.sum(xp.sin(x) ** k, axis=1))
    x = normal(300, 301)
    with ThreadPoolExecutor(4) as pool:
        for k, found in enumerate(pool.map(lambda k: f(x, k % 4), range(16))):
            assert_close(found, np.sum(np.sin(x) ** (k % 4), axis=1))


def test_a_forked_child_starts_its_own_pool():
    code = """
        check()
        if not (child := os.fork()):
            check()
            assert dr.compile(xp.log1p)(np.zeros(10**6)).max() == 0
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        check()
    """
    assert run_step(code, DEVICERULES_NUM_THREADS="3") == "7"


def test_blas_gets_its_threads_back():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    product = dr.compile(lambda x: x @ x)
    product(normal(200, 200))
    before = threadpoolctl.threadpool_info()
    product(normal(200, 200))
    assert threadpoolctl.threadpool_info() == before


def test_the_thread_count_follows_the_variables_and_the_affinity(monkeypatch):
    for name in threads._VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    for name, value, expected in [
        ("MKL_NUM_THREADS", "nonsense", 6),
        ("OPENBLAS_NUM_THREADS", "64", 6),
        ("OMP_NUM_THREADS", "4,2", 4),
        ("DEVICERULES_NUM_THREADS", "8", 8),
    ]:
        monkeypatch.setenv(name, value)
        assert threads.count() == expected


def test_every_kernel_compiles_for_arm():
    import llvmlite.binding as llvm

    from devicerules_gpu.targets.cpu.builder import Vectors

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(features="+neon")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit.host(), "vectors", Vectors(4, masked=False))
        plan = dr.explain(
            dr.grad(lambda x, i: xp.sum(xp.tanh(x[i] / x.T.sum(0)[0]))), normal(40, 40), np.arange(9)
        )
    assembly = [machine.emit_assembly(llvm.parse_assembly(kernel.source)) for kernel in plan.kernels]
    assert any("fmla\tv" in text for text in assembly)
    for entry in ("run", "work"):
        assert "isb" in machine.emit_assembly(llvm.parse_assembly(threads.source(entry, "aarch64")))


COUNT = "check(); print(jit.host().compilations)"


def test_the_cache_is_used_and_a_damaged_one_is_rebuilt(tmp_path):
    def compilations():
        return int(run_step(COUNT, DEVICERULES_CACHE_DIR=str(tmp_path)))

    assert compilations() > 3
    assert compilations() == 0
    empty, cut, flipped, swapped, *others = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    swapped.write_bytes(cut.read_bytes())
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-9])
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\xff")
    assert compilations() == 4
    assert compilations() == 0


def test_a_cache_that_cannot_be_written_is_harmless(tmp_path):
    (tmp_path / "file").touch()
    assert int(run_step(COUNT, DEVICERULES_CACHE_DIR=str(tmp_path / "file" / "cache"))) > 3


def test_processes_may_fill_the_cache_at_once(tmp_path):
    variables = os.environ | {"DEVICERULES_CACHE_DIR": str(tmp_path)}
    processes = [subprocess.Popen([sys.executable, "-c", STEP + "check()"], env=variables) for _ in range(3)]
    assert [process.wait(300) for process in processes] == [0, 0, 0]
    assert run_step(COUNT, DEVICERULES_CACHE_DIR=str(tmp_path)) == "0"


@pytest.mark.parametrize("bad", [100_000, -100_001, 2**62, -(2**63)])
def test_a_bad_index_among_many_raises_and_the_next_call_works(bad):
    x, index = np.ones((100_000, 2)), np.arange(100_000)
    for f in (lambda x, i: x[i], lambda x, i: x[i, 0], lambda x, i: dr.scatter(x, i, size=100_000)):
        compiled, spoilt = dr.compile(f), index.copy()
        spoilt[77_777] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            compiled(x, spoilt)
        assert (compiled(x, index) == 1).all()


def test_a_product_loads_only_the_blas_of_scipy_and_leaves_the_rest_importable():
    code = """
        import sys, numpy as np, devicerules as dr
        square = dr.compile(lambda x: x @ x)
        print(square(np.ones((20, 20)))[0, 0], "scipy.linalg" in sys.modules)
        import scipy.linalg
        print("dgemm" in scipy.linalg.cython_blas.__pyx_capi__, scipy.linalg.expm(np.zeros((2, 2)))[0, 0])
        print(square(np.ones((30, 30)))[0, 0])
    """
    assert run_python(code).split() == ["20.0", "False", "True", "1.0", "30.0"]
