"""Watches a trace as a profiler would: which of the user's functions start, and where their arrays go."""

import datetime
import gc
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

from devicerules.core.libraries import is_ours, is_standard
from devicerules.transforms.compiling.guards import contents
from devicerules.transforms.compiling.guards.bytecode import Name, Site, reading
from devicerules.transforms.compiling.guards.state import State, Thing
from devicerules_gpu.devices import device_of_type

_CLOCKS = "time time_ns perf_counter perf_counter_ns monotonic monotonic_ns process_time localtime gmtime"
_OUTSIDE: dict[Any, str] = {getattr(time, name): "reads the clock" for name in _CLOCKS.split()}
_OUTSIDE |= dict.fromkeys([datetime.datetime.now, datetime.date.today], "reads the clock")
_OUTSIDE |= dict.fromkeys([open, os.open, os.stat, os.listdir, os.scandir], "uses the file system")
_OUTSIDE |= {os.urandom: "draws from an unseeded generator", input: "reads input"}
"""Built-in functions whose result no guard could foretell."""
_OUTSIDE_MODULES = dict.fromkeys(
    "asyncio concurrent multiprocessing queue socket subprocess threading".split(),
    "works with another thread or process",
)
_BYSTANDERS = frozenset({"importlib", "_frozen_importlib", "linecache", "logging", "warnings"})
"""What these modules do for themselves reaches no result."""


class Watch:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.state, self.generators = State(), contents.of_global_generators()
        for root in roots:
            self.state.add(root)
        self.outside: str | None = None
        """What the function did that reaches beyond the process's own variables."""
        self.aliases: dict[Thing, set[Name]] = defaultdict(set)
        """The parameters that each thing was passed as."""
        self.starts: Counter[CodeType] = Counter()
        self.received: dict[Site, dict[int, set[Thing]]] = defaultdict(lambda: defaultdict(set))
        """For each start of a site's function, what the site gave to the graph or to a user's function."""
        self.has_temporaries = False
        """Whether the graph got any array or NumPy scalar that plain code had made."""
        self._serials: dict[int, int] = {}  # by the ids of the user's frames
        self._importing: FrameType | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        before, hook, was_collecting = sys.getprofile(), self._hook(), gc.isenabled()
        gc.disable()  # a collection runs other code's finalisers, which would pass for the function's work
        sys.setprofile(hook)
        try:
            yield
        finally:
            if sys.getprofile() is not hook:
                self.outside = "starts or stops a profiler"
            getattr(before, "enable", lambda: sys.setprofile(before))()  # cProfile's is no function
            if was_collecting:
                gc.enable()
            self.state.add_imports()

    def captured(self, array: Any) -> None:
        """Note that the graph takes a plain array, at the site that the user's code has reached."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code not in self.starts:
            frame = frame.f_back
        self._receive(frame, owners := self.owners(array))
        self.has_temporaries |= not owners

    def owners(self, x: Any) -> list[Thing]:
        """The thing that `x` is, or else the arrays that it is a view of."""
        things = self.state.things
        if id(x) in things:
            return [things[id(x)]]
        device = device_of_type(type(x))
        if device is None or (base := getattr(x, "base", None)) is None:
            return []
        if id(base) in things and device_of_type(type(base)):
            return [things[id(base)]]
        views = [each for each in things.values() if type(each.value) is type(x) and each.value.base is base]
        return [each for each in views if device.overlap(each.value, x)]

    def _hook(self) -> Callable[[FrameType, str, Any], None]:
        """It runs for every call of the trace, so it turns the library's own away at once."""
        ours: set[int] = set()  # the ids of their modules' variables
        users = self._serials

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            if id(frame.f_globals) in ours:
                if event == "call" and id(frame.f_back) in users:
                    self._handed_over(frame, only_trees=True)
            elif self._importing:
                self._importing = None if event == "return" and frame is self._importing else self._importing
            elif event == "call":
                if is_ours(frame.f_globals.get("__name__")) and "__users_code__" not in frame.f_globals:
                    ours.add(id(frame.f_globals))
                    hook(frame, event, argument)
                else:
                    self._called(frame)
            elif event == "return":
                users.pop(id(frame), None)
            elif event == "c_call" and argument in _OUTSIDE:
                self._reached_outside(frame, _OUTSIDE[argument])

        return hook

    def _called(self, frame: FrameType) -> None:
        module = str(frame.f_globals.get("__name__"))
        if module.endswith("importlib._bootstrap") and frame.f_code.co_name == "_find_and_load":
            self._importing = frame
        elif not is_standard(module) or "__users_code__" in frame.f_globals:
            self._started(frame)
        elif module.startswith("cupy.random"):
            self._reached_outside(frame, "draws from cupy.random")
        elif frame.f_code is _ENVIRONMENT:
            self.state.add(os.environ, "os.environ")
            self.state.open([os.environ], only_trees=False)
        elif id(frame.f_back) in self._serials:
            self.outside = self.outside or _OUTSIDE_MODULES.get(module.partition(".")[0])
            self._handed_over(frame, only_trees=False)

    def _started(self, frame: FrameType) -> None:
        code = frame.f_code
        if code not in self.starts or id(frame.f_globals) not in self.state.scopes:
            self.state.start(reading(code), frame.f_globals)
        self.starts[code] += 1
        self._serials[id(frame)] = self.starts[code]
        variables = frame.f_locals
        for name in _parameters(code):
            owners = self.owners(variables.get(name))
            for thing in owners:
                self.aliases[thing] |= (
                    {(code, name), ("cell", name)} if name in code.co_cellvars else {(code, name)}
                )
            self._receive(frame.f_back, owners)

    def _receive(self, frame: FrameType | None, things: list[Thing]) -> None:
        if things and frame and id(frame) in self._serials:
            site = reading(frame.f_code).site_at(frame.f_lasti)
            self.received[site][self._serials[id(frame)]].update(things)

    def _handed_over(self, frame: FrameType, only_trees: bool) -> None:
        given = list(frame.f_locals.values())
        self.state.open(given, only_trees)
        self.has_temporaries |= any(isinstance(x, np.generic) for x in given)

    def _reached_outside(self, frame: FrameType | None, what: str) -> None:
        while frame and id(frame) not in self._serials:
            module = str(frame.f_globals.get("__name__"))
            if is_ours(module) or module.partition(".")[0] in _BYSTANDERS:
                return
            frame = frame.f_back
        self.outside = self.outside or what


_ENVIRONMENT = type(os.environ).__getitem__.__code__


@cache
def _parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
