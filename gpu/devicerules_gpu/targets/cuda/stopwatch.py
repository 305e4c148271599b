"""Times the steps of a plan from the host, which waits for the GPU after each."""

import copy
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.ir.costs import Cost, Timing, cost_of
from devicerules_gpu.ir.program import Call, Repeat, flattened
from devicerules_gpu.shapes import Array
from devicerules_gpu.targets.cuda.linking import Linked
from devicerules_gpu.targets.cuda.plan import Fitted, Plan
from devicerules_gpu.targets.cuda.source import Grid


def wait(device: Device) -> None:
    device.download(device.empty((), np.dtype(np.uint8)))


def timings(
    plan: Plan, device: Device, inputs: list[Array], is_enough: Callable[[int], bool]
) -> list[Timing]:
    """The medians over the calls. Each includes the time of a launch and of a wait."""
    steps, last = list(flattened(plan.steps)), 0.0
    accounts, rows = np.zeros((len(steps), 2)), iter(range(len(steps)))

    def tick(row: int) -> Call:
        def note() -> list[Any]:
            nonlocal last
            wait(device)
            before, last = last, time.perf_counter()
            accounts[row] += last - before, 1
            return []

        return Call("clock", note, [], [])

    def timed(step: Fitted) -> list[Fitted]:
        if isinstance(step, Repeat):
            return [step._replace(steps=[x for each in step.steps for x in timed(each)])]
        return [step, tick(next(rows))]

    with_ticks = copy.copy(plan)
    with_ticks.steps = [x for step in plan.steps for x in timed(step)]
    run, readings = Linked(with_ticks, device), list[np.ndarray]()
    while not is_enough(len(readings)):
        last = time.perf_counter()
        run(inputs)
        readings.append(accounts.copy())
    medians = np.median(np.diff(readings, axis=0), axis=0).tolist()
    return [
        Timing(line, _cost(step), int(runs), seconds)
        for step, line, (seconds, runs) in zip(steps, plan.describe(steps), medians)
    ]


def _cost(step: Any) -> Cost:
    whole = step.loop if isinstance(step, Grid) else step
    return Cost() if whole is None else cost_of(whole)
