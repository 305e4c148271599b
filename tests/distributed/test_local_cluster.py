"""Programs that bring no client."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import run_python

pytest.importorskip("dask.distributed", reason="Dask is not installed")


def test_the_cluster_listens_on_loopback_alone_and_is_used_again():
    hosts = run_python("""
        import psutil
        from devicerules.distributed import value_and_grad
        first, second = [value_and_grad(lambda w, x: w * w * x, [1.0, 2.0]) for _ in range(2)]
        assert first(3.0) == (27, 18) and first.client is second.client
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        print(*{c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"})
    """)
    assert hosts == "127.0.0.1"


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "from devicerules.distributed import value_and_grad\nvalue_and_grad(lambda w, x: w * x, [1.0])\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "Its workers import your script" in done.stderr


def test_the_example_learns():
    example = Path(__file__).parents[2] / "examples" / "data_parallel.py"
    done = subprocess.run(
        [sys.executable, example, "--steps", "60"], capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0 and "Removing worker" not in done.stderr, done.stderr
    first, last = map(float, re.findall(r"\d+\.\d+", done.stdout))
    assert last < 0.2  # the best constant gives 0.43
    assert last < first
