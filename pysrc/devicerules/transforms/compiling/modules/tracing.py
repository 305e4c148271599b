"""One run of a function on MLX's placeholders: its recording, what it reads and what it changes."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import mlx.core as mx

from devicerules.core import objects, trees
from devicerules.core.primitive import mixed_devices
from devicerules.core.tracer import is_array, like_of
from devicerules.transforms.compiling.guards import slots
from devicerules.transforms.compiling.guards.effects import Effects
from devicerules.transforms.compiling.guards.state import State, Thing
from devicerules.transforms.compiling.guards.uses import Uses
from devicerules.transforms.compiling.guards.watch import Watch
from devicerules.transforms.compiling.reach import reachable
from devicerules.transforms.compiling.tracing import Trace, assignments, varies
from devicerules.transforms.modules.scope import on_mlx
from devicerules_gpu.devices.mlx import DEVICE
from devicerules_gpu.devices.mlx_recording import Recording, is_same


def _is_mlx(x: Any) -> bool:
    return isinstance(x, mx.array)


class _State(State):
    """It keeps each array as it was, since a write may leave a placeholder there."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: dict[int, tuple[mx.array, mx.array]] = {}

    def keep(self, x: mx.array) -> None:
        self.kept.setdefault(id(x), (x, copy.copy(x)))

    def _meet(self, value: Any, *rest: Any) -> None:
        if _is_mlx(value):
            self.keep(value)
        super()._meet(value, *rest)


class _Uses(Uses):
    @cached_property
    def live(self) -> set[Thing]:
        """All, since no code can read the elements of a placeholder."""
        return {x for x in self.state.things.values() if _is_mlx(x.value)}


class ModuleTrace(Trace):
    """The state's arrays stay where they are, and for the time being stand for placeholders."""

    device = DEVICE
    _recorder: Any = Recording

    def __init__(self, f: Callable[..., Any], args: Any, kwargs: Any, holders: Iterable[Thing]) -> None:
        """`holders` had arrays that an earlier trace missed."""
        leaves, structure = trees.flatten((args, kwargs))
        for x in leaves:
            if varies(x) and is_array(x) and like_of(x).shape and not _is_mlx(x):
                raise mixed_devices("compile", [DEVICE, like_of(x).device])
        keys = [k for _, x, items in trees.containers((args, kwargs)) if isinstance(x, dict) for k in items]
        self.has_only_text_keys = all(type(key) is str for key in keys)
        self._roots = [f, *keys, *[x for x in leaves if not varies(x)]]
        found = [*reachable(self._roots), *[x for holder in holders for x in _held_by(holder)]]
        self.captured = list({id(x): x for x in found if _is_mlx(x)}.values())
        self.places = [k for k, x in enumerate(leaves) if _is_mlx(x)]
        self._state = _State()
        self.recording = self._recorder(
            lambda placeholders: self._run(f, structure, leaves, placeholders),
            [*[leaves[k] for k in self.places], *self.captured],
        )
        self._refuse_second_names((args, kwargs), leaves)

    def _run(
        self, f: Callable[..., Any], structure: trees.Structure, leaves: list[Any], inputs: Sequence[mx.array]
    ) -> list[mx.array]:
        arguments, handles = list(leaves), [*map(copy.copy, inputs[: len(self.places)]), *self.captured]
        for k, x in zip(self.places, handles):
            arguments[k] = x
        for x, placeholder in zip(self.captured, inputs[len(self.places) :]):
            self._state.keep(x)
            x[...] = placeholder
        inputs = list(map(copy.copy, handles))  # an assignment may have added a reshape
        try:
            self._watch = Watch(self._roots, self._state)
            del self._watch.generators["mx.random"]  # the recording carries its state
            args, kwargs = structure.unflatten(arguments)
            before = list(trees.containers((args, kwargs)))
            try:
                with on_mlx(), self._watch.running():
                    result = f(*args, **kwargs)
            except BaseException:
                Effects(_Uses(self._watch), _is_mlx).undo()
                raise
            self._uses = _Uses(self._watch)
            self.effects = Effects(self._uses, _is_mlx)
            try:
                self._find_writes(handles, inputs)
                return self._outputs_of(result, assignments(before), arguments)
            finally:
                self.effects.undo()
        finally:
            for x, old in self._state.kept.values():
                if (x.shape, x.dtype) == (old.shape, old.dtype):
                    x[...] = old

    def _find_writes(self, handles: list[mx.array], inputs: Sequence[mx.array]) -> None:
        declared = set(map(id, self.captured))
        missed = [x for x in self._uses.reached() if _is_mlx(x.value) and id(x.value) not in declared]
        self.missed = [holder for x in missed for holder, _ in x.ways if holder]
        """What holds the arrays that have become constants of the recording."""
        self.constants = [x for k, (x, _) in self._state.kept.items() if k not in declared]
        befores = [*inputs, *[self._state.kept[id(x)][1] for x in self.constants]]
        pairs = list(zip([*handles, *self.constants], befores))
        self.written = [k for k, (x, old) in enumerate(pairs) if not is_same(x, old)]
        """Places among the inputs, and then the constants."""
        self._written = [pairs[k][0] for k in self.written]
        if missed:
            self.effects.obstacle = self.effects.obstacle or f"reads `{missed[0].path}`"
        if any((x.shape, x.dtype) != (old.shape, old.dtype) for x, old in pairs):  # as `+=` can
            self.effects.obstacle = self.effects.obstacle or "changes the shape or dtype of an array in place"

    def _outputs_of(self, result: Any, assigned: dict[Any, Any], arguments: list[Any]) -> list[mx.array]:
        self.assigned = list(assigned)
        stored = [*assigned.values(), *[change.value for change in self.effects.traced]]
        old = {k for k, x in self._watch.state.things.items() if not isinstance(x.value, tuple)}
        leaves, self.structure = objects.flatten((result, stored), _is_mlx, old)
        outputs = {id(x): x for x in (*self._written, *leaves) if _is_mlx(x)}
        places = {key: k for k, key in enumerate(outputs)}
        given = {id(x): k for k, x in enumerate(arguments) if not _is_mlx(x)}
        self.leaves = [places[id(x)] if _is_mlx(x) else self._fixed(x, given, old) for x in leaves]
        """Of the result and the stored values: a place among the outputs, or what makes it."""
        return list(map(copy.copy, outputs.values()))

    def _fixed(self, x: Any, given: dict[int, int], old: set[int]) -> Any:
        return (lambda outputs, leaves: copy.copy(x)) if varies(x) else self._maker(x, given, old)


def _held_by(holder: Thing) -> list[Any]:
    """What it has now, where the earlier trace looked."""
    items = slots.items_of(holder.value) if holder.items is not None or type(holder.value) is tuple else []
    return [*items, *[slot.now() for slot in holder.slots.values()]]
