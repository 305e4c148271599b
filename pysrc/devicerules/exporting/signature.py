"""Names the leaves of the example arguments, and finds the flexible axes of each."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from devicerules.core import trees
from devicerules.core.tracer import is_array
from devicerules.exporting.holders import opened
from devicerules.exporting.names import Names
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, AxisError

_EXAMPLE = 'Give None or a dict for each argument, as in dynamic=(None, {0: "edges"}).'


class Leaf(NamedTuple):
    name: str
    value: Any
    flexible: dict[int, str]


class Signature:
    def __init__(self, f: Callable[..., Any], arguments: Sequence[Any], dynamic: Any) -> None:
        if dynamic is None:
            dynamic = [None] * len(arguments)
        if not isinstance(dynamic, (tuple, list)) or len(dynamic) != len(arguments):
            raise ArgumentError(
                f"export: dynamic must have {len(arguments)} entries, but it is {dynamic!r}.", _EXAMPLE
            )
        self.parameters = _parameters(f, arguments)
        self.f, self.arguments = opened(f, tuple(arguments))
        self.example: dict[str, int] = {}
        """The length of each dimension in the example."""
        self._names, self._dimensions = Names(), dict[str, str]()
        self.leaves = [
            x for each in zip(self.parameters, self.arguments, dynamic) for x in self._leaves(*each)
        ]

    def _leaves(self, name: str, tree: Any, entry: Any) -> list[Leaf]:
        leaves, structure = trees.flatten(tree)
        if entry is None or _is_of_axes(entry):
            if entry and not any(map(_has_axes, leaves)):
                raise ArgumentTypeError(
                    f"export: dynamic names an axis of `{name}`, which has none.", _EXAMPLE
                )
            names = [joined(name, path) for path in structure.paths()]
            return [
                Leaf(k, x, self._axes(k, x, entry) if _has_axes(x) else {}) for k, x in zip(names, leaves)
            ]
        trees.flatten(entry)  # which makes a dataclass known
        given, parts = trees.children(entry), trees.children(tree)
        if not given or not given.keys() <= parts.keys():
            raise ArgumentTypeError(
                f"export: dynamic has {entry!r} for `{name}`, which does not fit it.", _EXAMPLE
            )
        return [x for key, part in parts.items() for x in self._leaves(f"{name}_{key}", part, given.get(key))]

    def _axes(self, name: str, x: Any, entry: dict[int, str] | None) -> dict[int, str]:
        found: dict[int, str] = {}
        for axis, text in (entry or {}).items():
            if not -len(x.shape) <= axis < len(x.shape) or axis % len(x.shape) in found:
                raise AxisError(
                    f"export: dynamic names axis {axis} of `{name}`, which has {len(x.shape)} axes.",
                    "Name only axes that it has, and each once.",
                )
            if text not in self._dimensions:
                self._dimensions[text] = self._names.claim(text)
            dimension = found[axis % len(x.shape)] = self._dimensions[text]
            if self.example.setdefault(dimension, x.shape[axis]) != x.shape[axis]:
                raise ArgumentError(
                    f"export: {text!r} is {self.example[dimension]} long, but {x.shape[axis]} in `{name}`.",
                    "Axes of one name have one length. Give this one another name.",
                )
        return found


def joined(name: str, path: Iterable[Any]) -> str:
    return "_".join(map(str, (name, *path)))


def _has_axes(x: Any) -> bool:
    return is_array(x) and bool(x.shape)


def _is_of_axes(entry: Any) -> bool:
    return isinstance(entry, dict) and all(
        isinstance(axis, (int, np.integer)) and isinstance(name, str) and name for axis, name in entry.items()
    )


def _parameters(f: Callable[..., Any], arguments: Sequence[Any]) -> list[str]:
    try:
        signature = inspect.signature(f)
    except ValueError:  # as for a ufunc
        return [f"input_{k}" for k in range(len(arguments))]
    try:
        bound = signature.bind(*arguments).arguments
    except TypeError as error:
        raise ArgumentTypeError(
            f"export: the example arguments do not fit the function: {error}.",
            "Pass one for each parameter. Bind keyword arguments with functools.partial.",
        ) from None
    names: list[str] = []
    for name, value in bound.items():
        is_rest = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}_{k}" for k in range(len(value))] if is_rest else [name]
    return names
