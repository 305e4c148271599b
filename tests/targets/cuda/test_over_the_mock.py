"""The mock cannot be taken out again, so its tests get an interpreter of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

from . import mock


@pytest.mark.parametrize("selection", ["test_eager", "not test_eager"])
def test_the_real_cupy(selection):
    if reason := mock.why_absent():
        pytest.skip(reason)
    tests = Path(__file__).with_name("over_the_mock.py")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        tests,
        "-k",
        selection,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-20_000:] + done.stderr
