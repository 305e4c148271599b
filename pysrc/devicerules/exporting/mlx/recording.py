"""One run of a function on MLX's placeholders, as a list of primitives. It leaves the models unchanged."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
from mlx.utils import tree_flatten

from devicerules.core import trees
from devicerules.exporting.model import has_state
from devicerules.exporting.signature import Signature, joined
from devicerules.transforms.compiling.modules.tracing import ModuleTrace
from devicerules.transforms.compiling.reach import reachable
from devicerules.transforms.modules.finding import is_module, is_module_or_optimiser, is_optimiser
from devicerules_gpu.devices import mlx_recording
from devicerules_gpu.devices.mlx_transforms import MlxTransforms
from devicerules_gpu.devices.replacing import Replaced
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, NoRuleError
from devicerules_gpu.shapes import Shape


class Variable(NamedTuple):
    name: str
    shape: Shape
    dtype: Any


class Primitive(NamedTuple):
    name: str
    arguments: list[Any]
    inputs: list[Variable]
    outputs: list[Variable]


class Record(NamedTuple):
    primitives: list[Primitive]
    inputs: dict[str, Variable]
    """By the user's names, as the outputs are."""
    outputs: dict[str, Variable]
    constants: dict[str, mx.array]
    """By the variables' names."""


def record(signature: Signature, lengths: Mapping[str, int]) -> Record:
    leaves = [
        mx.zeros([lengths.get(x.flexible.get(k, ""), n) for k, n in enumerate(x.value.shape)], x.value.dtype)
        if x.flexible and isinstance(x.value, mx.array)
        else x.value
        for x in signature.leaves
    ]
    arguments = trees.flatten(tuple(signature.arguments))[1].unflatten(leaves)
    uses: list[None] = []
    try:
        return _Trace(signature.f, signature.parameters, arguments, _noting(uses)).record
    except NoRuleError:
        if uses:
            raise
    return _Trace(signature.f, signature.parameters, arguments, _UNMARKED).record


# MLX cannot export the marks by which our functions keep their rules. Without a derivative, none is needed.


