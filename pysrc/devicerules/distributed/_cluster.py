"""Which Dask client to use, and the workers that it has."""

import atexit
import contextlib
import time
from typing import Any

from distributed import Client, Future

from devicerules.distributed import ClusterError
from devicerules.distributed._shards import Shard
from devicerules_gpu.errors import ArgumentTypeError

SECONDS_BETWEEN_CHECKS = 0.5
_SECONDS_FOR_A_WORKER = 60.0


def chosen(client: Any, shards: list[Shard]) -> Client:
    """The caller's client, or else the shards', the current one or a new one."""
    if isinstance(client, Client):
        return client
    if client is not None:
        raise ArgumentTypeError(
            f"distributed.value_and_grad: the client is a {type(client).__name__}.",
            "Pass distributed.Client(address) or distributed.Client(cluster).",
        )
    for shard in shards:
        for source in shard.sources:
            if isinstance(source, Future):
                return source.client
    with contextlib.suppress(ValueError):
        return Client.current()
    client = local_client()
    atexit.register(client.close)  # before its workers go, or Dask warns of lost shards
    return client


def local_client(**options: Any) -> Client:
    """A client with a cluster of its own, which no other machine can reach."""
    try:
        return Client(
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",  # the scheduler serves HTTP even with no dashboard
            scheduler_kwargs={"dashboard": False},
            death_timeout=_SECONDS_FOR_A_WORKER,
            **options,
        )
    except (RuntimeError, TimeoutError, AssertionError) as error:  # an older Dask raises the last two
        raise ClusterError(
            f"distributed.value_and_grad: a local cluster did not start: {error}",
            'Its workers import your script, so call this under `if __name__ == "__main__":`.',
        ) from error


def workers(client: Client) -> set[str]:
    """Their addresses, once there is at least one."""
    if client.status != "running":
        raise ClusterError(
            f"distributed.value_and_grad: its Dask client is {client.status}.",
            "Call value_and_grad again, with an open client.",
        )
    deadline = time.monotonic() + _SECONDS_FOR_A_WORKER
    while not (addresses := set(client.nthreads())):
        if time.monotonic() > deadline:
            raise ClusterError(
                f"distributed.value_and_grad: no worker has joined in {_SECONDS_FOR_A_WORKER:g} seconds.",
                "Start some, and wait for them with client.wait_for_workers(n).",
            )
        time.sleep(SECONDS_BETWEEN_CHECKS)
    return addresses
