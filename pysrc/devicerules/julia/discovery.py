"""Finds Julia and the Julia packages, and chooses a transport."""

import datetime
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import warnings
from pathlib import Path

from devicerules.julia.transports import INSTALL, Child, Embedded, GuardedProcess, Transport
from devicerules.julia.wire import JuliaError
from devicerules_gpu.targets import cache

SECONDS_TO_INSTALL = 600.0
_IMPORTED_BY = os.getpid()
_failed_imports: list[Exception] = []


def packages() -> Path:
    """The folder that holds jl/ and rules/: in the wheel, or else the checkout."""
    here = Path(__file__).resolve().parent
    return here / "packages" if (here / "packages" / "rules").is_dir() else here.parents[2]


def connect() -> Transport:
    choice = os.environ.get("DEVICERULES_JULIA_TRANSPORT", "")
    if choice not in ("", "juliacall", "process"):
        raise JuliaError(f"DEVICERULES_JULIA_TRANSPORT is {choice!r}.", "Set it to juliacall or process.")
    executable = _installed()
    # An embedded Julia does not survive a fork.
    forked = "juliacall" in sys.modules and os.getpid() != _IMPORTED_BY
    if choice != "process" and not forked and Embedded.serves_this_thread():
        try:
            return _embedded(executable, retry=choice == "juliacall")
        except Exception as error:
            problem = f"juliacall could not start: {error}"
            fix = "Set DEVICERULES_JULIA_TRANSPORT=process to run Julia as a child process"
            if choice:
                raise JuliaError(problem, f"{fix}.") from None
            child = Child(executable or _from_juliapkg())
            warnings.warn(f"{problem}\n{fix} without trying juliacall first.", stacklevel=2)
            return child
    return Child(executable or _from_juliapkg())


def _installed() -> str | None:
    named = os.environ.get("DEVICERULES_JULIA")
    found = shutil.which(named or "julia")
    if named and not found:
        raise JuliaError(f"Julia was not found: DEVICERULES_JULIA is {named!r}.", INSTALL)
    return found


def _from_juliapkg() -> str:
    worked, last_line = _trial("import juliapkg; print(juliapkg.executable())")
    if not worked:
        raise JuliaError(
            f"Julia was not found on PATH, and juliapkg could not supply it: {last_line}", INSTALL
        )
    return last_line


def _embedded(executable: str | None, retry: bool) -> Embedded:
    """A first import installs packages and may crash, so another interpreter tries it, once a day."""
    if _failed_imports:  # a process can initialise Julia only once
        raise _failed_imports[0]
    if "juliacall" not in sys.modules:
        _keep_to_one_thread()
        if executable:
            os.environ.setdefault("PYTHON_JULIAPKG_EXE", executable)
        settings = sorted(item for item in os.environ.items() if "JULIA" in item[0])
        key = hashlib.sha256(repr((sys.prefix, settings, datetime.date.today())).encode()).hexdigest()
        problem = cache.load("juliacall", key)
        if problem is None or (problem and retry):
            worked, last_line = _trial("import juliacall")
            problem = b"" if worked else last_line.encode()
            cache.save("juliacall", key, problem)
        if problem:
            raise RuntimeError(problem.decode())
    try:
        return Embedded()
    except Exception as error:
        _failed_imports.append(error)
        raise


def _keep_to_one_thread() -> None:
    """juliacall obeys JULIA_NUM_THREADS, but leaves off the signal handlers without which threads crash."""
    threads = os.environ.setdefault("PYTHON_JULIACALL_THREADS", "1")
    if threads != "1" and os.environ.get("PYTHON_JULIACALL_HANDLE_SIGNALS") != "yes":
        raise RuntimeError(
            f"PYTHON_JULIACALL_THREADS={threads} can crash without PYTHON_JULIACALL_HANDLE_SIGNALS=yes"
        )


def _trial(code: str) -> tuple[bool, str]:
    """Whether `code` runs in another interpreter, and the last line of its output."""
    notice = threading.Timer(15, lambda: print("devicerules: setting Julia up...", file=sys.stderr))
    with tempfile.TemporaryFile() as log:
        process = GuardedProcess(
            [sys.executable, "-uc", code], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        notice.start()
        try:
            status = process.wait(SECONDS_TO_INSTALL)
        except subprocess.TimeoutExpired:
            return False, f"it had not finished after {SECONDS_TO_INSTALL:.0f} seconds"
        finally:
            notice.cancel()
            process.kill()
        log.seek(0)
        lines = log.read().decode(errors="replace").strip().splitlines()
        return status == 0, lines[-1] if lines else f"exit status {status}"
