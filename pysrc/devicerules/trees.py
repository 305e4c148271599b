"""Trees of arguments: tuples, lists, dicts, named tuples and dataclasses."""

import dataclasses
import threading
from collections.abc import Callable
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
    def take_apart(instance: Any) -> tuple[list[Any], tuple[str, ...]]:
        names = dict.fromkeys(
            [*(field.name for field in dataclasses.fields(kind)), *getattr(instance, "__dict__", ())]
        )
        present = tuple(name for name in names if hasattr(instance, name))
        return [getattr(instance, name) for name in present], present

    def put_together(names: Any, children: Any) -> Any:
        # Not through __init__: its checks and derived fields are for real data, not tracers and gradients.
        instance = object.__new__(kind)
        for name, child in zip(names, children):
            object.__setattr__(instance, name, child)
        return instance

    optree.register_pytree_node(kind, take_apart, put_together, namespace=_NAMESPACE)
