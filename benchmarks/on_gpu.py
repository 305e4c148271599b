#!/usr/bin/env python3
"""The benchmark of run.py in the minute or two that ci/gpu has, with the targets for a CUDA GPU.

Starting and compiling take far longer than timing, so here all the processes do that at once. When the last
is ready they are timed one by one. The exit status is 1 if one of our engines fails or misses its target.
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import time
from typing import Any

from engines import REWRITE_LOOPS
from run import Entry, disagreement, first_reply, serve, speedups
from workloads import WITH_LOOPS, WORKLOADS

GRAPHS = "dr.compile+graphs"
ENGINES = {
    "cuda": ["torch", "torch.stack", "torch.compile", "jax.jit", "jax.scan", "dr", "dr.compile", GRAPHS],
    "mlx": ["mlx", "mx.compile", "dr.mlx", "dr.mlx.compile"],
    "strict": ["torch", "torch.stack", "dr.compile"],  # a rehearsal, on the CPU
}
LONG_LOOPS, TOO_SLOW_FOR_THEM = {"chain", "row_loop"}, {"torch", "torch.compile", "jax.jit"}
TARGETS = dict.fromkeys(WORKLOADS, 1) | {"tsne": 2, "gatv2": 2}
"""The speed-up of dr.compile over the fastest peer."""


def takes_part(engine: str, workload: str) -> bool:
    if engine in REWRITE_LOOPS:
        return workload in WITH_LOOPS
    return not (workload in LONG_LOOPS and engine in TOO_SLOW_FOR_THEM)


class Contestant:
    """One engine on one workload, in a process of its own."""

    def __init__(self, engine: str, workload: str, scale: int, gpu: bool) -> None:
        context = multiprocessing.get_context("spawn")
        os.environ["DEVICERULES_CUDA_GRAPHS"] = str(int(engine == GRAPHS))
        self.pipe, other_end = context.Pipe()
        arguments = (other_end, engine.partition("+")[0], workload, scale, gpu)
        self.process = context.Process(target=serve, args=arguments, daemon=True)
        self.process.start()
        other_end.close()
        self.entry, self.first = Entry(), None

    def reply(self, seconds: float, to: bool | None = None) -> Any:
        """None once it has failed. It is then killed, so that it disturbs no timing."""
        if self.entry.failure:
            return None
        if to is not None:
            with contextlib.suppress(OSError):  # the reply tells of a crash
                self.pipe.send(to)
        reply = first_reply(self.pipe, seconds)
        if isinstance(reply, str):
            self.entry.failure = "not ready in time" if reply.startswith("no result") else reply
            self.process.kill()
            return None
        return reply


def timed(contestants: dict[str, Contestant], seconds: float) -> dict[str, Entry]:
    peers = [each.first for name, each in contestants.items() if each.first and not name.startswith("dr")]
    reference = peers[0][2] if peers else []
    for each in contestants.values():
        each.entry.rounds_ms.append(each.reply(seconds, to=True))
        if last := each.reply(seconds, to=False):
            each.entry.failure = disagreement(each.first[2], reference) or disagreement(last, reference)
        each.process.kill()
        each.process.join()
    return {name: each.entry for name, each in contestants.items()}


def report(workload: str, entries: dict[str, Entry], target: float | None) -> bool:
    """Print the figures, and say whether all is well."""
    ratios = speedups(entries)
    if GRAPHS in entries and (ratio := speedups(entries | {"dr.compile": entries[GRAPHS]}).get("dr.compile")):
        ratios[GRAPHS] = ratio
    print(f"{workload:<22}{'ms':>10}{'speed-up':>10}")
    for name, entry in entries.items():
        ratio = f"{ratios[name]:9.2f}x" if name in ratios else ""
        print(f"  {name:<20}{entry.failure or f'{entry.ms:10.3f}'}{ratio}", flush=True)
    met = target is None or ratios.get("dr.compile", 0) >= target
    if target is not None:
        print(f"  The target of {target}x is {'met' if met else 'MISSED'}.", flush=True)
    return met and not any(entry.failure for name, entry in entries.items() if name.startswith("dr"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=ENGINES, default="cuda")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=60, help="seconds allowed for all the first calls")
    options = parser.parse_args()
    # The processes share the GPU's memory and the cores.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TORCHINDUCTOR_COMPILE_THREADS="1")
    deadline, passed = time.monotonic() + options.timeout, True
    races = {
        workload: {
            engine: Contestant(engine, workload, options.scale, options.device != "strict")
            for engine in ENGINES[options.device]
            if takes_part(engine, workload)
        }
        for workload in options.workloads
    }
    for contestants in races.values():
        for each in contestants.values():
            each.first = each.reply(max(deadline - time.monotonic(), 0))
    for workload, contestants in races.items():
        target = TARGETS[workload] if options.device == "cuda" else None
        passed &= report(workload, timed(contestants, options.timeout), target)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
