"""Trees of arguments: tuples, lists, dicts, named tuples and dataclasses."""

import dataclasses
import operator
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import optree

from devicerules_gpu.errors import ArgumentError

Structure = optree.PyTreeSpec

_NAMESPACE = "devicerules"
# A function may depend on a dict's order, so the order is part of a tree's structure, for good.
_ordered = optree.dict_insertion_ordered(True, namespace=_NAMESPACE)
_ordered.__enter__()
_leaf_types: set[type] = set()
_registering = threading.Lock()


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    try:
        leaves, structure = optree.tree_flatten(tree, namespace=_NAMESPACE)
    except RecursionError:
        raise ArgumentError(
            "A tree of arrays contains itself, or is nested too deeply.",
            "Break the cycle: leave out references back to a parent.",
        ) from None
    if _leaf_types.issuperset(map(type, leaves)):
        return leaves, structure
    with _registering:
        for kind in set(map(type, leaves)) - _leaf_types:
            if not dataclasses.is_dataclass(kind):
                _leaf_types.add(kind)
            elif optree.register_pytree_node.get(kind, namespace=_NAMESPACE) is None:
                _register(kind)
    return flatten(tree)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.unflatten(map(function, leaves))


def _register(kind: Any) -> None:
    def take_apart(instance: Any) -> tuple[list[Any], tuple[str, ...], tuple[str, ...]]:
        names = dict.fromkeys(
            [*(field.name for field in dataclasses.fields(kind)), *getattr(instance, "__dict__", ())]
        )
        present = tuple(name for name in names if hasattr(instance, name))
        return [getattr(instance, name) for name in present], present, present

    def put_together(names: Any, children: Any) -> Any:
        # Not through __init__: its checks and derived fields are for real data, not tracers and gradients.
        instance = object.__new__(kind)
        for name, child in zip(names, children):
            object.__setattr__(instance, name, child)
        return instance

    optree.register_pytree_node(kind, take_apart, put_together, namespace=_NAMESPACE)


Path = tuple[int, ...]


def children(node: Any) -> dict[Any, Any]:
    """A container's items by key, index or attribute; none for a leaf."""
    if node is None or optree.tree_is_leaf(node, namespace=_NAMESPACE):
        return {}
    values, _, keys, _ = optree.tree_flatten_one_level(node, namespace=_NAMESPACE)
    return dict(zip(keys, values))


def containers(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any, dict[Any, Any]]]:
    """Each container in a flattened tree, the way to it, and its present items."""
    items = children(tree)
    if items or isinstance(tree, (list, dict)):
        yield path, tree, items
    for k, child in enumerate(items.values()):
        yield from containers(child, (*path, k))


def setter(tree: Any, path: Path, key: Any) -> Callable[[Any], None]:
    """A function that assigns to one item of the container at `path`."""
    for k in path:
        tree = list(children(tree).values())[k]
    return partial(object.__setattr__ if dataclasses.is_dataclass(tree) else operator.setitem, tree, key)
