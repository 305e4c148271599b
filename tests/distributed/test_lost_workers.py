"""Workers that die. Each is a process of this module's own cluster, whose nanny starts another."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.distributed import ClusterError, value_and_grad
from support import assert_close, normal

da = pytest.importorskip("dask.array", reason="Dask is not installed")
_cluster = pytest.importorskip("devicerules.distributed._cluster", reason="Dask is not installed")
_steps = pytest.importorskip("devicerules.distributed._steps", reason="Dask is not installed")

X, W = normal(24, 3), normal(3, seed=2)


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def kill(client, pid):
    assert pid in [nanny.pid for nanny in client.cluster.workers.values()]
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("kind", ["arrays", "blocks"])
def test_a_worker_killed_in_mid_step_changes_no_bit(client, kind, tmp_path):
    def pause_while_asked():
        for _ in range(3000):
            if not (tmp_path / "pause").exists():
                return
            (tmp_path / f"{os.getpid()}.paused").touch()
            time.sleep(0.02)

    def loss(w, x):
        dr.host_callback(pause_while_asked)
        return xp.sum(xp.sin(x @ w))

    client.wait_for_workers(2, timeout=60)
    step = value_and_grad(loss, np.split(X, 6) if kind == "arrays" else da.from_array(X, (4, 3)), client)
    before = step(W)
    assert_close(before[1], X.T @ np.cos(X @ W))
    (tmp_path / "pause").touch()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(step, W)
        kill(client, int(until(lambda: next(tmp_path.glob("*.paused"), None)).stem))
        (tmp_path / "pause").unlink()
        during = running.result(timeout=90)
    for value, gradient in (during, step(W)):
        assert value == before[0] and np.array_equal(gradient, before[1])


def test_scattered_data_that_is_lost_raises(client):
    client.wait_for_workers(2, timeout=60)
    address, pid = min(client.run(os.getpid).items())
    shards = [X, client.scatter(X, workers=[address], hash=False)]
    step = value_and_grad(lambda w, x: xp.sum(x @ w), shards, client)
    kill(client, pid)
    with pytest.raises(ClusterError, match="lost with its worker"):
        step(W)


def test_a_loss_that_always_ends_its_worker_raises(client, monkeypatch):
    monkeypatch.setattr(_steps, "_ATTEMPTS", 2)
    step = value_and_grad(lambda w, x: os._exit(1), [X], client)
    with pytest.raises(ClusterError, match="died in each of 2 attempts"):
        step(W)


def test_a_cluster_without_workers_and_a_closed_client_raise(monkeypatch):
    monkeypatch.setattr(_cluster, "_SECONDS_FOR_A_WORKER", 0.1)
    empty = _cluster.local_client(n_workers=0, set_as_default=False)
    with empty, pytest.raises(ClusterError, match="no worker has joined"):
        value_and_grad(lambda w, x: xp.sum(x @ w), [X], empty)
    with pytest.raises(ClusterError, match="closed"):
        value_and_grad(lambda w, x: xp.sum(x @ w), [X], empty)
