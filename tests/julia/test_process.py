"""Finding Julia, and the life of the child process."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import devicerules as dr
from devicerules.julia import JuliaError, discovery, session, transports
from support import assert_close, run_python

pytestmark = pytest.mark.skipif(os.name == "nt", reason="these tests use POSIX signals and scripts")
FUNCTIONS = Path(__file__).with_name("functions.jl")


@pytest.fixture(scope="module")
def transport():
    return "process"


@pytest.fixture
def fresh(monkeypatch):
    """No Julia is running yet."""
    monkeypatch.setattr(session, "_sessions", [])
    monkeypatch.setenv("DEVICERULES_JULIA_TRANSPORT", "process")
    yield
    session.stop()


def child():
    return session.current().transport.process


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_importing_starts_nothing():
    loaded = "[name for name in ('juliacall', 'juliapkg') if name in sys.modules]"
    assert (
        run_python(f"import sys, devicerules as dr; print({loaded}, dr.julia.session._sessions)") == "[] []"
    )


@pytest.mark.parametrize(
    ("body", "problem"),
    [(None, "was not found"), ("exit 7", "exit status 7"), ("exec sleep 600", "did not start as Julia does")],
)
def test_a_missing_or_broken_julia(fresh, monkeypatch, tmp_path, body, problem):
    monkeypatch.setenv("DEVICERULES_JULIA", script(tmp_path / "julia", body) if body else "absent")
    monkeypatch.setattr(transports, "SECONDS_TO_START", 1)
    with pytest.raises(JuliaError, match=f"(?s){problem}.*Install Julia"):
        dr.julia.function("sum")


def test_the_call_after_a_missing_julia(julia, executable, fresh, monkeypatch):
    monkeypatch.setenv("DEVICERULES_JULIA", "absent")
    with pytest.raises(JuliaError):
        julia.function("sum")
    monkeypatch.setenv("DEVICERULES_JULIA", executable)
    assert julia.function("sum")(np.ones(3)) == 3


def test_juliapkg_is_the_last_resort(executable, fresh, monkeypatch, tmp_path):
    monkeypatch.delenv("DEVICERULES_JULIA", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "juliapkg.py").write_text("raise OSError('no network')")
    with pytest.raises(JuliaError, match="not found on PATH.*no network"):
        dr.julia.function("sum")
    (tmp_path / "juliapkg.py").write_text(f"executable = lambda: {executable!r}")
    assert dr.julia.function("sum")(np.ones(3)) == 3


@pytest.mark.parametrize("failure", ["raise OSError('no registry')", "import time; time.sleep(600)"])
def test_without_pythoncall_the_child_takes_over(julia, fresh, monkeypatch, tmp_path, failure):
    (tmp_path / "juliacall.py").write_text(f"open({str(tmp_path / 'tries')!r}, 'a').write('x')\n{failure}")
    for name in ("PYTHONPATH", "DEVICERULES_CACHE_DIR", "PYTHON_JULIAPKG_EXE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("DEVICERULES_JULIA_TRANSPORT")
    monkeypatch.setattr(discovery, "SECONDS_TO_INSTALL", 2)
    for _ in range(2):
        with pytest.warns(UserWarning, match="juliacall could not start: (OSError: no registry|it had not)"):
            assert julia.function("sum")(np.ones(3)) == 3
        session.stop()
    assert (tmp_path / "tries").read_text() == "x"
    monkeypatch.setenv("DEVICERULES_JULIA_TRANSPORT", "juliacall")
    with pytest.raises(JuliaError, match="juliacall could not start"):
        julia.function("sum")


def test_killed_between_calls(functions):
    rowsquares, x = functions("rowsquares"), np.ones((2, 3))
    _, pullback = dr.vjp(rowsquares, x)
    child().kill()
    with pytest.raises(JuliaError, match="stopped .killed by signal 9"):
        rowsquares(np.ones((1000, 1000)))
    assert_close(rowsquares(x), [3, 3])
    with pytest.raises(JuliaError, match="held its pullback has stopped"):
        pullback(np.ones(2))


@pytest.mark.parametrize("error", [JuliaError, KeyboardInterrupt])
def test_killed_or_interrupted_during_a_call(functions, tmp_path, error):
    spin, process, marker = functions("spin"), child(), tmp_path / "spinning"

    def strike():
        eventually(marker.exists)
        process.kill() if error is JuliaError else signal.pthread_kill(
            threading.main_thread().ident, signal.SIGINT
        )

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=strike).start()
    with pytest.raises(error):
        spin(str(marker))
    signal.signal(signal.SIGINT, handler)
    assert process.poll() is not None
    assert functions("same")(2.0) == 2


def test_an_exit_that_leaves_a_process_behind(functions):
    with pytest.raises(JuliaError, match="exit status 3"):
        functions("abandon")()


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "function('spin')('spinning')"])
def test_no_child_outlives_python(julia, tmp_path, ending):
    code = f"""
        import os, sys, devicerules as dr
        dr.julia.include({str(FUNCTIONS)!r})
        function = dr.julia.function
        print(function("getpid")(), flush=True)
        {ending}
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as python:
        assert int(python.stdout.readline()) != python.pid
        if "spin" in ending:
            eventually((tmp_path / "spinning").exists)
            python.kill()
        python.communicate(timeout=60)  # Julia shares that stderr, which closes only when it is gone


def test_a_forked_process_gets_its_own_julia(julia):
    code = """
        import os, devicerules as dr
        getpid = dr.julia.function("getpid")
        first = getpid()
        if os.fork() == 0:
            raise SystemExit(int(getpid() == first))
        print(os.wait()[1], getpid() == first)
    """
    assert run_python(code) == "0 True"


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"JULIA_NUM_THREADS": "4"}, "threads: 1"),
        ({"PYTHON_JULIACALL_THREADS": "4"}, "can crash without"),
        ({"PYTHON_JULIACALL_THREADS": "4", "PYTHON_JULIACALL_HANDLE_SIGNALS": "yes"}, "threads: 4"),
    ],
)
def test_an_embedded_julia_gets_threads_only_with_its_signal_handlers(tmp_path, settings, problem):
    (tmp_path / "juliacall.py").write_text(
        "import os; raise OSError('threads: ' + os.environ['PYTHON_JULIACALL_THREADS'])"
    )
    environment = {name: value for name, value in os.environ.items() if "JULIA" not in name} | settings
    environment |= {"PYTHONPATH": str(tmp_path), "DEVICERULES_JULIA_TRANSPORT": "juliacall"}
    code = f"""
        import sys
        sys.path[:0] = {sys.path}
        from devicerules.julia import JuliaError, discovery
        try:
            discovery.connect()
        except JuliaError as error:
            print(error)
    """
    assert problem in run_python(code, env=environment)
