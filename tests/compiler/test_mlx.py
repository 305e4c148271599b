"""The MLX path. On a Mac this runs on Metal; elsewhere on MLX's CPU back end."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from engines import DeviceRules
from support import assert_close, host, run_python
from workloads import WORKLOADS

mx = pytest.importorskip("mlx.core")
pytestmark = [pytest.mark.parametrize("device", ["mlx"], indirect=True), pytest.mark.mlx_kernels]


def test_a_step_is_compiled_by_mlx_on_each_side_of_a_callback(device, monkeypatch):
    compile_, traces = mx.compile, []
    monkeypatch.setattr(mx, "compile", lambda f: traces.append(f) or compile_(f))

    def f(x):
        order = dr.host_callback(np.argsort, -x, like=np.zeros(3, np.int32))
        return x[order] * 2

    compiled = dr.compile(f)
    assert [compiled(mx.array(x)).tolist() for x in ([1.0, 3, 2], [6.0, 5, 4])] == [[6, 4, 2], [12, 10, 8]]
    assert len(traces) == 2
    assert "callback, unfused" in dr.explain(f, mx.ones(3)).steps


def long_loop(x):
    for _ in range(10_000):
        x = xp.sin(x) + 0.001
    return xp.sum(x)


def test_a_long_loop_is_evaluated_in_stages_and_kept_in_few_buffers(device, mode, monkeypatch):
    evaluate, stages = mx.eval, []

    def watched(arrays):
        evaluate(arrays)
        addresses = np.unique([np.asarray(x).ctypes.data for x in arrays if x.shape == (2,)])
        stages.append((len(addresses), 1 + np.count_nonzero(np.diff(addresses) != 8)))

    monkeypatch.setattr(mx, "eval", watched)
    found = mode(dr.grad(long_loop))(mx.array([0.1, 2.0]))
    arrays, buffers = np.sum(stages, axis=0)
    assert len(stages) >= 2 and arrays > 2000 and buffers < arrays / 40
    assert_close(found, dr.grad(long_loop)(np.array([0.1, 2.0], np.float32)), rtol=1e-2, atol=1e-30)


def test_a_deep_graph_does_not_overflow_the_stack_of_mlx(device):
    code = """
        import mlx.core as mx, devicerules as dr
        def diagonal(x):
            for _ in range(125**2):
                x = dr.numpy.hypot(x, 1.0)
            return x
        print(dr.compile(diagonal)(mx.array(0.0)).item())
    """
    assert float(run_python(code)) == pytest.approx(125, rel=1e-3)


@pytest.mark.parametrize("engine", ["dr.mlx", "dr.mlx.compile"])
def test_the_row_loop_holds_few_copies_of_its_matrix(device, engine, request):
    code = f"""
        import numpy as np, mlx.core as mx
        from engines import ENGINES
        from workloads import WORKLOADS
        kind, compiled = ENGINES["{engine}"]
        loss, params, data = WORKLOADS["row_loop"](np.random.default_rng(0), 1)
        mx.eval(kind(compiled, False).step(loss)(list(map(mx.array, params)), *map(mx.array, data)))
        print(mx.get_peak_memory() // data[0].nbytes)
    """
    assert int(run_python(code, cwd=request.config.rootpath / "benchmarks")) < 60  # MLX's own gradient: 900


@pytest.mark.parametrize("workload", ["trace_small", "chain", "contrastive", "matcher", "mlp"])
def test_the_workloads_agree_with_the_cpu(device, workload):
    loss, params, data = WORKLOADS[workload](np.random.default_rng(0), 1)
    step = DeviceRules(False, False).step(loss)
    _, found = host(dr.compile(step)(*dr.to_device([params, *data], device)))
    for ours, expected in zip(found, step(params, *data)[1]):
        assert np.linalg.norm(ours - expected) < 1e-3 * np.linalg.norm(expected)
