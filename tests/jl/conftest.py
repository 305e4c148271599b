import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def root() -> Path:
    return ROOT


@pytest.fixture(scope="session")
def julia() -> Callable[..., subprocess.CompletedProcess[str]]:
    """Runs the `julia` on PATH with the given arguments, from the repository's root."""
    executable = shutil.which("julia")
    if executable is None:
        pytest.skip("there is no julia on PATH")

    def run(*arguments: object, check: bool = True, **environment: str) -> subprocess.CompletedProcess[str]:
        command = [executable, "--startup-file=no", *map(str, arguments)]
        done = subprocess.run(
            command,
            cwd=ROOT,
            env=os.environ | environment,
            capture_output=True,
            encoding="utf-8",
            timeout=900,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return run
