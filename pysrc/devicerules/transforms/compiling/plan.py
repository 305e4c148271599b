"""A trace made ready to run again: on new arguments, with its writes and assignments."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from devicerules.core import sharing, trees
from devicerules.core.primitive import Value
from devicerules.core.tracer import Tracer
from devicerules.transforms.compiling.tracing import Trace
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.errors import ArgumentError

Run = Callable[[list[Value]], list[Value]]


class Plan:
    def __init__(self, trace: Trace, run: Run, dict_keys: Any) -> None:
        self.device, self.written = trace.device, trace.written
        self._replaced = trace.replaced
        self.results, self.structure, self.assigned = trace.results, trace.structure, trace.assigned
        self.repeats = [change.repeat for change in trace.effects.traced]
        self.is_replayable = not trace.effects.obstacle
        if self.is_replayable:
            self.guard = trace.guard()
        self.dict_keys = dict_keys
        """Those of its arguments, unless all are strings."""
        self.is_simple = not (self.assigned or self.repeats or trace.calls_back_early)
        """Whether `result` is all that a call takes."""
        self.calls_back_early, self._run = trace.calls_back_early, run
        self.signature = trace.signature() if trace.calls_back_early else None
        self._reachable = trace.reachable() if self.assigned else set()
        self._compared = trace.compared() if self.written else []
        self._changed = {id(change.holder) for change in trace.effects.traced}

    def result(self, leaves: list[Any], arrays: list[Value], captured: list[Value]) -> Any:
        """With `assigned` or `repeats`, a pair: the result, and the values to give to `setters`."""
        if self.written:
            check_writable(self.written, [*leaves, *captured, *self._compared])
            for k, j in zip(self.written, self._replaced):
                if isinstance(leaves[k], Tracer):  # the run may overwrite it, but a value never changes
                    arrays[j] = self.device.copy(arrays[j])
        arrays += captured
        if self.device is CPU:
            outputs = self._run(arrays)
        else:
            with self.device.beside(arrays):
                outputs = self._run([uploaded(x, self.device) for x in arrays])
        if self.written:
            for k, new in zip(self.written, outputs):
                if new is not leaves[k]:
                    leaves[k][...] = new
        results = []
        for make in self.results:  # before Python 3.12, a comprehension costs a call
            results.append(make(outputs, leaves))
        return self.structure.unflatten(results)

    def setters(self, arguments: Any) -> list[Callable[[Any], None]]:
        """The trace saw copies of the arguments' containers, so none that changes may have a second name."""
        if not self.assigned and not self.repeats:
            return []
        containers = {path: container for path, container, _ in trees.containers(arguments)}
        names = Counter(map(id, containers.values()))
        targets = {id(containers[path]) for path, _ in self.assigned}
        if any(names[x] > 1 or x in self._reachable for x in targets) or self._changed & names.keys():
            raise ArgumentError(
                "compile: the function assigns to a container that it also reaches by another name.",
                "Pass it once, and use it through that argument alone.",
            )
        return [partial(trees.assign, containers[path], key) for path, key in self.assigned] + self.repeats


def uploaded(x: Value, device: Device) -> Value:
    """A float among the arguments arrives as an array of NumPy's, on any device."""
    is_scalar = device is not CPU and type(x) is np.ndarray
    return device.full((), device.nearest(x.dtype), x.item()) if is_scalar else x


def check_writable(written: list[int], values: list[Any]) -> None:
    """The plan treats its inputs as separate arrays, so none that is written may be shared."""
    if sharing.is_any_shared(written, values):
        raise ArgumentError(
            "compile: the function writes to an argument that shares memory with another array.",
            "Pass a copy.",
        )
    if any(isinstance(values[k], np.ndarray) and not values[k].flags.writeable for k in written):
        raise ArgumentError("compile: the function writes to an argument that is read-only.", "Pass a copy.")
