"""What a compiled function does besides returning: it happens at each call, and no tracer is left behind."""

import gc
import itertools
import random
import statistics
import threading
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, moved

X = np.array([0.5, -1.0, 2.0])

pytestmark = pytest.mark.filterwarnings("error")


def generator():
    rng = np.random.default_rng(0)
    return lambda x: x + rng.normal(size=3)


def numpys_own_generator():
    np.random.seed(0)
    return dr.grad(lambda x: xp.sum(x * np.random.rand(3)))


def pythons_own_generator():
    random.seed(0)
    return lambda x: x * random.random()


def pythons_generator_in_a_library():
    random.seed(0)
    normal = statistics.NormalDist()
    return lambda x: x * normal.samples(1)[0]


def pythons_generator_in_an_iterator():
    random.seed(0)
    return lambda x: x * next(iter(random.random, None))


def counter():
    calls = 0

    def f(x):
        nonlocal calls
        calls += 1
        return x / calls

    return f


def counter_in_an_array():
    calls = np.zeros(())

    def f(x):
        calls[...] += 1
        return x * calls

    return f


def iterator():
    batches = itertools.count(1)
    return lambda x: x * next(batches)


def queue():
    pending = [4.0, 3.0, 2.0, 1.0]
    return lambda x: x * pending.pop()


@pytest.mark.parametrize(
    "program, cause",
    [
        (generator, "draws from `rng`"),
        (numpys_own_generator, "draws from np.random"),
        (pythons_own_generator, "draws from the module random"),
        (pythons_generator_in_a_library, "draws from the module random"),
        (pythons_generator_in_an_iterator, "draws from the module random"),
        (counter, "changes `calls`"),
        (counter_in_an_array, "writes to `calls`"),
        (iterator, "takes items from `batches`"),
        (queue, "changes `pending`"),
    ],
)
def test_what_cannot_be_replayed_is_traced_again_with_one_warning(program, cause):
    alone = program()
    expected = [alone(X) for _ in range(4)]
    compiled = dr.compile(program())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close(np.stack([compiled(X) for _ in range(4)]), expected)
    assert len(caught) == 1 and cause in str(caught[0].message) and caught[0].filename == __file__


def test_another_threads_draws_are_not_the_functions():
    stop, traces = threading.Event(), []

    def draw():
        while not stop.wait(0.001):
            random.random()

    def f(x):
        traces.append(time.sleep(0.05))
        return 2 * x

    compiled, thread = dr.compile(f), threading.Thread(target=draw)
    thread.start()
    try:
        assert compiled(X).tolist() == compiled(X).tolist() == (2 * X).tolist()
    finally:
        stop.set()
        thread.join()
    assert len(traces) == 1


def test_noise_from_mlx():
    mx = pytest.importorskip("mlx.core")

    def draws(f):
        mx.random.seed(0)
        return [f(mx.zeros(3)).tolist() for _ in range(3)]

    def f(x):
        return x + mx.random.normal((3,))

    with pytest.warns(UserWarning, match="mx.random"):
        assert draws(dr.compile(f)) == draws(f)


def test_what_pytorch_holds():
    torch = pytest.importorskip("torch")
    rates, graph = torch.ones(3), torch.Graph()
    f = dr.compile(lambda x: x * float(rates.sum()) + len(list(graph.inputs())))
    with pytest.warns(UserWarning, match="`graph`, whose state lies in compiled code"):
        for k in range(2):
            assert_close(f(X), 3 * X + k)
            graph.addInput()
    f = dr.compile(lambda x: x * float(rates.sum()))
    for k in range(1, 3):
        rates.numpy().fill(k)
        assert_close(f(X), 3 * k * X)


def test_a_file_is_read_at_each_call(tmp_path):
    path = tmp_path / "rate"
    f = dr.compile(lambda x: x * float(path.read_text()))
    with pytest.warns(UserWarning, match="file system"):
        for rate in (1, 2):
            path.write_text(str(rate))
            assert_close(f(X), rate * X)


def test_a_file_that_is_only_written_to_is_a_log(tmp_path):
    @dr.compile
    def f(x):
        with open(tmp_path / "log", "a", encoding="utf-8") as log:
            print("traced", file=log)
        (tmp_path / "shape").write_text(str(x.shape))
        return 2 * x

    f(X), f(X)
    assert (tmp_path / "log").read_text() == "traced\n"


def test_the_clock_is_read_at_each_call():
    f = dr.compile(lambda x: x * 0 + time.perf_counter_ns())
    with pytest.warns(UserWarning, match="clock"):
        assert f(X)[0] < f(X)[0]


