"""The sum over worker processes is the one that a single process, and algebra, give.

The losses are local functions, which are pickled whole: the workers cannot import this file.
"""

import dataclasses
import inspect
import shutil
import threading
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from devicerules.distributed import value_and_grad
from support import assert_close, host, normal

dask = pytest.importorskip("dask", reason="Dask is not installed")
da = pytest.importorskip("dask.array", reason="Dask is not installed")

X, Y, W = normal(24, 3), normal(24, seed=1), normal(3, seed=2)


def squares():
    return lambda w, x: xp.sum((x @ w) ** 2)


def assert_squares(result, x=X, **tolerances):
    assert_close(result[0], np.sum((x @ W) ** 2), **tolerances)
    assert_close(result[1], 2 * x.T @ x @ W, **tolerances)


@settings(max_examples=5)
@given(st.lists(st.sampled_from([0, 1, 4]), min_size=1, max_size=20))
def test_any_number_of_shards_of_any_sizes(client, sizes):
    shards = [normal(size, 3, seed=k) for k, size in enumerate(sizes)]
    assert_squares(value_and_grad(squares(), shards, client)(W), np.concatenate(shards))


SHARDS = {
    "generator": lambda client: (part for part in np.split(X, 3)),
    "scattered": lambda client: client.scatter(np.split(X, 3), hash=False),
    "submitted": lambda client: client.map(np.copy, np.split(X, 3), pure=False),
    "delayed": lambda client: [dask.delayed(np.copy)(part) for part in np.split(X, 3)],
    "array": lambda client: da.from_array(X / 2, chunks=(10, 3)) * 2,
    "persisted": lambda client: client.persist(da.from_array(X, chunks=(8, 3))),
    "blocks": lambda client: da.from_array(X, chunks=(8, 3)).blocks,
    "to_delayed": lambda client: da.from_array(X, chunks=(8, 3)).to_delayed(),
    "mixed": lambda client: [X[:8], client.scatter(X[8:16], hash=False), da.from_array(X[16:])],
}


@pytest.mark.parametrize("kind", SHARDS)
def test_kinds_of_shards(client, kind):
    assert_squares(value_and_grad(squares(), SHARDS[kind](client))(W))


def test_a_shard_that_is_listed_twice_counts_twice(client):
    future = client.scatter(X, hash=False)
    assert_squares(value_and_grad(squares(), [future, future, X, X], client)(W), np.tile(X, (4, 1)))


def test_trees_equal_a_single_process(client):
    @dataclasses.dataclass
    class Model:
        w: np.ndarray
        rest: dict

    def loss(model, shard):
        x, y = shard["data"]
        error = xp.tanh(x @ model.w) + model.rest["bias"] - y
        return shard["weight"] * xp.sum(error ** model.rest["power"])

    model = Model(W, {"power": 2, "nothing": None, "bias": 0.5, "unused": np.ones(2, np.float32)})
    blocks = zip(da.from_array(X, chunks=(8, 3)).blocks, da.from_array(Y, chunks=8).blocks)
    value, gradient = value_and_grad(loss, [{"weight": 3.0, "data": pair} for pair in blocks], client)(model)
    expected_value, expected = dr.value_and_grad(loss)(model, {"weight": 3.0, "data": (X, Y)})
    assert type(gradient) is Model and type(value) is type(expected_value)
    assert_close(value, expected_value)
    assert_close(gradient.w, expected.w)
    assert gradient.w.flags.writeable
    assert gradient.rest["power"] is gradient.rest["nothing"] is None
    assert type(gradient.rest["bias"]) is float
    assert gradient.rest["bias"] == pytest.approx(expected.rest["bias"])
    assert gradient.rest["unused"].dtype == np.float32 and not gradient.rest["unused"].any()


@pytest.mark.parametrize("params_on_the_host", [False, True])
def test_the_loss_runs_on_the_shards_device(client, device, params_on_the_host):
    def loss(w, x):
        assert w.device == x.device == device
        return xp.sum((x @ w) ** 2)

    w = dr.to_device(W.astype(np.float32), "cpu" if params_on_the_host else device)
    step = value_and_grad(loss, dr.to_device(np.split(X.astype(np.float32), 6), device), client)
    for value, gradient in [step(w), step(w)]:
        assert type(gradient) is type(w) and gradient.dtype == w.dtype == value.dtype
        assert_squares((value, gradient), rtol=1e-4)


def test_half_precision_is_summed_in_single(client):
    shards = [np.float16([size]) for size in (2048, 1, 1, 1, 1)]  # in half precision, 2048 + 1 is 2048
    value, gradient = value_and_grad(lambda w, x: xp.sum(w * x), shards, client)(np.float16([1]))
    assert value.dtype == gradient.dtype == np.float16
    assert value == gradient[0] == 2052


def test_complex_parameters(client):
    z = np.array([1 + 2j, -1j])
    _, gradient = value_and_grad(lambda z, k: k * xp.sum(xp.abs(z) ** 2), [1.0, 2.0], client)(z)
    assert_close(gradient, 6 * z)


