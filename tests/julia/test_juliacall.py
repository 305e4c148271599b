"""The same tests through juliacall. Julia cannot be unloaded, so they get an interpreter of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import devicerules as dr
from support import run_python


@pytest.fixture
def environment():
    # Asking juliapkg for PythonCall would download it, which a test must not do.
    if "PYTHON_JULIACALL_PROJECT" not in os.environ:
        pytest.skip("PYTHON_JULIACALL_PROJECT and PYTHON_JULIACALL_EXE do not name a Julia with PythonCall")
    return {name: value for name, value in os.environ.items() if name != "DEVICERULES_JULIA_TRANSPORT"}


def test_the_same_tests(environment):
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("include", "function", "live")]
    environment |= {"DEVICERULES_TEST_TRANSPORT": "juliacall", "PYTHON_JULIACALL_COMPILE": "min"}
    command = [sys.executable, "-m", "pytest", "-q", *files]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout
    print(done.stdout)


def test_it_is_the_default(environment):
    code = "import os, devicerules as dr; print(dr.julia.function('getpid')() == os.getpid())"
    assert run_python(code, env=environment) == "True"


def test_juliapkg_reads_our_declaration():
    deps = pytest.importorskip("juliapkg.deps")
    assert Path(dr.__file__).with_name("juliapkg.json") in map(Path, deps.deps_files())
    _, packages = deps.find_requirements()
    assert "PythonCall" in [package.name for package in packages]
