"""Arguments as MLX differentiates them: a module stands for its trainable parameters."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from devicerules.core import objects, scope, trees
from devicerules.core.primitive import mixed_devices
from devicerules.core.tracer import is_array, like_of
from devicerules.transforms import rebuilt
from devicerules.transforms.modules.finding import is_module
from devicerules.transforms.modules.scope import on_mlx
from devicerules_gpu.devices.mlx import DEVICE
from devicerules_gpu.devices.mlx_indexing import is_floating
from devicerules_gpu.errors import ArgumentError


def flatten(tree: Any) -> tuple[list[Any], trees.Structure]:
    """A module is a leaf. An object that holds one, or any array, is a tree."""
    return objects.flatten(tree, lambda x: is_module(x) or is_array(x) and not scope.is_scalar(x))


class Arguments:
    """Those of one call, of which the `chosen` are differentiated."""

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any], chosen: Sequence[int]) -> None:
        self._given, self._chosen = tuple([args[k] for k in chosen]), chosen
        self._leaves, self._structure = flatten(self._given)
        self._args, self._kwargs = [None if k in chosen else x for k, x in enumerate(args)], kwargs
        self._refuse_shared_modules()
        self.parameters = list(map(_parameters, self._leaves))
        """For each leaf, a tree of its arrays."""
        self._arrays, self._layout = trees.flatten(self.parameters)
        self._places = [k for k, x in enumerate(self._arrays) if is_floating(x)]
        self.primals = [self._arrays[k] for k in self._places]

    def call(self, f: Callable[..., Any], primals: Sequence[mx.array]) -> Any:
        """`f` on the caller's own modules, which keep these parameters and whatever else it assigns.

        As under `nn.value_and_grad`, it gets the other arguments themselves, such as a cache.
        """
        entered = []
        for leaf, tree in zip(self._leaves, self._filled(self._arrays, primals)):
            entered.append(
                leaf.update(tree) if is_module(leaf) else leaf if tree is None else _own(leaf, tree)
            )
        args, given = list(self._args), self._structure.unflatten(entered)
        for k, tree in zip(self._chosen, given):
            args[k] = tree
        copies = list(rebuilt.copies(self._given, given)) if objects.is_opened(self._structure) else []
        with on_mlx():
            result = f(*args, **self._kwargs)
        originals = {id(each.copy): each.original for each in copies if not isinstance(each.copy, mx.array)}
        for each in copies:
            if each.is_in_object and each.has_changed:
                each.copy_back(lambda x: originals.get(id(x), x))
        return result

    def derivatives(self, arrays: Sequence[mx.array]) -> Any:
        """One for each primal, in the structure of the chosen arguments. An optimiser takes no None, so a
        module's integer parameters get zeros."""
        found = self._filled([x if is_floating(x) else mx.zeros_like(x) for x in self._arrays], arrays)
        return self._structure.unflatten(
            [x if is_module(leaf) or is_floating(x) else None for leaf, x in zip(self._leaves, found)]
        )

    def tangents(self, given: Any) -> list[Any]:
        """One for each primal, from a tree like a gradient. It raises ValueError for any other."""
        found: list[Any] = []
        for tree, part in zip(self.parameters, self._structure.flatten_up_to(given)):
            arrays, structure = trees.flatten(tree)
            found += structure.flatten_up_to(part) if arrays and part is not None else [None] * len(arrays)
        return [found[k] for k in self._places]

    def _filled(self, arrays: Sequence[Any], floating: Sequence[mx.array]) -> Any:
        filled = list(arrays)
        for k, x in zip(self._places, floating):
            filled[k] = x
        return self._layout.unflatten(filled)

    def _refuse_shared_modules(self) -> None:
        """A module holds one set of parameters at a time, so it cannot stand for two arguments."""
        rest = trees.flatten((self._args, self._kwargs))[0]
        chosen, others = ([x for x in each if is_module(x)] for each in (self._leaves, rest))
        if not chosen or len(chosen) + len(others) == 1:
            return
        seen = {id(part) for module in others for part in module.modules()}
        for module in chosen:
            parts = {id(x): x for x in module.modules()}
            for shared in [parts[k] for k in seen & parts.keys() if _has_trainable(parts[k])]:
                raise ArgumentError(
                    f"One {type(shared).__name__} lies in two arguments, whose gradients would be mixed up.",
                    "Pass it once. To share a layer, put all that use it into one module.",
                )
            seen |= parts.keys()


def _has_trainable(module: Any) -> bool:
    return bool(trees.flatten(module.trainable_parameters())[0])


def _parameters(leaf: Any) -> Any:
    if is_module(leaf):
        return leaf.trainable_parameters()
    if isinstance(leaf, (float, complex, np.inexact)):
        return mx.array(leaf)
    if is_array(leaf) and not scope.is_scalar(leaf) and not isinstance(leaf, mx.array):
        raise mixed_devices("A transform of a module", [DEVICE, like_of(leaf).device])
    return leaf if isinstance(leaf, mx.array) else None


class _Number(mx.array):  # type: ignore[misc]
    """Stands for a float, which `x *= 2` does not change under its other names."""


for _name in "add sub mul truediv floordiv mod pow".split():
    setattr(_Number, f"__i{_name}__", getattr(mx.array, f"__{_name}__"))


def _own(leaf: Any, x: mx.array) -> mx.array:
    """Under a derivative, a write to a chosen argument does not reach the caller."""
    return copy.copy(x) if isinstance(leaf, mx.array) else _Number(x)
