"""What pytest needs in order to run under ci/gpu."""

import os
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-pool", action="store_true", help="give each CuPy array an allocation of its own")


def pytest_configure(config):
    if config.getoption("--no-pool"):  # compute-sanitizer takes all of a pool's memory for valid
        import cupy

        cupy.cuda.set_allocator(None)


@pytest.hookimpl(trylast=True)  # once a worker has sent the report
def pytest_runtest_logreport(report):
    if not report.failed:
        return
    if "PYTEST_XDIST_WORKER" not in os.environ:  # time may run out before the summary
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
    elif "cuda" in report.nodeid and (cupy := sys.modules.get("cupy")):
        try:
            cupy.cuda.runtime.deviceSynchronize()
        except cupy.cuda.runtime.CUDARuntimeError:
            os._exit(1)  # after a kernel's fault every call fails, so the worker has to be replaced