def _noting(uses: list[None]) -> Replaced:
    def noted(rule: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: uses.append(None) or rule(*arguments)  # type: ignore[func-returns-value]

    def wrap(mark: Any) -> Any:
        return lambda device, inputs, outputs, *rules: mark(device, inputs, outputs, *map(noted, rules))

    return Replaced({(MlxTransforms, "with_derivatives"): wrap})


def _unmarked(mark: Any) -> Any:
    return lambda device, *given: given[1] if mlx_recording.is_exported() else mark(device, *given)


_UNMARKED = Replaced({(MlxTransforms, "with_derivatives"): _unmarked})


def _arrays(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """Also those of the models in it."""
    leaves, structure = trees.flatten(tree)
    for path, x in zip(structure.paths(), leaves):
        if is_module_or_optimiser(x):
            parts = tree_flatten(x.parameters() if is_module(x) else x.state)
            yield from [(joined(name, [*path, *key.split(".")]), y) for key, y in parts]
        else:
            yield joined(name, path), x


def _state(names: Sequence[str], arguments: Sequence[Any]) -> dict[str, mx.array]:
    found: dict[str, mx.array] = {}
    for name, x in [pair for each in zip(names, arguments) for pair in _arrays(*each)]:
        while name in found:
            name += "_"
        found |= {name: x} if isinstance(x, mx.array) else {}
    return found


def _run(f: Callable[..., Any], names: Sequence[str], *arguments: Any) -> dict[str, Any]:
    """The outputs: the results, and then what has changed."""
    before = {name: (x, copy.copy(x)) for name, x in _state(names, arguments).items()}
    outputs, after = dict(_arrays("output", f(*arguments))), _state(names, arguments)
    if odd := after.keys() ^ before.keys():
        raise ArgumentError(
            f"export: the function adds `{min(odd)}` to its arguments, or removes it.",
            "Call it once first, so that an optimiser has its state.",
        )
    for name, (old, contents) in before.items():
        if after[name] is not old or not mlx_recording.is_same(old, contents):
            outputs[f"new_{name}"] = after[name]
    return outputs


def prepare(signature: Signature) -> None:
    """An optimiser makes its state at its first step, and that state has to be among the inputs."""
    models = [leaf.value for leaf in signature.leaves if is_module(leaf.value)]
    for x in [leaf.value for leaf in signature.leaves if is_optimiser(leaf.value)]:
        if len(models) == 1 and not getattr(x, "_initialized", True):
            x.init(models[0].trainable_parameters())


class _Graph:
    """In the place of a `Recording`."""

    def __init__(
        self, function: Callable[[Sequence[mx.array]], list[mx.array]], likes: Sequence[mx.array]
    ) -> None:
        self.entries: list[dict[str, Any]] = []
        key = mx.random.state[0]
        try:
            # Only on the CPU does it spell out the functions of `mx.fast`.
            with mx.stream(mx.cpu), mlx_recording.exported():
                mx.export_function(self.entries.append, lambda *xs: function(xs), *map(mx.zeros_like, likes))
        except (ValueError, RuntimeError) as error:
            if "Unable to get state for primitive" not in str(error):
                raise
            raise NoRuleError(
                f"export: MLX cannot export its primitive {str(error).split()[-1]}.",
                "That stands for a custom function, a checkpoint, or the derivative of a function of ours "
                "such as dr.special.erf. Use MLX's own function there.",
            ) from None
        self.draws = mx.random.state[0] is not key and not mlx_recording.is_same(mx.random.state[0], key)


class _Trace(ModuleTrace):
    _recorder = _Graph

    def __init__(self, f: Callable[..., Any], names: Sequence[str], arguments: Any, marks: Replaced) -> None:
        before, self._models = _state(names, arguments), set(map(id, reachable(trees.flatten(arguments)[0])))
        try:
            with marks:
                super().__init__(functools.partial(_run, f, names), arguments, {}, ())
        finally:
            if hasattr(self, "effects"):
                self.effects.undo_all()
        entries = {x["type"]: x for x in self.recording.entries}
        given, made = ([Variable(*x) for x in entries[side][side]] for side in ("inputs", "outputs"))
        leaves = trees.flatten(arguments)[0]
        arrays = [*[leaves[k] for k in self.places], *self.captured]
        unused = list(zip(arrays, given))
        inputs = {name: _claimed(x, unused, arrays, given) for name, x in before.items()}
        results: Any
        stored: Any
        results, stored = self.structure.unflatten(
            [made[x] if type(x) is int else _fixed(x) for x in self.leaves]
        )
        constants = dict(entries["constants"]["constants"]) | {variable.name: x for x, variable in unused}
        outputs = {name: _variable(name, x, constants) for name, x in results.items()}
        primitives = [
            Primitive(
                x["name"],
                x["arguments"],
                *[[Variable(*y) for y in x[side]] for side in ("inputs", "outputs")],
            )
            for x in self.recording.entries
            if x["type"] == "primitive"
        ]
        sources = _sources(primitives)
        olds = {id(x): variable for x, variable in zip(arrays, given)}
        for change, new in zip(self.effects.traced, stored[len(self.assigned) :]):
            old = olds.get(id(change.slot and change.slot.before))
            is_same = (
                old and type(new) is Variable and new._replace(name=sources.get(new.name, new.name)) == old
            )
            if id(change.holder) not in self._models and not is_same:  # MLX's gradient puts them back anew
                raise has_state(f"changes `{change.path}`")
        self._refuse_state(before, arrays)
        self.record = Record(primitives, inputs, outputs, constants)

    def _refuse_state(self, before: dict[str, mx.array], arrays: list[mx.array]) -> None:
        if self.recording.draws:
            raise has_state("draws from MLX's global generator, as dropout does before eval()")
        if self.effects.recurs and self.effects.obstacle:
            raise has_state(self.effects.obstacle)
        known = set(map(id, before.values()))
        if any(k >= len(arrays) or id(arrays[k]) not in known for k in self.written):
            raise has_state("writes to a captured array")


def _sources(primitives: Sequence[Primitive]) -> dict[str, str]:
    """For each variable that only repeats the elements of another, in their order."""
    found: dict[str, str] = {}
    for name, _, inputs, outputs in primitives:
        if name in ("Copy", "Reshape", "Squeeze", "ExpandDims", "Broadcast"):
            found[outputs[0].name] = found.get(inputs[0].name, inputs[0].name)
    return found


def _claimed(
    x: mx.array, unused: list[tuple[mx.array, Variable]], arrays: list[Any], given: list[Variable]
) -> Variable:
    """One array may be passed twice, and is then two inputs."""
    for k, (array, variable) in enumerate(unused):
        if array is x:
            del unused[k]
            return variable
    return next(variable for array, variable in zip(arrays, given) if array is x)


def _fixed(make: Any) -> Any:
    return make([], [])


def _variable(name: str, x: Any, constants: dict[str, mx.array]) -> Variable:
    if type(x) is Variable:
        return x
    if not isinstance(x, (int, float)):
        raise ArgumentTypeError(
            f"export: `{name}` is a {type(x).__name__}.", "Return only arrays and numbers."
        )
    constants[name] = array = mx.array(x)
    return Variable(name, (), array.dtype)
