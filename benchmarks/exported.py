#!/usr/bin/env python3
"""Exported C beside `dr.compile` on one thread. Arguments are commands that compile C, such as "cc -O2"."""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import optree

import devicerules as dr
from engines import DeviceRules
from timing import in_turns
from workloads import WORKLOADS

FLEXIBLE = {
    "tsne": ("points", [{0: "points"}, {0: "points", 1: "points"}, {0: "points", 1: "points"}]),
    "gatv2": ("edges", [None, None, {0: "edges"}, {0: "edges"}]),
}
"""For each workload, its one dimension, which is the first of the last argument, and `dynamic`."""


def built(source: Path, command: str, arguments: Any, expected: Any) -> Callable[[], None]:
    shared = source.with_name(f"{len(list(source.parent.iterdir()))}.so")
    subprocess.run([*command.split(), "-shared", "-fPIC", source, "-o", shared, "-lm"], check=True)
    library, length, size = ctypes.CDLL(str(shared)), ctypes.c_int64(len(arguments[-1])), ctypes.c_size_t()
    assert library.step_workspace_bytes(length, ctypes.byref(size)) == 0
    outputs = [np.empty_like(x) for x in optree.tree_leaves(expected)]
    arrays = [*optree.tree_leaves(arguments), *outputs, np.empty(size.value, np.uint8)]

    def call() -> None:
        assert library.step_call(length, *[ctypes.c_void_p(x.ctypes.data) for x in arrays], size) == 0

    call()
    for found, wanted in zip(outputs, optree.tree_leaves(expected)):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3 * float(abs(wanted).max()))
    return call


def compare(name: str, commands: list[str], folder: Path) -> None:
    loss, params, data = WORKLOADS[name](np.random.default_rng(0), 1)
    step, arguments = DeviceRules(compiled=False, gpu=False).step(loss), (params, *data)
    dr.export(step, *arguments, path=folder / "step.c", dynamic=FLEXIBLE[name][1])
    compiled = dr.compile(step)
    calls = {
        command: built(folder / "step.c", command, arguments, compiled(*arguments)) for command in commands
    }
    in_turns(
        f"{name}, any number of {FLEXIBLE[name][0]}", {"dr.compile": lambda: compiled(*arguments)} | calls
    )


if __name__ == "__main__":
    os.environ["DEVICERULES_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        for workload in FLEXIBLE:
            compare(workload, sys.argv[1:] or ["cc -O2"], Path(scratch))
