"""Times one function on several libraries, in turns, after checking that they agree."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

ROUNDS, SECONDS_EACH = 7, 0.2
Seconds = dict[str, float]


def _call(engine: str, f: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[[], Any]:
    if engine.startswith("jax"):
        given = jax.device_put(arguments)
        return lambda: jax.block_until_ready(f(*given))
    given = jax.tree.map(torch.as_tensor, arguments) if engine.startswith("torch") else arguments
    return lambda: f(*given)


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def side_by_side(title: str, arguments: tuple[Any, ...], engines: dict[str, Callable[..., Any]]) -> Seconds:
    """The first engine's results are the reference."""
    calls = {engine: _call(engine, f, arguments) for engine, f in engines.items()}
    first = {engine: _seconds(call) for engine, call in calls.items()}
    expected, *others = [jax.tree.leaves(call()) for call in calls.values()]
    for found in others:
        for x, y in zip(found, expected, strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-3, atol=1e-3 * float(abs(y).max()))
    del expected, others
    return in_turns(title, calls, first)


def in_turns(title: str, calls: dict[str, Callable[[], Any]], first: Seconds | None = None) -> Seconds:
    first = first or {engine: _seconds(call) for engine, call in calls.items()}
    rounds: dict[str, list[float]] = {engine: [] for engine in calls}
    for _ in range(ROUNDS):
        for engine, call in calls.items():
            time.sleep(0.15)  # lets the last engine's threads stop spinning
            times = [_seconds(call)]
            while sum(times) < SECONDS_EACH:
                times.append(_seconds(call))
            rounds[engine].append(statistics.median(times))
    print(f"{title:<40}{'ms':>10}{'first call, s':>16}")
    for engine, times in rounds.items():
        print(f"  {engine:<38}{1000 * statistics.median(times):>10.3f}{first[engine]:>16.2f}")
    return {engine: statistics.median(times) for engine, times in rounds.items()}
