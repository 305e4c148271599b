"""The wheel, built from the sdist and installed alone in a new environment, away from the checkout."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("hatchling", reason="hatchling is not installed")

ROOT = Path(__file__).parents[2]
JULIA = shutil.which(os.environ.get("DEVICERULES_JULIA") or "julia")
PLACES = {
    "pysrc": "",
    "gpu": "",
    "jl": "devicerules/julia/packages/jl/",
    "rules": "devicerules/julia/packages/rules/",
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def build(hook, source, folder):
    code = f"import sys, hatchling.build as backend; print(backend.{hook}(sys.argv[1]))"
    return folder / run(sys.executable, "-c", code, folder, cwd=source)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    with tarfile.open(build("build_sdist", ROOT, folder)) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(folder / "source")
    return build("build_wheel", next((folder / "source").iterdir()), folder)


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """Runs a program of the new environment, in an empty folder and with nothing else on PATH."""
    if subprocess.run([sys.executable, "-m", "pip", "--version"], capture_output=True).returncode:
        pytest.skip("pip is not installed")
    home, empty = tmp_path_factory.mktemp("environment"), tmp_path_factory.mktemp("empty")
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python"]
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    # A folder named here is searched, but its own .pth files, which lead to the checkout, are not read.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    kept = {name: value for name, value in os.environ.items() if not re.match("PYTHON|DEVICERULES", name)}
    kept |= {"PATH": str(home / "bin"), "DEVICERULES_CACHE_DIR": str(home / "cache")}

    def program(name, *arguments, **variables):
        return run(home / "bin" / name, *arguments, cwd=empty, env=kept | variables)

    for package in ("devicerules", "devicerules_gpu"):
        assert program("python", "-c", f"import {package} as p; print(p.__file__)").startswith(str(home))
    return program


def test_it_carries_every_source_and_nothing_else(wheel):
    expected = {
        place + path.relative_to(ROOT / folder).as_posix()
        for folder, place in PLACES.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file()
        and not re.search(r"(^|/)(\.|__pycache__|Manifest)", path.relative_to(ROOT).as_posix())
    }
    found = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert found == expected
    assert {"devicerules/py.typed", "devicerules_gpu/py.typed", PLACES["rules"] + "load.jl"} <= found


def test_an_editable_install_copies_no_package(tmp_path):
    editable = zipfile.ZipFile(build("build_editable", ROOT, tmp_path))
    (only,) = [name for name in editable.namelist() if ".dist-info/" not in name]
    assert sorted(editable.read(only).decode().splitlines()) == [str(ROOT / "gpu"), str(ROOT / "pysrc")]


def test_the_readmes_first_example_needs_no_julia(installed, tmp_path):
    example = re.search(
        r"(?<!-->\n)^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.M | re.S
    )
    assert example, "README.md has no Python example"
    check = "import sys; assert 'devicerules' in sys.modules and 'juliacall' not in sys.modules"
    (script := tmp_path / "example.py").write_text(f"{example[1]}\n{check}")
    installed("python", str(script))


def test_it_compiles_and_its_command_runs(installed):
    code = """if True:
        import numpy as np, devicerules as dr, devicerules.numpy as xp
        print(dr.compile(dr.grad(lambda x: xp.sum(x * x) - xp.trace(x)))(np.ones((2, 2))).tolist())
    """
    assert installed("python", "-c", code) == "[[1.0, 2.0], [2.0, 1.0]]"
    assert "doctor" in installed("devicerules", "--help")


@pytest.mark.skipif(JULIA is None, reason="there is no julia on PATH")
def test_it_includes_a_rule_file(installed, tmp_path):
    # The packages are at a new path each time, so precompiling them would be slow and of no later use.
    julia = tmp_path / "julia"
    julia.write_text(f'#!/bin/sh\nexec {shlex.quote(JULIA)} --compiled-modules=no --compile=min -O0 "$@"\n')
    julia.chmod(0o755)
    code = """if True:
        import sys, devicerules as dr
        from devicerules.julia.discovery import packages
        assert packages().is_relative_to(sys.prefix)
        print(dr.grad(dr.julia.include(sys.argv[1]).softplus)(0.0))
    """
    variables = {"DEVICERULES_JULIA": str(julia), "DEVICERULES_JULIA_TRANSPORT": "process"}
    assert installed("python", "-c", code, ROOT / "examples" / "softplus.jl", **variables) == "0.5"
