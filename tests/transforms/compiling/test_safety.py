"""Nothing reaches a kernel unchecked, and Ctrl-C stops one. What could crash runs in a process of its own."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.compiler.targets import runnable
from devicerules.transforms.compiling.tracing import Trace
from devicerules_gpu.targets.cpu.workspace import Workspaces
from support import assert_close, normal, run_python

IMPORTS = """
        import numpy as np, devicerules as dr, devicerules.numpy as xp
"""


def test_numpy_scalars_as_constants():
    code = """
        scaled = dr.custom_rule(lambda x, by: x * by, lambda g, result, x, by: (g * by, None))
        for by in (np.float64(2), np.float32(2), np.int8(2), np.uint64(2)):
            print(*dr.compile(dr.grad(lambda x: xp.sum(scaled(x, by))))(np.ones(1)))
        print(*dr.compile(lambda x: xp.round(x, np.int16(1)))(np.array([0.26])))
    """
    assert run_python(IMPORTS + code).split() == ["2.0"] * 4 + ["0.3"]


@pytest.mark.parametrize("used", ["w", "w[1:]", "w.T"])
def test_a_captured_array_that_is_resized(used):
    code = f"""
        w = np.ones(3_000_000)
        f = dr.compile(lambda x: xp.sum(x * {used}))
        f(2.0)
        w.resize(3, refcheck=False)
        assert f(2.0) == np.sum(2 * {used})
        print("same")
    """
    assert run_python(IMPORTS + code).split() == ["same"]


@pytest.fixture
def doubling():
    """A plan for eight float64, without the checks of a compiled function around it."""
    return runnable(Trace(lambda x: 2 * x, (np.ones(8),), {}).computation, Workspaces())


@pytest.mark.parametrize(
    "x", [np.ones(7), np.ones(9), np.ones(8, np.float32), np.ones(8, int), np.float64(1)]
)
def test_a_plan_refuses_another_size_or_dtype(doubling, x):
    with pytest.raises(dr.Error, match="8 float64"):
        doubling([x])


def test_a_plan_takes_any_layout(doubling):
    x = normal(8)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1)
    for each in (np.repeat(x, 2)[::2], x[::-1].copy()[::-1], x.astype(">f8"), unaligned):
        assert_close(doubling([each])[0], 2 * x)


@pytest.mark.parametrize(
    "work",
    [
        "xp.sum(xp.cos(x[:, None] * x))",
        "functools.reduce(lambda y, _: xp.sin(y[:, None] - y).mean(1), range(2000), x[:5000])",
    ],
    ids=["one kernel", "many kernels"],
)
def test_ctrl_c_stops_a_plan_that_would_run_for_minutes(work):
    code = f"""
        import functools, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        press = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
        f = dr.compile(lambda x: (dr.host_callback(press.start), {work})[1])
        try:
            f(np.linspace(0, 1, 1_000_000))
        except KeyboardInterrupt:
            print(*dr.compile(lambda x: x + 1)(np.ones(1)))
    """
    assert run_python(IMPORTS + code).split() == ["2.0"]


def test_an_error_of_a_running_plan_names_its_line():
    def f(a):
        return 2 * xp.linalg.cholesky(a)

    with pytest.raises(dr.Error, match=r"2 \* xp.linalg.cholesky\(a\)"):
        dr.compile(f)(-np.eye(5))


def test_a_long_chain_of_views_does_not_recurse():
    def f(x):
        for _ in range(1301):
            x = (x + 1)[::-1]
        return x

    assert_close(dr.compile(f)(np.arange(3.0)), [1303, 1302, 1301])
