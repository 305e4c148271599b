"""`compile`, `explain` and `profile`."""

import dataclasses
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from devicerules.compiler.explanation import Explanation
from devicerules.compiler.profiles import Profile, profiled
from devicerules.compiler.targets import explained
from devicerules.core import origins, scope, trees
from devicerules.core.context import context
from devicerules.core.primitive import spec_of
from devicerules.core.tracer import Tracer, concrete, plain
from devicerules.transforms import foreign
from devicerules.transforms.compiling.keys import key_of
from devicerules.transforms.compiling.plan import uploaded
from devicerules.transforms.compiling.plans import Key, Plans
from devicerules.transforms.compiling.reach import reachable
from devicerules.transforms.compiling.tracing import Trace, dict_keys, varies
from devicerules.transforms.modules.finding import (
    ModuleInTraceError,
    is_among,
    is_module_or_optimiser,
    is_optimiser,
)
from devicerules.transforms.transformed import Transformed, transformed
from devicerules_gpu.devices import CPU, device_of_type
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError

_NUMERIC = frozenset(map(np.dtype, "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]))


def compile(f: Callable[..., Any], flush_subnormals: bool = False) -> Callable[..., Any]:
    """`f`, traced to a graph and fused into kernels at its first call with each kind of arguments.

    Shapes, dtypes, ints, bools and strings select a plan; floats are run-time values. If a variable, an
    attribute or an array that `f` uses has changed, the call follows that, by a new trace if need be.
    Writes and assignments reach the caller. Inside another transform `f` simply runs, so put `compile`
    outermost.

    With `flush_subnormals`, the CPU's kernels take subnormal numbers for zero, which some processors
    compute with a hundred times as fast.
    """
    if type(flush_subnormals) is not bool:
        raise ArgumentTypeError(f"compile: flush_subnormals must be True or False, not {flush_subnormals!r}.")
    plans = Plans(f, flush_subnormals)
    by_key = plans.by_key
    with_modules: Any = None  # those plans are made at need, since their code imports MLX

    def serve_modules(key: Key, args: Any, kwargs: Any, leaves: list[Any]) -> Any:
        nonlocal with_modules
        if not with_modules:
            from devicerules.transforms.compiling.modules.plans import ModulePlans

            with_modules = ModulePlans(f)
        return with_modules.serve(key, args, kwargs, leaves)

    def compiled(*args: Any, **kwargs: Any) -> Any:
        if context.device is not None or context.debugging or context.recorder:
            return f(*args, **kwargs)
        leaves, structure = trees.flatten((args, kwargs) if kwargs else args)
        parts: list[Any] = [structure, not kwargs]
        arrays, lazy = [], None
        for leaf in leaves:
            if type(leaf) is np.ndarray and (dtype := leaf.dtype) in _NUMERIC:
                parts.append((leaf.shape, dtype, leaf.strides))
                arrays.append(leaf)
            elif (device := device_of_type(type(leaf))) and device is not CPU:
                parts.append((leaf.shape, leaf.dtype, device))
                arrays.append(leaf)
                lazy = device if isinstance(device, LazyDevice) else None
            elif not varies(leaf):
                parts.append(key_of(leaf))
            elif scope.is_scalar(leaf):
                parts.append(type(leaf))
                arrays.append(np.array(leaf))
            else:
                array = _array_of(leaf)
                parts.append((array.shape, spec_of(array), getattr(leaf, "strides", None)))
                arrays.append(array)
        key, changed = tuple(parts), None
        if with_modules and key in with_modules.by_key:
            return serve_modules(key, args, kwargs, leaves)
        if context.home is not CPU:  # inside a transform of a module
            return f(*args, **kwargs)
        if lazy and lazy.is_transforming():
            if _uses_modules(f, leaves, is_module_or_optimiser):
                return serve_modules(key, args, kwargs, leaves)
            return foreign.uncompiled(f, args, kwargs, lazy)
        plans.calls += 1
        for plan in by_key.get(key, ()):
            if plan.dict_keys and plan.dict_keys != dict_keys(structure):
                continue
            if isinstance(captured := plan.guard(), str):
                changed = changed or captured
            elif plan.is_simple:
                return plan.result(leaves, arrays, captured)
            else:
                return plans.call(plan, key, args, kwargs, leaves, arrays, captured)
        if not _uses_modules(f, leaves, is_module_or_optimiser if with_modules else is_optimiser):
            with suppress(ModuleInTraceError):
                return plans.trace_and_call(key, changed, args, kwargs, leaves, arrays)
        return serve_modules(key, args, kwargs, leaves)

    return transformed(compiled, compile, f, *[True] * flush_subnormals)


def _uses_modules(f: Callable[..., Any], leaves: list[Any], is_sign: Callable[[Any], bool]) -> bool:
    """Whether it is given a module or an optimiser of MLX's, or captures a sign of using one.

    A function may capture a module just for its parameters. If it does more, its first trace will tell.
    """
    if "mlx.nn" not in sys.modules or any(device_of_type(type(x)) for x in leaves if not _fits_mlx(x)):
        return False
    return is_among(leaves, is_module_or_optimiser) or any(map(is_sign, reachable([f, *leaves])))


def _fits_mlx(leaf: Any) -> bool:
    return scope.is_scalar(leaf) or type(leaf).__module__ == "mlx.core"


def explain(f: Callable[..., Any], *args: Any, target: str | None = None) -> Explanation:
    """The plan that `compile(f)` would run on these arguments. Print it, or read its `kernels` and `buffers`.

    `target` is "cpu", "cuda", or None for the arguments' device. Neither a GPU nor CuPy is needed.
    """
    trace = _trace("explain", f, args, {})
    reasons = [f"{line}\n    {reason}" for line, reason in trace.unrolled.items()]
    return dataclasses.replace(explained(trace.computation, target), unrolled=reasons)


def profile(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Run `f` compiled, and time each of its kernels. Print the result, or read its `kernels`.

    The plan runs many times, and so do its callbacks. Its writes and assignments do not reach the caller.
    """
    if context.device is not None:
        raise ArgumentError("profile: it cannot run inside a transform.", "Put it outermost.")
    with origins.attributing():
        trace = _trace("profile", f, args, kwargs)
    device, leaves = trace.device, [x for x in trees.flatten((args, kwargs))[0] if varies(x)]
    given = [np.array(x) if scope.is_scalar(x) else _array_of(x) for x in leaves]
    with device.beside(given):
        inputs = [uploaded(x, device) for x in (*given, *trace.captured)]
        flushes = isinstance(f, Transformed) and f.recipe[0] is compile and len(f.recipe[1]) > 1
        return profiled(trace.computation, inputs, flushes)


def _array_of(leaf: Any) -> Any:
    return concrete(leaf, "A compiled function") if isinstance(leaf, Tracer) else plain(leaf)


def _trace(name: str, f: Callable[..., Any], args: Any, kwargs: Any) -> Trace:
    if not callable(f):
        raise ArgumentTypeError(f"{name}: expected a function, but got a {type(f).__name__}.")
    if not _uses_modules(f, trees.flatten((args, kwargs))[0], is_optimiser):
        with suppress(ModuleInTraceError):
            return Trace(f, args, kwargs)
    raise ArgumentError(
        f"{name}: MLX itself plans a function that uses a module.", "See its graph with mx.export_to_dot."
    )
