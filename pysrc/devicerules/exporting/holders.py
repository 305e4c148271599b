"""An argument may be a plain object. The arrays that it holds are inputs too."""

from collections.abc import Callable
from typing import Any, NamedTuple

from devicerules.core import objects, trees
from devicerules.core.tracer import is_array
from devicerules.exporting.model import has_state
from devicerules.transforms.compiling.keys import same
from devicerules.transforms.modules.finding import is_module_or_optimiser

Function = Callable[..., Any]


class _Contents(NamedTuple):
    leaves: dict[str, Any]
    structure: trees.Structure

    @staticmethod
    def of(x: Any) -> "_Contents":
        leaves, structure = objects.flatten(x, is_array)
        return _Contents(
            {".".join(map(str, k)): leaf for k, leaf in zip(structure.paths(), leaves)}, structure
        )


def opened(f: Function, arguments: tuple[Any, ...]) -> tuple[Function, tuple[Any, ...]]:
    """The same call, with a dict of its arrays in the place of each argument that has such an object."""
    held = {
        k: _Contents.of(x) for k, x in enumerate(arguments) if any(map(_holds_arrays, trees.flatten(x)[0]))
    }

    def call(*given: Any) -> Any:
        rebuilt = {k: x.structure.unflatten((x.leaves | given[k]).values()) for k, x in held.items()}
        result = f(*[rebuilt.get(k, x) for k, x in enumerate(given)])
        for k, x in rebuilt.items():  # what it has assigned reaches the dict, and so becomes an output
            before, after = held[k].leaves, _Contents.of(x).leaves
            for key in before.keys() | after.keys():
                if key in given[k] and key in after:
                    given[k][key] = after[key]
                elif key not in before or key not in after or not same(before[key], after[key]):
                    raise has_state(f"changes `{key}` of an argument, where the example has no array")
        return result

    arrays = {k: {key: x for key, x in each.leaves.items() if is_array(x)} for k, each in held.items()}
    return (call if held else f), tuple([arrays.get(k, x) for k, x in enumerate(arguments)])


def _holds_arrays(x: Any) -> bool:
    return (
        objects.can_open(type(x))
        and objects.holds(x, is_array)
        and not objects.holds(x, is_module_or_optimiser)
    )