def test_a_loss_may_capture_the_librarys_functions(client):
    tanh, relu = xp.tanh, dr.nn.relu
    layer = dr.checkpoint(lambda z: tanh(z) + relu(z))
    loss = dr.compile(lambda w, x: xp.sum(layer(x @ w)))
    _, gradient = value_and_grad(loss, np.split(X, 2), client)(W)
    assert_close(gradient, X.T @ (np.cosh(X @ W) ** -2 + (X @ W > 0)))


@pytest.mark.skipif(not shutil.which("julia"), reason="there is no julia on PATH")
def test_a_loss_may_capture_included_rules(client, monkeypatch):
    monkeypatch.setenv("DEVICERULES_JULIA_TRANSPORT", "process")
    rules = dr.julia.include(Path(__file__).parents[2] / "examples" / "softplus.jl")
    _, gradient = value_and_grad(lambda w, x: xp.sum(rules.softplus(x @ w)), np.split(X, 2), client)(W)
    assert_close(gradient, X.T @ (1 / (1 + np.exp(-X @ W))))


def test_shards_are_a_snapshot(client):
    x = X.copy()
    step = value_and_grad(squares(), [x], client)
    x[:] = 0
    assert_squares(step(W))


def test_each_worker_compiles_once_and_keeps_its_shards(client, tmp_path):
    def loss(w, x):
        import os
        import time

        with open(tmp_path / "traces", "a") as traces:
            print(os.getpid(), file=traces)
        time.sleep(0.2)  # time for another thread to start tracing too
        return xp.sum((x @ w) ** 2)

    step = value_and_grad(loss, np.split(X, 8), client)
    futures = [shard.future for shard in step.shards]
    before = dict(client.who_has(futures))
    for scale in (3, 2, 1):
        result = step(W * scale)
    assert_squares(result)
    assert sorted((tmp_path / "traces").read_text().split()) == sorted(
        str(worker.pid) for worker in client.cluster.workers.values()
    )
    assert dict(client.who_has(futures)) == before
    assert list(Counter(map(tuple, before.values())).values()) == [4, 4]


def test_gradients_are_summed_in_a_tree(client):
    step = value_and_grad(squares(), np.split(X, 12), client)
    with pytest.MonkeyPatch.context() as patch:
        submit, operands = client.submit, []

        def counting(function, *args, **options):
            if function.__name__ == "add":
                operands.append(len(args))
            return submit(function, *args, **options)

        patch.setattr(client, "submit", counting)
        assert_squares(step(W))
    assert operands == [4, 4, 4, 3]


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


def test_an_error_of_ours_names_the_line_of_the_loss(client):
    line = next_line()
    step = value_and_grad(lambda w, x: xp.sum(x.T @ w), [X, X], client)
    with pytest.raises(dr.Error, match=rf"test_sums.py:{line}: step = ") as caught:
        step(W)
    assert isinstance(caught.value, ValueError)
    assert_close(host(step(Y)[1]), 2 * X.sum(axis=1))


@pytest.mark.parametrize("kind", [KeyError, TimeoutError])
def test_any_other_error_keeps_its_type_and_traceback(client, kind):
    def loss(w, x):
        raise kind("from the loss")

    with pytest.raises(kind, match="from the loss") as caught:
        value_and_grad(loss, [X, X], client)(W)
    assert traceback.extract_tb(caught.tb)[-1].line == 'raise kind("from the loss")'


def test_an_error_about_the_whole_loss_names_the_line_that_passed_it(client):
    line = next_line()
    step = value_and_grad(lambda w, x: x @ w, [X], client)
    with pytest.raises(dr.Error, match=rf"real scalar.*\n.*test_sums.py:{line}:"):
        step(W)


def test_an_error_in_loading_a_shard(client):
    with pytest.raises(ZeroDivisionError):
        value_and_grad(squares(), [dask.delayed(divmod)(1, 0)], client)


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        (X, "one ndarray"),
        ({"x": X}, "one dict"),
        (4, "one int"),
        ([], "no shards"),
        ((da.ones((4, 3), chunks=(2, 3)), da.ones(4, chunks=2)), "2 blocks"),
        ([threading.Lock()], "a shard cannot be sent"),
    ],
)
def test_shards_that_are_refused(client, shards, message):
    with pytest.raises(dr.Error, match=message):
        value_and_grad(squares(), shards, client)


def test_an_address_or_a_cluster_is_no_client(client):
    for other in (client.scheduler.address, client.cluster):
        with pytest.raises(dr.Error, match=r"Pass distributed.Client\("):
            value_and_grad(squares(), [X], other)


@pytest.mark.parametrize("transform", [dr.grad, dr.compile])
def test_no_transform_sees_a_step_as_a_constant(client, transform):
    step = value_and_grad(squares(), [X], client)
    with pytest.raises(dr.Error, match="inside compile or another transform"):
        transform(lambda w: step(w)[0])(W)
