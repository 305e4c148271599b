"""Objects and mappings as trees, where they hold arrays that must not be overlooked."""

import argparse
import dataclasses
import gc
import threading
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Container
from functools import cache, partial
from types import CodeType, FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any

import optree

from devicerules.core import trees
from devicerules.core.libraries import is_standard

Wanted = Callable[[Any], bool]
Parts = dict[tuple[bool, Any], Any]
"""What an object holds, by whether it is an item and not an attribute, and by its key or name."""

_NAMESPACE = "devicerules.objects"
_ordered = optree.dict_insertion_ordered(True, namespace=_NAMESPACE)
_ordered.__enter__()
_registering = threading.Lock()

_HOLDERS = (SimpleNamespace, argparse.Namespace, UserDict, UserList, ChainMap, MappingProxyType)
_BASES = (object, dict, list, SimpleNamespace)
_IMMUTABLE_TYPE = 1 << 8


def is_native(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def _can_open(kind: type) -> bool:
    """Whether its instances can be rebuilt from their items and attributes."""
    if kind in _HOLDERS:
        return True
    if is_standard(kind.__module__) or hasattr(kind, "__dlpack__") or hasattr(kind, "__array__"):
        return False
    return all(base in _BASES or not is_native(base) for base in kind.__mro__)


can_open: Callable[[Any], bool] = cache(_can_open)


def parts(x: Any) -> Parts:
    found: Parts = {}
    if isinstance(x, (dict, MappingProxyType)):
        found = {(True, key): item for key, item in x.items()}
    elif isinstance(x, (list, tuple, deque, set, frozenset)):
        found = {(True, k): item for k, item in enumerate(x)}
    if (can_open(type(x)) or dataclasses.is_dataclass(type(x))) and getattr(x, "__dict__", None) is not x:
        found |= {(False, name): value for name, value in trees.attributes(x).items()}
    return found


def refill(x: Any, new: Parts) -> None:
    """Make these the parts of `x`."""
    items = {key: part for (is_item, key), part in new.items() if is_item}
    if isinstance(x, (dict, list, deque)):
        base: Any = next(base for base in type(x).__mro__ if is_native(base))
        base.clear(x)
        base.update(x, items) if isinstance(x, dict) else base.extend(x, items.values())
    for is_item, name in parts(x).keys() - new.keys():
        if not is_item:
            object.__delattr__(x, name)
    for (is_item, name), part in new.items():
        if not is_item:
            object.__setattr__(x, name, part)


def holds(x: Any, wanted: Wanted, skip: Container[int] = ()) -> bool:
    """Whether anything wanted lies in `x`, other than inside the objects whose ids are in `skip`."""
    pending, seen = [x], set[int]()
    while pending:
        if wanted(x := pending.pop()):
            return True
        if id(x) not in seen and id(x) not in skip:
            seen.add(id(x))
            pending += parts(x).values()
    return False


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that this code names, or the code within it."""
    return [*code.co_names, *[name for x in code.co_consts if type(x) is CodeType for name in names_in(x)]]


def bound_to(function: Any) -> list[Any]:
    """The objects that a method, a closure or a partial application keeps."""
    if isinstance(function, partial):
        return [*function.args, *function.keywords.values(), *bound_to(function.func)]
    if isinstance(function, FunctionType):
        return [*gc.get_referents(*function.__closure__ or ()), *(function.__defaults__ or ())]
    return [function.__self__] if isinstance(function, MethodType) else []


def flatten(tree: Any, wanted: Wanted, skip: Container[int] = ()) -> tuple[list[Any], trees.Structure]:
    """As `trees.flatten`, but into each object that holds something wanted, and into none in `skip`."""
    if not skip:
        leaves, structure = trees.flatten(tree)
        if not any(map(can_open, map(type, leaves))):
            return leaves, structure

    constants: set[int] = set()  # an object's logs and settings, which need no copy

    def is_leaf(x: Any) -> bool:
        kind = type(x)
        if wanted(x) or id(x) in skip or id(x) in constants:
            return True
        if dataclasses.is_dataclass(kind):
            _register(kind)
        elif can_open(kind):
            if hasattr(kind, "__del__") or not holds(x, wanted, skip):  # a copy must not release anything
                return True
            _register(kind)
            constants.update([id(each) for each in parts(x).values() if _is_constant(each, wanted)])
        return False

    try:
        return optree.tree_flatten(tree, is_leaf, namespace=_NAMESPACE)
    except RecursionError:
        raise trees.too_deep() from None


def _is_constant(x: Any, wanted: Wanted) -> bool:
    if x is None or (type(x) is dict and not x):  # in a gradient, a class's own code may need it as it is
        return False
    return not holds(x, lambda each: wanted(each) or isinstance(each, float))


def map_leaves(function: Callable[[Any], Any], tree: Any, wanted: Wanted) -> Any:
    leaves, structure = flatten(tree, wanted)
    return structure.unflatten(map(function, leaves))


def is_opened(structure: trees.Structure) -> bool:
    return structure.namespace == _NAMESPACE


def _register(kind: type) -> None:
    with _registering:
        if optree.register_pytree_node.get(kind, namespace=_NAMESPACE) is None:
            optree.register_pytree_node(kind, _take_apart, partial(_put_together, kind), namespace=_NAMESPACE)


def _take_apart(x: Any) -> tuple[list[Any], Any, list[Any]]:
    found = parts(x)
    return list(found.values()), (tuple(found), getattr(x, "__dict__", None) is x), [key for _, key in found]


def _put_together(kind: Any, description: Any, children: Any) -> Any:
    keys, is_own_dict = description
    if kind is MappingProxyType:
        return MappingProxyType({key: child for (_, key), child in zip(keys, children)})
    base = next(base for base in kind.__mro__ if base in _BASES)
    x = base.__new__(kind)  # not through __init__, whose checks and derived fields are for real data
    if is_own_dict:
        object.__setattr__(x, "__dict__", x)
    refill(x, dict(zip(keys, children)))
    return x
