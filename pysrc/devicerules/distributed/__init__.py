"""Data-parallel gradients on Dask, which is imported at the first call."""

from collections.abc import Callable
from typing import Any

from devicerules_gpu.errors import Error, MissingPackageError
from devicerules_gpu.extras import install_command

__all__ = ["ClusterError", "value_and_grad"]


class ClusterError(Error, RuntimeError):
    """A cluster that cannot finish a step."""


def value_and_grad(loss: Callable[[Any, Any], Any], shards: Any, client: Any = None) -> Callable[[Any], Any]:
    """A function of `params` that returns the sum of `loss(params, shard)` over the shards, and its gradient.

    `shards` is a Dask array, whose blocks are the shards, or a list. An item of the list is an array, a
    future, a delayed value, a block of a Dask array, or a tree of these. Each shard stays on one worker and
    on its own device, where `loss` runs compiled. The results are on the device of `params`.

    Without `client`, this uses the current Dask client, or starts a local cluster on loopback.
    """
    try:
        from devicerules.distributed._steps import Steps
    except ImportError as error:
        raise MissingPackageError(
            f"distributed.value_and_grad needs Dask, which did not import: {error}.", install_command("dask")
        ) from error
    return Steps(loss, shards, client)
