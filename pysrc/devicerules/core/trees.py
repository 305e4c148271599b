"""Trees of arguments: tuples, lists, dicts, named tuples and dataclasses."""

import dataclasses
import operator
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from types import MemberDescriptorType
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


def too_deep() -> ArgumentError:
    return ArgumentError(
        "A tree of arrays contains itself, or is nested too deeply.",
        "Break the cycle: leave out references back to a parent.",
    )


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    try:
        leaves, structure = optree.tree_flatten(tree, namespace=_NAMESPACE)
    except RecursionError:
        raise too_deep() from None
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


def attributes(instance: Any) -> dict[str, Any]:
    """An object's attributes, less the cached properties, which must be computed again from traced ones."""
    kind = type(instance)
    names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    found = {name: getattr(instance, name) for name in (*names, *members(kind)) if hasattr(instance, name)}
    found |= getattr(instance, "__dict__", {})
    return {
        name: x for name, x in found.items() if not isinstance(getattr(kind, name, None), cached_property)
    }


def members(kind: type) -> list[str]:
    """The attributes that `__slots__` declares."""
    declared = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [name for each in declared for name, x in each.items() if type(x) is MemberDescriptorType]


def _register(kind: Any) -> None:
    def take_apart(instance: Any) -> tuple[list[Any], tuple[str, ...], tuple[str, ...]]:
        found = attributes(instance)
        return list(found.values()), tuple(found), tuple(found)

    def put_together(names: Any, children: Any) -> Any:
        # Not through __init__: its checks and derived fields are for real data, not tracers and gradients.
        instance = object.__new__(kind)
        for name, child in zip(names, children):
            object.__setattr__(instance, name, child)
        return instance

    optree.register_pytree_node(kind, take_apart, put_together, namespace=_NAMESPACE)


Path = tuple[int, ...]


def _is_leaf(node: Any) -> bool:
    return optree.tree_is_leaf(node, namespace=_NAMESPACE)


def children(node: Any) -> dict[Any, Any]:
    """A container's items by key, index or attribute; none for a leaf."""
    if node is None or _is_leaf(node):
        return {}
    values, _, keys, _ = optree.tree_flatten_one_level(node, namespace=_NAMESPACE)
    return dict(zip(keys, values))


def rebuilt(node: Any, items: list[Any]) -> Any:
    """A container like this one, with other items."""
    _, metadata, _, put_together = optree.tree_flatten_one_level(node, namespace=_NAMESPACE)
    return put_together(metadata, items)


def containers(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any, dict[Any, Any]]]:
    """Each container in a flattened tree, the way to it, and its present items."""
    items = children(tree)
    if items or (isinstance(tree, (list, dict)) and not _is_leaf(tree)):
        yield path, tree, items
    for k, child in enumerate(items.values()):
        yield from containers(child, (*path, k))


def assign(container: Any, key: Any, value: Any) -> None:
    (object.__setattr__ if dataclasses.is_dataclass(container) else operator.setitem)(container, key, value)
