"""`tree_map`, and how the leaves of several trees are paired."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from devicerules.core import objects, trees
from devicerules.core.tracer import is_array, like_of
from devicerules.transforms.modules.finding import is_module
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError


def tree_map(f: Callable[..., Any], *trees: Any) -> Any:
    """A tree like the first, of `f` applied to each leaf and to what the other trees have in its place.

    It takes the trees that `grad` does. None is no leaf, and stays. A leaf that can have no gradient, such
    as an integer, stays too where another tree has None, so that parameters pair with their gradient.
    """
    if not callable(f) or not trees:
        raise ArgumentTypeError("tree_map: takes a function and then at least one tree.")
    trees = as_parameters(trees)
    leaves, structure = objects.flatten(trees[0], is_array)

    def mapped(leaf: Any, *others: Any) -> Any:
        return leaf if any(x is None for x in others) and not has_gradient(leaf) else f(leaf, *others)

    return structure.unflatten(map(mapped, leaves, *[paired("tree_map", structure, x) for x in trees[1:]]))


def as_parameters(tree: Any) -> Any:
    """With each module of MLX's replaced by its trainable parameters, as in a gradient."""
    if "mlx.nn" not in sys.modules:
        return tree
    return trees.map_leaves(lambda x: x.trainable_parameters() if is_module(x) else x, tree)


def has_gradient(leaf: Any) -> bool:
    return is_inexact(like_of(leaf).dtype) if is_array(leaf) else isinstance(leaf, (float, complex))


def paired(name: str, structure: trees.Structure, tree: Any) -> list[Any]:
    """What `tree` has where `structure` has leaves. None may stand for a whole branch, in either."""
    try:
        return structure.flatten_up_to(tree)
    except ValueError:
        return list(_walked(name, structure, tree, ()))


def _walked(name: str, structure: trees.Structure, tree: Any, path: tuple[Any, ...]) -> Iterator[Any]:
    if structure.is_leaf() or tree is None or structure.type is type(None):
        yield from [tree] * structure.num_leaves
        return
    found = {key: part for (_, key), part in objects.parts(tree).items()}
    if type(tree) is not structure.type or found.keys() != set(structure.entries()):
        place = f"at {''.join(f'[{key!r}]' for key in path)}" if path else "at the top"
        raise ArgumentError(
            f"{name}: the trees differ {place}. One has {_described(structure.type, structure.entries())}, "
            f"and another {_described(type(tree), list(found))}.",
            "Give them the same containers and keys. None may stand for a part that is absent.",
        )
    for key, child in zip(structure.entries(), structure.children()):
        yield from _walked(name, child, found[key], (*path, key))


def _described(kind: Any, keys: list[Any]) -> str:
    if issubclass(kind, (tuple, list)):
        return f"a {kind.__name__} of length {len(keys)}"
    return f"a {kind.__name__} of {keys}" if keys else f"a {kind.__name__}"
