"""The two ways to reach Julia: inside this process through juliacall, or as a child process."""

import contextlib
import importlib
import os
import subprocess
import sys
import threading
from math import prod
from pathlib import Path
from typing import IO, Any, Protocol, cast

import numpy as np

from devicerules.julia import wire
from devicerules.julia.wire import JuliaError
from devicerules_gpu.shapes import Shape

SERVER = Path(__file__).with_name("server.jl")
INSTALL = "Install Julia 1.10 or later, and put it on PATH or name it in DEVICERULES_JULIA."
SECONDS_TO_START = 120.0


class Transport(Protocol):
    def exchange(self, text: str, arrays: list[np.ndarray]) -> Any:
        """Send a message and return the reply. After an exception the transport is of no more use."""

    def serves_this_thread(self) -> bool: ...

    def close(self) -> None: ...

    def disown(self) -> None:
        """In a forked process: let go, and leave Julia to the parent."""


class Embedded:
    """Julia reads NumPy's memory, and NumPy reads Julia's."""

    def __init__(self) -> None:
        julia = importlib.import_module("juliacall")
        self._exchange = julia.Base.include(julia.newmodule("DeviceRulesPython"), str(SERVER))

    def exchange(self, text: str, arrays: list[np.ndarray]) -> Any:
        # Julia counts strides in elements.
        arrays = [
            x if x.flags.aligned and not any(n % x.itemsize for n in x.strides) else x.copy() for x in arrays
        ]
        layouts = [n for x in arrays for n in (x.ctypes.data, *[step // x.itemsize for step in x.strides])]
        text, *results = self._exchange(text, " ".join(map(str, layouts)), arrays)
        return wire.decode(text, lambda dtype, shape: np.asarray(results.pop(0)).view(dtype).reshape(shape))

    @staticmethod
    def serves_this_thread() -> bool:
        """On any other, Julia's collector would wait for ever for the main thread to stop."""
        return threading.current_thread() is threading.main_thread()

    def close(self) -> None:
        pass

    disown = close


# Waits for its input to close, as it does however Python ends, and then kills a group of processes.
_GUARD = """
import contextlib, os, sys
sys.stdin.read()
with contextlib.suppress(OSError):
    getattr(os, "killpg", os.kill)(int(sys.argv[1]), 9)
"""


class GuardedProcess(subprocess.Popen[bytes]):
    """A process that does not outlive Python, and whose own children do not outlive it."""

    def __init__(self, command: list[str], **options: Any) -> None:
        # Sessions of their own keep Ctrl-C at a prompt from reaching them.
        super().__init__(command, start_new_session=True, **options)
        self.guard = subprocess.Popen(
            [sys.executable, "-ISc", _GUARD, str(self.pid)], stdin=subprocess.PIPE, start_new_session=True
        )
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        self.wait()
        self.guard.communicate()


class Child:
    """Arrays follow their line through a pipe, in column-major order."""

    def __init__(self, executable: str) -> None:
        command = [executable, "--startup-file=no", str(SERVER)]
        try:
            self.process = GuardedProcess(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise JuliaError(f"Julia could not be started: {error}.", INSTALL) from None
        self._input, self._output = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)
        deadline = threading.Timer(SECONDS_TO_START, self.process.kill)
        deadline.start()
        try:
            if not any(line.strip() == b"devicerules is ready" for line in self._output):
                raise JuliaError(f"{executable} did not start as Julia does ({self._status()}).", INSTALL)
        except BaseException:
            self.close()
            raise
        finally:
            deadline.cancel()

    def _status(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        code = self.process.returncode
        return f"killed by signal {-code}" if code and code < 0 else f"exit status {code}"

    def exchange(self, text: str, arrays: list[np.ndarray]) -> Any:
        try:
            self._input.write(f"{text}\n".encode())
            for array in arrays:
                self._input.write(array.tobytes("F"))
            self._input.flush()
            if not (line := self._output.readline()).endswith(b"\n"):
                raise EOFError
            return wire.decode(line.decode(), self._fetch)
        except (OSError, EOFError):
            raise JuliaError(
                f"The Julia process stopped ({self._status()}).",
                "Call again: that starts a new one, and loads the included files into it.",
            ) from None

    def _fetch(self, dtype: np.dtype[Any], shape: Shape) -> np.ndarray:
        content = np.empty(prod(shape) * dtype.itemsize, np.uint8)
        if self._output.readinto(content) < content.size:  # type: ignore[attr-defined]
            raise EOFError
        return content.view(dtype).reshape(shape, order="F")

    def serves_this_thread(self) -> bool:
        return True

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in (self._input, self._output):
            with contextlib.suppress(OSError):
                pipe.close()

    def disown(self) -> None:
        # Another thread may have held a pipe's lock at the fork, so only the descriptors are touched.
        with open(os.devnull, "r+b") as nowhere:
            for pipe in (self._input, self._output, self.process.guard.stdin):
                if pipe is not None and not pipe.closed:
                    os.dup2(nowhere.fileno(), pipe.fileno(), inheritable=False)
