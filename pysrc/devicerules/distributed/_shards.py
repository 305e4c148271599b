"""From what a caller gives as shards to one future for each."""

from collections.abc import Iterable, Mapping
from typing import Any

import dask
import numpy as np
from dask.array import Array
from dask.array.core import BlockView
from dask.core import flatten
from distributed import Client, Future, futures_of

from devicerules.core import trees
from devicerules.core.tracer import is_array
from devicerules.distributed import _tasks
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError

_AS_A_LIST = "Pass a list, such as np.array_split(x, 4) or list(zip(x.blocks, y.blocks)), or a Dask array."


class Shard:
    """A tree of local leaves, which are kept to be sent again, and of sources, which Dask supplies."""

    def __init__(self, tree: Any) -> None:
        leaves, structure = trees.flatten(tree)
        self.places = [k for k, leaf in enumerate(leaves) if _is_remote(leaf)]
        self.sources = [leaves[k] for k in self.places]
        self.is_source = structure.is_leaf() and bool(self.sources)
        self.local = _tasks.packed(
            structure.unflatten([0 if _is_remote(x) else x for x in leaves]), "a shard"
        )
        self.future: Future | None = None

    def place(self, client: Client, home: str) -> None:
        if self.is_source:
            (self.future,) = self.sources
            return
        local = client.scatter(self.local, workers=[home], hash=False)
        self.future = client.submit(
            _tasks.assemble, local, self.places, *self.sources, workers=[home], pure=False
        )


def listed(shards: Any) -> list[Shard]:
    if isinstance(shards, Array):
        shards = shards.blocks
    if isinstance(shards, BlockView):
        shards = shards.ravel()
    elif isinstance(shards, np.ndarray) and shards.dtype == object:  # from Array.to_delayed
        shards = list(shards.flat)
    # Iterating over these would give rows or keys, each of which the loss might accept.
    if (
        is_array(shards)
        or _is_remote(shards)
        or isinstance(shards, (Mapping, str, bytes))
        or not isinstance(shards, Iterable)
    ):
        raise ArgumentTypeError(
            f"distributed.value_and_grad: the shards are one {type(shards).__name__}.", _AS_A_LIST
        )
    if not (found := [Shard(tree) for tree in shards]):
        raise ArgumentError("distributed.value_and_grad: there are no shards.", _AS_A_LIST)
    for k, shard in enumerate(found):
        for source in shard.sources:
            if not isinstance(source, Future) and (blocks := len(list(flatten(source.__dask_keys__())))) != 1:
                raise ArgumentError(
                    f"distributed.value_and_grad: shard {k} holds a Dask collection of {blocks} blocks.",
                    "Give each shard one block of each array: list(zip(x.blocks, y.blocks)).",
                )
    return found


def start(client: Client, shards: list[Shard]) -> None:
    """Turn the lazy sources into futures; all at once, so that they share what they have in common."""
    lazy = [source for shard in shards for source in shard.sources if not isinstance(source, Future)]
    started = iter(client.persist(lazy) if lazy else ())
    for shard in shards:
        shard.sources = [x if isinstance(x, Future) else futures_of(next(started))[0] for x in shard.sources]


def _is_remote(leaf: Any) -> bool:
    return isinstance(leaf, Future) or dask.is_dask_collection(leaf)
