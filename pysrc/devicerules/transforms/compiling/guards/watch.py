"""Watches a trace as a profiler would: which of the user's functions start, and where their arrays go."""

import datetime
import gc
import inspect
import logging
import os
import random
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

from devicerules.core.hooks import caller_of, is_relay
from devicerules.core.libraries import is_ours, is_standard
from devicerules.transforms.compiling.guards import contents
from devicerules.transforms.compiling.guards.bytecode import Name, Site, reading
from devicerules.transforms.compiling.guards.state import State, Thing
from devicerules_gpu.devices import device_of_type
from devicerules_gpu.errors import Line

_CLOCKS = "time time_ns perf_counter perf_counter_ns monotonic monotonic_ns process_time localtime gmtime"
_OUTSIDE: dict[Any, str] = {getattr(time, name): "reads the clock" for name in _CLOCKS.split()}
_OUTSIDE |= dict.fromkeys(
    [datetime.datetime.now, datetime.datetime.utcnow, datetime.date.today], "reads the clock"
)
_OUTSIDE |= dict.fromkeys(
    [open, os.open, os.stat, os.listdir, os.scandir, np.fromfile], "uses the file system"
)
_OUTSIDE |= {os.urandom: "draws from an unseeded generator", input: "reads input"}
"""Built-in functions whose result no guard could foretell."""
_OUTSIDE_MODULES = dict.fromkeys(
    "asyncio concurrent multiprocessing queue socket subprocess".split(),
    "works with another thread or process",
)
_BYSTANDERS = frozenset({"importlib", "_frozen_importlib", "linecache", "logging", "warnings"})
"""What these modules do for themselves reaches no result."""


def running_watch() -> "Watch | None":
    return getattr(sys.getprofile(), "watch", None)


@contextmanager
def unwatched() -> Iterator[None]:
    """For work that runs none of the user's code, and that a watch would slow severalfold."""
    if running_watch() is None:
        yield
        return
    hook, counter = sys.getprofile(), sys.gettrace()
    sys.setprofile(None)
    sys.settrace(None if counter is _no_tracing else counter)
    try:
        yield
    finally:
        sys.settrace(counter)
        sys.setprofile(hook)


