"""The running Julia. It starts at the first request, and again after it has stopped."""

import atexit
import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from devicerules.julia import discovery, wire
from devicerules.julia.wire import JuliaError
from devicerules_gpu.errors import Line, users_line


class File(NamedTuple):
    key: str
    path: str
    text: str


class Session:
    def __init__(self) -> None:
        self.transport, self.open = discovery.connect(), True
        self._loaded: set[str] = set()
        self.released: deque[int] = deque()
        """Pullbacks that Python has dropped. The next request tells Julia."""
        try:
            self.request("Loading DeviceRules", "start", str(discovery.packages() / "rules" / "load.jl"))
        except BaseException:
            self.close()
            raise

    def request(self, subject: str, command: str, *arguments: Any) -> Any:
        """The result of a command of server.jl. `subject` starts the message of an error."""
        with _lock:
            if not self.open:
                raise JuliaError(
                    f"{subject}: the Julia process that held its pullback has stopped.",
                    "Run the forward pass again.",
                )
            if not self.transport.serves_this_thread():
                raise JuliaError(
                    f"{subject}: under juliacall, a pullback from the main thread must be called there.",
                    "Run both passes on one thread, or set DEVICERULES_JULIA_TRANSPORT=process.",
                )
            released = tuple([self.released.popleft() for _ in range(len(self.released))])
            message = wire.encode((released, command, arguments))
            try:
                failure, result = self.transport.exchange(*message)
            except BaseException:  # after Ctrl-C too: the next reply would answer this request
                self.close()
                raise
        if failure is None:
            return result
        problem, path, number = failure
        if path is None:
            raise JuliaError(f"{subject}: {problem}")
        raise JuliaError(f"{subject}: {problem}", f"from {users_line()}", Line(path, int(number)))

    def load(self, file: File) -> tuple[str, bool]:
        """Run a file. Gives the Python for its rules, and whether that depends on its text alone."""
        result = self.request(os.path.basename(file.path), "load", *file)
        self._loaded.add(file.key)
        return result

    def require(self, files: Sequence[File]) -> tuple[str, ...]:
        """Load those of the files that this Julia lacks. Gives their keys, the last file's first."""
        with _lock:
            for file in files:
                if file.key not in self._loaded:
                    self.load(file)
        return tuple([file.key for file in reversed(files)])

    def close(self) -> None:
        self.open = False
        self.transport.close()


class Pullback:
    """A pullback that Julia keeps for as long as this object lives."""

    _next_handle = itertools.count().__next__

    def __init__(self, session: Session, name: str) -> None:
        self.session, self.name, self.handle = session, name, self._next_handle()
        weakref.finalize(self, session.released.append, self.handle)

    def __call__(self, delta: Any, positions: Sequence[int]) -> tuple[Any, ...]:
        return self.session.request(self.name, "pull", self.handle, delta, tuple(positions))


def rrule(files: Sequence[File], name: str, args: Sequence[Any], keywords: Any = ()) -> tuple[Any, Pullback]:
    session = current()
    keys, pullback = session.require(files), Pullback(session, name)
    return session.request(name, "rrule", pullback.handle, keys, name, tuple(args), keywords), pullback


_lock = threading.RLock()
_sessions: list[Session] = []
"""One Julia serves everyone, except that other threads need a child beside an embedded one."""


def current() -> Session:
    with _lock:
        _sessions[:] = [session for session in _sessions if session.open]
        if not any(session.transport.serves_this_thread() for session in _sessions):
            _sessions.append(Session())
        return next(session for session in _sessions if session.transport.serves_this_thread())


@atexit.register
def stop() -> None:
    while _sessions:
        _sessions.pop().close()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    while _sessions:
        session = _sessions.pop()
        session.open = False
        session.transport.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
