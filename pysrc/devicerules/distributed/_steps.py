"""The client's side of a step: it submits the tasks, and submits them again when a worker is lost."""

import contextlib
import itertools
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
from distributed import Client, Future

from devicerules.core import scope, trees
from devicerules.core.context import context
from devicerules.core.tracer import like_of
from devicerules.distributed import ClusterError, _cluster, _shards, _tasks
from devicerules.distributed._cluster import SECONDS_BETWEEN_CHECKS
from devicerules.distributed._pickling import pickled
from devicerules_gpu.devices import CPU
from devicerules_gpu.errors import TracerError, users_line

_ATTEMPTS = 4
_FAN_IN = 4
_SECONDS_TO_FETCH = 5.0


class _WorkerLost(Exception):
    """This attempt cannot finish, but another may."""


class Steps:
    """Every task that touches a shard is pinned to its worker, or Dask would move shards to idle workers.

    A task waits for ever for the worker that it is pinned to, so this class watches for lost ones.
    """

    def __init__(self, loss: Callable[[Any, Any], Any], shards: Any, client: Any) -> None:
        # The token keeps two functions from sharing a worker's plans, and with them stale captured values.
        recipe = pickled((loss, users_line(), uuid.uuid4()), "the loss")
        self.shards = _shards.listed(shards)
        self.client = _cluster.chosen(client, self.shards)
        _cluster.workers(self.client)
        self.recipe, self._placing = _sent(self.client, recipe), threading.Lock()
        _shards.start(self.client, self.shards)
        self._despite_lost_workers(self._homes)

    def __call__(self, params: Any) -> tuple[Any, Any]:
        if context.device is not None:
            raise TracerError(
                "distributed.value_and_grad: its function cannot run inside compile or another transform.",
                "Call it outside, and compile the update of the parameters by itself.",
            )
        leaves, structure = trees.flatten(params)
        packed = _tasks.packed(params, "the parameters")
        terms = self._despite_lost_workers(lambda: self._step(packed))
        device = scope.device_of(leaves)
        value = np.asarray(terms.value, device.nearest(terms.dtype))
        gradient = structure.unflatten(map(_like, terms.gradients, leaves))
        return value[()] if device is CPU else device.upload(value), gradient

    def _despite_lost_workers(self, attempt: Callable[[], Any]) -> Any:
        for _ in range(_ATTEMPTS):
            before = _cluster.workers(self.client)
            try:
                return attempt()
            except Exception as error:
                lost = isinstance(error, (_WorkerLost, CancelledError))
                if not lost and before <= _cluster.workers(self.client):
                    raise
            time.sleep(SECONDS_BETWEEN_CHECKS)  # for the client to hear what was lost
        raise ClusterError(
            f"distributed.value_and_grad: a worker died in each of {_ATTEMPTS} attempts at one step.",
            "See the workers' logs. If they run out of memory, use smaller shards or more workers.",
        )

    def _step(self, packed: bytes) -> _tasks.Terms:
        homes, params = self._homes(), _sent(self.client, packed)
        level = [
            self.client.submit(_tasks.gradient, self.recipe, params, shard.future, workers=[home], pure=False)
            for shard, home in zip(self.shards, homes)
        ]
        # The tree depends on the number of shards alone, so the sum has the same bits on any workers.
        while len(level) > 1:
            groups = [level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN)]
            level = [self.client.submit(_tasks.add, *group, pure=False) for group in groups]
        self._wait(level, homes)
        for doublings in itertools.count():  # a large sum is slow to fetch, and its worker may yet die
            with contextlib.suppress(TimeoutError):
                terms = level[0].result(_SECONDS_TO_FETCH * 2**doublings)
                break
            self._require(homes)
        return terms

    def _homes(self) -> list[str]:
        """The worker that holds each shard. A shard that none holds is placed first."""
        with self._placing:
            homes = self._holders([shard.future for shard in self.shards])
            if all(homes):
                return homes
            load, workers = Counter(homes), sorted(_cluster.workers(self.client))
            for k, shard in enumerate(self.shards):
                if not homes[k]:
                    self._wait(shard.sources, [])
                    beside = next(filter(None, self._holders(shard.sources)), "")
                    homes[k] = beside or min(workers, key=load.__getitem__)
                    load[homes[k]] += 1
                    try:
                        shard.place(self.client, homes[k])
                    except OSError as error:  # a broken connection, which the scheduler may yet notice
                        raise _WorkerLost from error
            futures = [shard.future for shard in self.shards]
            self._wait(futures, homes)
            if not all(homes := self._holders(futures)):
                raise _WorkerLost
            return homes

    def _holders(self, futures: list[Future]) -> list[str]:
        """For each future a worker that has its value, or "" if none has."""
        known = [future for future in futures if future is not None and not future.cancelled()]
        held = self.client.who_has(known) if known else {}
        return ["" if future is None else min(held.get(future.key) or [""]) for future in futures]

    def _wait(self, futures: list[Future], pinned: list[str]) -> None:
        """For as long as the workers compute, but not for a worker that is gone."""
        for future in futures:
            while not future.done():
                try:
                    future.exception(SECONDS_BETWEEN_CHECKS)
                except TimeoutError:
                    self._require(pinned)
            if future.cancelled():
                raise ClusterError(
                    "distributed.value_and_grad: a shard's future was cancelled, or lost with its worker.",
                    "Dask cannot recompute what was scattered: pass the arrays themselves, or load them "
                    "with client.submit. After client.restart(), call value_and_grad again.",
                )
            if future.status == "error":
                future.result(_SECONDS_TO_FETCH)

    def _require(self, pinned: list[str]) -> None:
        if not _cluster.workers(self.client).issuperset(pinned):
            raise _WorkerLost


def _sent(client: Client, content: bytes) -> Future:
    """As a task and not scattered, so that Dask makes it again if its worker is lost."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(bytes, content, pure=False)


def _like(gradient: np.ndarray | None, leaf: Any) -> Any:
    """A sum as the gradient of `leaf`: with its type, device and dtype."""
    if gradient is None:
        return None
    if scope.is_scalar(leaf):
        return type(leaf)(gradient)
    return like_of(leaf).device.upload(np.array(gradient, like_of(leaf).dtype))