class Watch:
    counts_turns = True

    def __init__(self, roots: Iterable[Any], state: State | None = None) -> None:
        self.state, self.generators = state or State(), contents.of_global_generators()
        for root in roots:
            self.state.add(root)
        self.outside: str | None = None
        """What the function did that reaches beyond the process's own variables."""
        self.aliases: dict[Thing, set[Name]] = defaultdict(set)
        """The parameters that each thing was passed as."""
        self.gathered: set[Thing] = set()
        """The things that were passed as `*args`, where no name follows them."""
        self.folded: set[Thing] = set()
        """The arrays whose elements have decided what the graph is."""
        self.starts: Counter[CodeType] = Counter()
        self.received: dict[Site, dict[int, set[Thing]]] = defaultdict(lambda: defaultdict(set))
        """For each run of a site, what it gave to the graph or to a user's function."""
        self.turns: Counter[Site] = Counter()
        """How often each site in a loop has run. It is empty if a debugger keeps us from counting."""
        self.logs: list[tuple[Any, str, Line]] = []
        """What the bodies of loops and branches have appended to, with their names and lines."""
        self._has_drawn = False  # from the module random
        self._serials: dict[int, int] = {}  # by the ids of the user's frames
        self._importing: FrameType | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        before, hook, was_collecting = sys.getprofile(), self._hook(), gc.isenabled()
        gc.disable()  # a collection runs other code's finalisers, which would pass for the function's work
        hook.watch = self  # type: ignore[attr-defined]
        sys.setprofile(hook)
        try:
            yield
        finally:
            if sys.getprofile() is not hook:
                self.outside = "starts or stops a profiler"
            getattr(before, "enable", lambda: sys.setprofile(before))()  # cProfile's is no function
            if self.counts_turns and sys.gettrace() is _no_tracing:
                sys.settrace(None)
            if was_collecting:
                gc.enable()
            self.state.add_imports()
            # Servers such as Dask's draw from it on their own threads, which is none of the function's doing.
            if not self._has_drawn and id(random) not in self.state.things:
                del self.generators[contents.PYTHONS_GENERATOR]

    def captured(self, array: Any) -> None:
        """Note that the graph takes a plain array, at the site that the user's code has reached."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code not in self.starts:
            frame = frame.f_back
        self._receive(frame, self.owners(array))

    def read(self, array: Any) -> None:
        self.folded.update(self.owners(array))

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
        users, relays = self._serials, set[int]()

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            if id(frame.f_globals) in ours:
                if event == "call" and (id(back := frame.f_back) in users or id(back) in relays):
                    self._handed_over(frame, only_trees=True)
            elif self._importing:
                self._importing = None if event == "return" and frame is self._importing else self._importing
            elif event == "call":
                if is_ours(frame.f_globals.get("__name__")) and "__users_code__" not in frame.f_globals:
                    if not is_relay(frame):  # what that calls is heeded
                        ours.add(id(frame.f_globals))
                        hook(frame, event, argument)
                    elif id(frame.f_back) in users or id(frame.f_back) in relays:
                        relays.add(id(frame))
                else:
                    self._called(frame)
            elif event == "return":
                users.pop(id(frame), None)
                relays.discard(id(frame))
            elif event == "c_call":
                if argument in _OUTSIDE and not (argument is open and _only_writes(frame)):
                    self._reached_outside(frame, _OUTSIDE[argument])
                elif argument.__self__ is _RANDOM:
                    self._has_drawn = True

        return hook

    def _called(self, frame: FrameType) -> None:
        module = str(frame.f_globals.get("__name__"))
        self._has_drawn |= module == "random"
        if module.endswith("importlib._bootstrap") and frame.f_code.co_name == "_find_and_load":
            self._importing = frame
        elif not is_standard(module) or "__users_code__" in frame.f_globals:
            self._started(frame)
        elif module.startswith("cupy.random"):
            self._reached_outside(frame, "draws from cupy.random")
        elif frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            self._reached_outside(frame, _OUTSIDE[os.urandom])
        elif module == "threading" and frame.f_code.co_name in ("start", "join", "wait"):
            self._reached_outside(frame, _OUTSIDE_MODULES["queue"])
        elif frame.f_code in _LEVELS and id(frame.f_back) in self._serials:
            self.state.add_answer(frame.f_locals["self"].getEffectiveLevel, "the level of a logger")
        elif frame.f_code is _ENVIRONMENT:
            self.state.add(os.environ, "os.environ")
            self.state.open([os.environ], only_trees=False)
        elif id(caller_of(frame)) in self._serials:
            self.outside = self.outside or _OUTSIDE_MODULES.get(module.partition(".")[0])
            self._handed_over(frame, only_trees=False)

    def _started(self, frame: FrameType) -> None:
        code = frame.f_code
        if code not in self.starts or id(frame.f_globals) not in self.state.scopes:
            self.state.start(reading(code), frame.f_globals)
        self.starts[code] += 1
        self._serials[id(frame)] = self.starts[code]
        self._count_turns(frame)
        variables = frame.f_locals
        for name in _parameters(code):
            owners = self.owners(variables.get(name))
            for thing in owners:
                self.aliases[thing] |= (
                    {(code, name), ("cell", name)} if name in code.co_cellvars else {(code, name)}
                )
            self._receive(caller_of(frame), owners)
        if code.co_flags & inspect.CO_VARARGS:
            rest = variables.get(code.co_varnames[len(_parameters(code))])
            self.gathered.update(*map(self.owners, rest if type(rest) is tuple else ()))

    def _receive(self, frame: FrameType | None, things: list[Thing]) -> None:
        if things and frame and id(frame) in self._serials:
            site = reading(frame.f_code).site_at(frame.f_lasti)
            self.received[site][self.turns[site] or self._serials[id(frame)]].update(things)

    def runs(self, site: Site) -> int | None:
        """At most how often the site has run, if that is known."""
        return self.turns.get(site) if site in reading(site.code).looped.values() else self.starts[site.code]

    def _count_turns(self, frame: FrameType) -> None:
        """Tracing slows every call, so it starts only once a loop may take a plain array."""
        if not (self.counts_turns and self.state.has_arrays) or not (sites := reading(frame.f_code).looped):
            return
        if sys.gettrace() not in (None, _no_tracing):
            return

        def count(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "opcode" and frame.f_lasti in sites:
                self.turns[sites[frame.f_lasti]] += 1
            return count

        frame.f_trace_opcodes = True  # Python 3.12 needs this before `settrace`, and 3.13 after it
        sys.settrace(_no_tracing)
        frame.f_trace, frame.f_trace_opcodes, frame.f_trace_lines = count, True, False

    def _handed_over(self, frame: FrameType, only_trees: bool) -> None:
        self.state.open(list(frame.f_locals.values()), only_trees)

    def _reached_outside(self, frame: FrameType | None, what: str) -> None:
        while frame and id(frame) not in self._serials:
            module = str(frame.f_globals.get("__name__"))
            if (is_ours(module) and not is_relay(frame)) or module.partition(".")[0] in _BYSTANDERS:
                return
            frame = frame.f_back
        self.outside = self.outside or what


_LEVELS = logging.Logger.isEnabledFor.__code__, logging.Logger.getEffectiveLevel.__code__
_RANDOM = inspect.getattr_static(random, "random").__self__
_ENVIRONMENT = type(os.environ).__getitem__.__code__


def _only_writes(frame: FrameType) -> bool:
    """Whether the file that this frame is opening is a log, as far as its mode can be seen."""
    code = reading(frame.f_code)
    modes = [*code.last_constants(code.site_at(frame.f_lasti)), frame.f_locals.get("mode")]
    return any(type(mode) is str and re.fullmatch("[wax][bt]?", mode) for mode in modes)


def _no_tracing(frame: FrameType, event: str, argument: Any) -> None:
    """Python calls a frame's own trace function only while the thread has one too."""


@cache
def _parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
