"""The plans of one compiled function: making them, keeping the newest, and saying when that does no good."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules.compiler.targets import runnable
from devicerules.core.primitive import Value, spec_of, table
from devicerules.transforms.compiling import callbacks
from devicerules.transforms.compiling.plan import Plan, Run
from devicerules.transforms.compiling.tracing import Trace, dict_keys
from devicerules_gpu.errors import library_frames
from devicerules_gpu.targets.cpu.workspace import Workspaces

Key = tuple[Any, ...]
"""The arguments' structure, whether all are positional, and a part for each leaf."""

_MOST_KEYS = 64
_MOST_PLANS = 8  # for one key, such as for training and for evaluation
_PATIENCE = 8  # traces for one reason, before a warning
_PATIENCE_WITH_SHAPES = 32
_SHAPES = "the shapes of its arguments"


class Plans:
    what_varies = "an array of a fixed shape, or a float"

    def __init__(self, f: Callable[..., Any], flushes: bool = False) -> None:
        self.f, self.calls, self._flushes = f, 0, flushes
        self.by_key: dict[Key, list[Plan]] = {}
        """The newest first."""
        self._workspaces, self._lock = Workspaces(), threading.Lock()
        self._latest_key: Key | None = None
        self._latest_run: tuple[Any, Run] | None = None
        self._reasons: Counter[str] = Counter()
        self._has_warned = False

    def trace_and_call(
        self, key: Key, changed: str | None, args: Any, kwargs: Any, leaves: list[Any], arrays: list[Value]
    ) -> Any:
        """`changed` is what kept an earlier plan with this key from serving."""
        trace, previous = Trace(self.f, args, kwargs), self._latest_key
        plan = self._plan(trace, key)
        result = self.call(plan, key, args, kwargs, leaves, arrays, trace.captured)
        self._note(trace, key, previous, changed)
        return result

    def _note(self, trace: Trace, key: Key, previous: Key | None, changed: str | None) -> None:
        """Count the reason for a trace."""
        if obstacle := trace.effects.obstacle:
            self._reasons[obstacle] += 1
            if trace.effects.recurs or self._reasons[obstacle] >= max(2, self.calls):
                self._warn(f"is traced again at each call, which is slow, because it {obstacle}")
            self._count(f"it {obstacle}")
        elif previous is not None:
            self._count(f"of changes to {f'`{changed}`' if changed else _difference(previous, key)}")

    def call(
        self, plan: Plan, key: Key, args: Any, kwargs: Any, leaves: list[Any], arrays: list[Value],
        captured: list[Value],
    ) -> Any:  # fmt: skip
        setters = plan.setters((args, kwargs))
        result = plan.result(leaves, arrays, captured)
        if plan.calls_back_early and plan.is_replayable and type(changed := plan.guard()) is str:
            self._require_same_graph(plan, changed, key, Trace(self.f, args, kwargs), captured)
        if setters:
            result, values = result
            for assign, value in zip(setters, values):
                assign(value)
        return result

    def _plan(self, trace: Trace, key: Key) -> Plan:
        plan = Plan(trace, self._run(trace, key), None if trace.has_only_text_keys else dict_keys(key[0]))
        self._keep(plan, key)
        return plan

    def _keep(self, plan: Plan, key: Key) -> None:
        with self._lock:
            self._latest_key = key
            if plan.is_replayable:
                self.by_key[key] = [plan, *self.by_key.pop(key, [])][:_MOST_PLANS]
                if len(self.by_key) > _MOST_KEYS:
                    del self.by_key[next(iter(self.by_key))]

    def _run(self, trace: Trace, key: Key) -> Run:
        """A trace that is repeated mostly gives the same graph, which need not be lowered again."""
        if key != self._latest_key or any(x.operation is table.callback for x in trace.computation.nodes):
            return runnable(trace.computation, self._workspaces, trace.replaced, self._flushes)
        signature, latest = trace.signature(), self._latest_run
        if latest is None or latest[0] != signature:
            latest = self._latest_run = (
                signature,
                runnable(trace.computation, self._workspaces, trace.replaced, self._flushes),
            )
        return latest[1]

    def _require_same_graph(
        self, plan: Plan, changed: str, key: Key, again: Trace, captured: list[Value]
    ) -> None:
        """A trace does not run the callbacks, so all that came after them has seen the old state."""
        if again.signature() != plan.signature or not all(map(_are_equal, again.captured, captured)):
            raise callbacks.changing(changed)
        self._plan(again, key)
        self._count(f"of changes to `{changed}`")

    def _count(self, reason: str) -> None:
        self._reasons[reason] += 1
        patience = _PATIENCE_WITH_SHAPES if reason.endswith(_SHAPES) else _PATIENCE
        if (count := self._reasons[reason]) >= patience and 4 * count >= self.calls:
            self._warn(
                f"has been traced {count} times in {self.calls} calls, which is slow, because {reason}"
            )

    def _warn(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"compile: {getattr(self.f, '__qualname__', 'the function')} {problem}.\n"
                f"  Pass what changes as an argument: {self.what_varies}.",
                stacklevel=len(library_frames()),
            )


def _difference(old: Key, new: Key) -> str:
    if old[:2] == new[:2]:
        for path, before, now in zip(new[0].paths(), old[2:], new[2:]):
            is_array = type(now) is tuple and type(now[0]) is tuple
            if before != now and not is_array:
                place = path[0] if new[1] else path[1]
                return f"the argument {place + 1 if type(place) is int else place}, a constant of its plans"
    return _SHAPES


def _are_equal(x: Value, y: Value) -> bool:
    download = spec_of(x).device.download
    return x is y or np.array_equal(download(x), download(y), equal_nan=True)