def test_another_threads_work_is_done_at_each_call():
    state = types.SimpleNamespace(rate=1.0)
    with ThreadPoolExecutor(1) as pool, pytest.warns(UserWarning, match="thread"):
        f = dr.compile(lambda x: x * pool.submit(lambda: state.rate).result())
        for state.rate in (1.0, 2.0):  # noqa: B020
            assert_close(f(X), state.rate * X)


def test_a_collection_of_garbage_is_no_work_of_the_function():
    def timer(phase, info):
        time.perf_counter()

    gc.callbacks.append(timer)
    try:
        assert_close(dr.compile(lambda x: x * len([[] for _ in range(5000)]))(X), 5000 * X)
    finally:
        gc.callbacks.remove(timer)
    assert gc.isenabled()


def test_a_cache_that_is_filled_once_costs_one_more_trace():
    cache, traces = {}, []

    @dr.compile
    def f(x):
        traces.append(None)
        if "table" not in cache:
            cache["table"] = np.arange(3.0)
        return x * cache["table"]

    for _ in range(5):
        assert_close(f(X), X * [0, 1, 2])
    assert len(traces) == 2


def test_state_is_assigned_at_each_call_by_one_plan(device):
    class Average:
        def add(self, x):
            traces.append(None)
            self.mean = 0.5 * (self.mean + x)

    average, traces = Average(), []
    average.mean, x = moved([np.zeros(3), X], device)
    add = dr.compile(average.add)
    for _ in range(4):
        add(x)
        assert type(average.mean) is type(x)
    assert_close(average.mean, X * 15 / 16)
    assert len(traces) == 1


def test_a_log_gets_each_calls_arrays():
    losses, state = [], types.SimpleNamespace()

    def loss(x):
        losses.append(xp.sum(x * x))
        state.head = (2 * x)[:2]
        return xp.sum(x * x)

    f = dr.compile(dr.grad(loss))
    for k in (1, 2, 3):
        assert_close(f(k * X), 2 * k * X)
        assert type(state.head) is np.ndarray and state.head.tolist() == [k, -2 * k]
    assert losses == [5.25, 21, 47.25]


def test_a_trace_that_fails_leaves_no_tracer():
    state = types.SimpleNamespace(w=X)

    def f(x):
        state.w = state.w + x
        raise KeyError

    with pytest.raises(KeyError):
        dr.compile(f)(X)
    assert state.w is X


def test_results_are_the_callers_own():
    @dr.compile
    def f(x):
        return types.SimpleNamespace(doubled=2 * x, notes={"traced"}), bytearray(1)

    for _ in range(2):
        result, flags = f(X)
        assert type(result.doubled) is np.ndarray and result.notes == {"traced"} and flags == b"\0"
        result.notes.add("changed")
        flags[0] = 1


def test_a_container_with_two_names_is_not_assigned_to():
    def f(target, source):
        target["w"] = target["w"] + 1
        return source["w"] * 1

    state = {"w": X}
    with pytest.raises(dr.Error, match="another name"):
        dr.compile(f)(state, state)
    with pytest.raises(dr.Error, match="another name"):
        dr.compile(lambda target: f(target, state))(state)
    assert state["w"] is X


def test_an_argument_is_not_changed_through_another_name():
    x, state = X.copy(), {"w": 1}
    for f, argument in [
        (lambda a: (xp.sum(a), x.fill(10))[0], x),
        (lambda a: (a.fill(10), x.sum())[1], x),
        (lambda given: (state.update(w=2), given["w"])[1], state),
    ]:
        with pytest.raises(dr.Error, match=r"another name|shares memory"):
            dr.compile(f)(argument)


def test_a_generator_that_is_seeded_inside_needs_no_new_trace():
    f = dr.compile(lambda x: x + np.random.default_rng(0).random(3))
    assert f(X).tolist() == f(X).tolist() == (X + np.random.default_rng(0).random(3)).tolist()


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_callback_cannot_change_what_the_plan_has_begun_to_use(size):
    w = np.ones(size)

    def f(x):
        first = x * w
        dr.host_callback(lambda: w.fill(2))
        return first + x * w

    with pytest.raises(dr.Error, match="host_callback"):
        dr.compile(f)(np.ones(size))
    assert w.flags.writeable


@pytest.mark.parametrize("size", [3, 5000])
def test_a_change_that_the_trace_takes_back_is_noticed(size):
    w = np.ones(size)

    def f(x):
        first = x * w
        w[-1] = 2
        second = x * w
        w[-1] = 1
        return first + second

    with pytest.raises(dr.Error, match="overwritten"):
        dr.compile(f)(np.ones(size))
