"""What runs on a worker, and the form in which trees travel there."""

import functools
import pickle
import threading
from typing import Any, NamedTuple

import numpy as np

from devicerules.core import scope, trees
from devicerules.core.tracer import is_array, like_of
from devicerules.distributed._pickling import pickled
from devicerules.transforms import reverse
from devicerules.transforms.compiling.functions import compile
from devicerules.transforms.transfer import to_device
from devicerules_gpu.errors import Error, users_line


def packed(tree: Any, what: str) -> bytes:
    """A tree with its arrays on the host, and the names of their devices."""
    names = [like_of(x).device.name if _has_device(x) else None for x in trees.flatten(tree)[0]]
    return pickled((to_device(tree, "cpu"), names), what)


def _has_device(leaf: Any) -> bool:
    return is_array(leaf) and not scope.is_scalar(leaf)


def assemble(local: bytes, places: list[int], *sources: Any) -> Any:
    """A shard, from its packed leaves and the values of its futures."""
    tree, names = pickle.loads(local)
    leaves, structure = trees.flatten(tree)
    leaves = [to_device(leaf, name) if name else leaf for leaf, name in zip(leaves, names)]
    for k, source in zip(places, sources):
        leaves[k] = source
    return structure.unflatten(leaves)


class Terms(NamedTuple):
    """A loss and the leaves of its gradient: on the host, and in at least single precision."""

    value: np.ndarray
    gradients: list[np.ndarray | None]
    dtype: np.dtype[Any]
    """The loss's own."""


class _Objective:
    def __init__(self, recipe: bytes) -> None:
        loss, self.line, _ = pickle.loads(recipe)
        self._compiled = compile(reverse.value_and_grad(loss))
        self._traced: set[Any] = set()
        self._tracing = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        """A worker's threads run side by side, but only one compiles for each kind of shard."""
        kind = tuple([like_of(x) for x in trees.flatten(args)[0] if _has_device(x)])
        with self._tracing:
            if kind not in self._traced:
                result = self._compiled(*args)
                self._traced.add(kind)
                return result
        return self._compiled(*args)


_objective = functools.lru_cache(maxsize=16)(_Objective)
_looking_up = threading.Lock()


def gradient(recipe: bytes, params: bytes, shard: Any) -> Terms:
    with _looking_up:
        objective = _objective(recipe)
    tree, names = pickle.loads(params)
    devices = [like_of(x).device.name for x in trees.flatten(shard)[0] if _has_device(x)]
    device = next(filter(None, [*devices, *names]), "cpu")
    in_dask = users_line()
    try:
        tree = trees.map_leaves(lambda x: to_device(x, device) if _has_device(x) else x, tree)
        value, gradients = to_device(objective(tree, shard), "cpu")
    except Error as error:
        problem, fix, line = error._parts
        if line == in_dask:  # no line of the loss is at fault, so name the one that passed the loss
            fix = "Return the loss alone." if "has_aux" in fix else fix  # that option is not ours
            raise type(error)(problem, fix, objective.line) from None
        raise
    leaves = trees.flatten(tree)[1].flatten_up_to(gradients)
    return Terms(_widened(value), [x if x is None else _widened(x) for x in leaves], np.asarray(value).dtype)


def _widened(x: Any) -> np.ndarray:
    return np.asarray(x, np.promote_types(np.asarray(x).dtype, np.float32))


def add(*parts: Terms) -> Terms:
    def total(terms: Any) -> Any:
        return None if terms[0] is None else functools.reduce(np.add, terms)

    values, gradients, dtypes = zip(*parts)
    return Terms(total(values), list(map(total, zip(*gradients))), np.result_type(*dtypes))
