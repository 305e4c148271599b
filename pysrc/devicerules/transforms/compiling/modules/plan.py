"""A recording made ready to run again: on the present state, which it then brings up to date."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from devicerules.transforms.compiling import callbacks
from devicerules.transforms.compiling.modules.tracing import ModuleTrace
from devicerules.transforms.compiling.plan import Plan, check_writable
from devicerules.transforms.compiling.tracing import varies
from devicerules_gpu.devices.mlx_recording import StaleError


def _exactly(number: Any) -> bytes:
    return np.asarray(number).tobytes()


class ModulePlan(Plan):
    def __init__(self, trace: ModuleTrace, leaves: list[Any], dict_keys: Any) -> None:
        self.dict_keys, self.is_replayable = dict_keys, not trace.effects.obstacle
        if self.is_replayable:
            self.guard = trace.guard()
        self._recording, self._places, self._leaves = trace.recording, trace.places, trace.leaves
        self._floats = {k: _exactly(x) for k, x in enumerate(leaves) if varies(x) and k not in trace.places}
        """They are constants: no array of MLX's has a float's digits, or takes another's dtype as it does."""
        self._constants = [] if self.is_replayable else trace.constants
        self.written, self.structure, self.assigned = trace.written, trace.structure, trace.assigned
        # A change's own setter would keep the old parameter alive.
        self.repeats = [
            partial(x.slot.kind.set, x.holder, x.slot.key) if x.slot else x.repeat
            for x in trace.effects.traced
        ]
        self._reachable = trace.reachable() if self.assigned else set()
        self._changed = {id(change.holder) for change in trace.effects.traced}

    def run(self, args: Any, kwargs: Any, leaves: list[Any], captured: list[Any]) -> Any:
        """It raises `StaleError`, before it has done anything, if it cannot serve the call after all."""
        for k, number in self._floats.items():
            if _exactly(leaves[k]) != number:
                raise StaleError("a float among the arguments")
        inputs = [leaves[k] for k in self._places] + captured
        setters: Sequence[Callable[[Any], None]] = (
            self.setters((args, kwargs)) if self.assigned else self.repeats
        )
        if self.written:
            check_writable(self.written, inputs + self._constants)
        outputs = self._recording(inputs)
        if self._recording.host_calls and self.is_replayable and type(changed := self.guard()) is str:
            raise callbacks.changing(changed)
        if self.written:
            targets = inputs + self._constants
            for position, k in enumerate(self.written):
                targets[k][...] = outputs[position]
                outputs[position] = targets[k]
        result, values = self.structure.unflatten(
            [outputs[x] if isinstance(x, int) else x(outputs, leaves) for x in self._leaves]
        )
        for assign, value in zip(setters, values):
            assign(value)
        return result
