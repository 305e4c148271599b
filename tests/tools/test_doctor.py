import importlib.util
import os
import re
import shutil
import subprocess
import sys

import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.tools import doctor


@pytest.fixture
def examine(monkeypatch, capsys):
    """Runs one check. Gives the exit status and the report."""

    def one(name):
        monkeypatch.setattr(doctor, "_CHECKS", {name: doctor._CHECKS[name]})
        return doctor.main(), capsys.readouterr().out

    return one


def test_the_command_on_this_machine():
    done = subprocess.run(
        [sys.executable, "-m", "devicerules", "doctor"],
        env=os.environ | {"DEVICERULES_JULIA_TRANSPORT": "process"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    statuses = dict(re.findall(r"^(\w+) +(ok|missing|FAILED) ", done.stdout, re.M))
    assert list(statuses) == ["cpu", "compiler", "cache", "strict", "cuda", "mlx", "julia", "dask"]
    assert {statuses[name] for name in ("cpu", "compiler", "cache", "strict")} == {"ok"}
    for name in ("mlx", "dask"):
        assert statuses[name] == ("ok" if importlib.util.find_spec(name) else "missing")
    if shutil.which("julia"):
        assert statuses["julia"] == "ok" and "transport: process" in done.stdout


@pytest.mark.parametrize(("name", "module"), [("cuda", "cupy"), ("mlx", "mlx"), ("dask", "dask")])
def test_a_missing_extra_is_no_failure(examine, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    status, report = examine(name)
    assert status == 0 and "missing" in report and f'pip install ".[{name}' in report


def test_a_missing_julia_is_not_downloaded(examine, monkeypatch, tmp_path):
    for variable in ("DEVICERULES_JULIA", "PYTHON_JULIACALL_EXE", "PYTHON_JULIAPKG_EXE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "juliapkg", None)
    monkeypatch.setattr(dr.julia, "include", lambda path: pytest.fail("Julia was asked for"))
    status, report = examine("julia")
    assert status == 0 and "missing" in report and "Install Julia" in report


def test_a_julia_that_is_named_but_absent_fails(examine, monkeypatch, tmp_path):
    monkeypatch.setenv("DEVICERULES_JULIA", str(tmp_path / "julia"))
    status, report = examine("julia")
    assert status == 1 and "FAILED" in report and "no executable" in report


def test_a_cache_that_cannot_be_written(examine, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DEVICERULES_CACHE_DIR", str(tmp_path / "file" / "cache"))
    status, report = examine("cache")
    assert status == 0 and "Set DEVICERULES_CACHE_DIR" in report


@pytest.mark.parametrize(("module", "function"), [(xp, "matmul"), (xp.linalg, "solve"), (xp.fft, "fft")])
def test_a_numerical_library_that_does_not_load_fails(examine, monkeypatch, module, function):
    def absent(*arguments):
        raise ImportError("no such library")

    monkeypatch.setattr(module, function, absent)
    status, report = examine("strict")
    assert status == 1 and "no such library" in report


@pytest.mark.parametrize("name", ["compiler", "strict"])
def test_a_wrong_gradient_fails(examine, monkeypatch, name):
    monkeypatch.setattr(dr, "compile", lambda f: lambda x: x)
    status, report = examine(name)
    assert status == 1 and "but should be [[1.0, 4.0], [6.0, 7.0]]" in report and "pip install" in report
