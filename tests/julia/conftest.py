"""These tests use the child process. test_juliacall.py runs them again with the other transport."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

import devicerules as dr
from devicerules.julia import files, session


@pytest.fixture(scope="session")
def transport():
    return os.environ.get("DEVICERULES_TEST_TRANSPORT", "process")


@pytest.fixture(scope="session")
def executable(tmp_path_factory):
    """Julia with its compiler off, since nearly every call here is a first call."""
    found = shutil.which(os.environ.get("DEVICERULES_JULIA") or "julia")
    if found is None:
        pytest.skip("there is no julia on PATH")
    if os.name == "nt":
        return found
    script = tmp_path_factory.mktemp("bin") / "julia"
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(found)} --compile=min "$@"\n')
    script.chmod(0o755)
    return str(script)


@pytest.fixture
def julia(executable, transport, monkeypatch):
    monkeypatch.setenv("DEVICERULES_JULIA", executable)
    monkeypatch.setenv("DEVICERULES_JULIA_TRANSPORT", transport)
    monkeypatch.setattr(files, "included", {})
    return dr.julia


@pytest.fixture
def no_julia(monkeypatch):
    """Any attempt to reach Julia fails."""

    def forbid():
        monkeypatch.setattr(session, "current", lambda: pytest.fail("Julia was asked"))

    return forbid


@pytest.fixture
def include(julia, tmp_path):
    def write_and_include(text, name="rules.jl"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return julia.include(tmp_path / name)

    return write_and_include


@pytest.fixture(scope="session")
def example():
    return Path(__file__).parents[2] / "examples" / "softplus.jl"


@pytest.fixture
def functions(julia):
    """`dr.julia.function`, with functions.jl included."""
    julia.include(Path(__file__).with_name("functions.jl"))
    return julia.function
