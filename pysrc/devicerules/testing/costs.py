"""The checks of what a gradient costs: trips to the host, launches, work and memory."""

import ctypes
import gc
import mmap
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from devicerules.testing.findings import Concluded, Verdict, described
from devicerules.testing.trial import Trial

Sized = Callable[[int, int], Trial]
"""From an array's length and a number of loop steps to a trial."""

_LENGTH, _STEPS = 1 << 21, 128
_RESIDENT = Path("/proc/self/statm")


def _counted(trial: Trial, derivative: bool) -> Any:
    if (counting := trial.adapter.counting()) is None:
        raise Concluded(Verdict.NOT_APPLICABLE, "Only a strict device counts its work.")
    given = trial.upload(trial.args)
    gradient = trial.differentiated(trial.loss) if derivative else None
    with counting as counts:
        gradient(*given) if gradient else trial.adapter.call(trial.f, given)
    return counts


def host_reads(trial: Trial) -> None:
    if downloads := _counted(trial, derivative=True).downloads:
        raise Concluded(Verdict.WRONG_TYPE, f"The gradient copied an array to the host {downloads} time(s).")


def stays_single(trial: Trial) -> str:
    """An engine may cast a widened gradient back, which hides the widening but not its cost."""
    if _counted(trial, derivative=False).doubles:
        return "The function itself uses double precision."
    if doubles := _counted(trial, derivative=True).doubles:
        raise Concluded(
            Verdict.WRONG_TYPE,
            f"From single-precision arguments, the gradient is widened to float64 in {doubles} launch(es). "
            "Use Python's numbers for constants, and give new arrays a dtype.",
        )
    return ""


def _resized(trial: Trial, factor: float) -> Trial:
    """The trial with every axis scaled, but for those of length one, and filled from the same numbers."""
    rng = np.random.default_rng(4)
    shapes = [[n if n < 2 else max(2, int(n * factor)) for n in x.shape] for x in trial.args]
    return replace(
        trial, args=[rng.choice(x.ravel(), shape) if x.ndim else x for x, shape in zip(trial.args, shapes)]
    )


def _doublings(trial: Trial) -> list[tuple[int, Any, Any]]:
    """At three sizes: the number of elements, and the counts of the function and of its gradient."""
    _counted(trial, derivative=True)
    shapes = [[n for n in x.shape if n > 1] for x in trial.args]
    if not any(shapes):
        raise Concluded(Verdict.NOT_APPLICABLE, "No argument has an axis that could grow.")
    factor = 64.0
    while any(max(s) * factor > 256 or np.prod(s) * factor ** len(s) > 1 << 14 for s in shapes if s):
        factor /= 2
    try:
        trials = [_resized(trial, factor / k) for k in (4, 2, 1)]
        return [(sum(x.size for x in t.args), _counted(t, False), _counted(t, True)) for t in trials]
    except Exception as error:
        raise Concluded(
            Verdict.NOT_APPLICABLE, f"It does not run at other sizes. {described(error)}"
        ) from error


def growth(trial: Trial) -> None:
    sizes, values, gradients = zip(*_doublings(trial))
    few, some, many = (counts.launches + counts.uploads for counts in gradients)
    if many - some > max(some - few, 0):  # a fixed number more for each doubling is a parallel scan
        raise Concluded(
            Verdict.COSTLY,
            f"The launch count grows with size: {few}, {some} and {many} launches for "
            f"{sizes[0]}, {sizes[1]} and {sizes[2]} elements. Something loops over elements.",
        )
    natural = max(sizes[2] / sizes[0], values[2].bytes / max(values[0].bytes, 1))
    if (found := gradients[2].bytes / max(gradients[0].bytes, 1)) > 2 * natural:
        raise Concluded(
            Verdict.COSTLY,
            f"The gradient's work grows faster than the function's: {found:.0f} times the bytes "
            f"where the function and its arguments grow {natural:.0f} times.",
        )


def _gradient_call(trial: Trial) -> Callable[[], Any]:
    """A call that has run once, so that nothing is left to compile, and that waits for its result."""
    given, gradient = trial.upload(trial.args), trial.differentiated(trial.loss)

    def call() -> Any:
        return trial.download(gradient(*given))

    call()
    return call


def _work(trial: Trial) -> float:
    if trial.adapter.counting() is not None:
        return _counted(trial, derivative=True).bytes
    call, times = _gradient_call(trial), []
    for _ in range(2):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def linear_work(sized: Sized) -> None:
    """Many steps on a long array should cost what the steps cost, plus what the array costs."""
    parts = _work(sized(2 * _STEPS, _STEPS)) + _work(sized(_LENGTH, 1))
    if (ratio := _work(sized(_LENGTH, _STEPS)) / max(parts, 1e-3)) > 5:
        raise Concluded(
            Verdict.COSTLY,
            f"The cost is quadratic: {_STEPS} steps on {_LENGTH} elements take {ratio:.0f} times as much "
            "as the same steps on a short array and one step on the long one together.",
        )


def _resident() -> int:
    return int(_RESIDENT.read_text().split()[1]) * mmap.PAGESIZE


def _peak(call: Callable[[], Any]) -> int:
    """How far the process's memory rises during the call. Unlike tracemalloc, this sees every library."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # glibc keeps freed memory resident, and a leak that fits in there would not show
    levels, done = [_resident()], threading.Event()

    def watch() -> None:
        while not done.wait(0.001):
            levels.append(_resident())

    watcher, collecting = threading.Thread(target=watch), gc.isenabled()
    gc.disable()
    watcher.start()
    try:
        call()
        levels.append(_resident())
    finally:
        done.set()
        watcher.join()
        if collecting:
            gc.enable()
    return max(levels) - levels[0]


def bounded_memory(sized: Sized) -> None:
    """Memory should grow neither with the steps of a loop nor, with the collector off, from call to call."""
    short, long = sized(_LENGTH, 2), sized(_LENGTH, _STEPS)
    if not _RESIDENT.exists() or short.adapter.device in ("cuda", "gpu", "mps", "tpu"):
        raise Concluded(Verdict.NOT_APPLICABLE, "Only the host's memory is measured, and only on Linux.")
    once, given, gradient = _gradient_call(short), long.upload(long.args), long.differentiated(long.loss)

    def repeatedly() -> None:
        for _ in range(_STEPS // 2):
            once()

    for what, call in (
        (f"{_STEPS // 2} calls with the garbage collector off", repeatedly),
        (f"one call that reads the array {_STEPS} times", lambda: long.download(gradient(*given))),
    ):
        if (copies := _peak(call) / short.args[0].nbytes) > _STEPS / 4:
            raise Concluded(Verdict.COSTLY, f"Memory rose by {copies:.0f} times the array in {what}.")
