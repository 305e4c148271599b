"""`compile` and `explain`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules.compiler.explanation import Explanation
from devicerules.compiler.targets import explained
from devicerules.core import scope, trees
from devicerules.core.context import context
from devicerules.core.primitive import spec_of
from devicerules.core.tracer import Tracer, concrete, plain
from devicerules.transforms import foreign
from devicerules.transforms.compiling.keys import key_of
from devicerules.transforms.compiling.plans import Plans
from devicerules.transforms.compiling.tracing import Trace, dict_keys, varies
from devicerules.transforms.transformed import transformed
from devicerules_gpu.devices import CPU, device_of_type
from devicerules_gpu.devices.lazy import LazyDevice

_NUMERIC = frozenset(map(np.dtype, "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]))


def compile(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, traced to a graph and fused into kernels at its first call with each kind of arguments.

    Shapes, dtypes, ints, bools and strings select a plan; floats are run-time values. If a variable, an
    attribute or an array that `f` uses has changed, the call follows that, by a new trace if need be.
    Writes and assignments reach the caller. Inside another transform `f` simply runs, so put `compile`
    outermost.
    """
    plans = Plans(f)
    by_key = plans.by_key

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
                array = concrete(leaf, "A compiled function") if isinstance(leaf, Tracer) else plain(leaf)
                parts.append((array.shape, spec_of(array), getattr(leaf, "strides", None)))
                arrays.append(array)
        if lazy and lazy.is_transforming():
            return foreign.uncompiled(f, args, kwargs, lazy)
        key, changed = tuple(parts), None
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
        return plans.trace_and_call(key, changed, args, kwargs, leaves, arrays)

    return transformed(compiled, compile, f)


def explain(f: Callable[..., Any], *args: Any, target: str | None = None) -> Explanation:
    """The plan that `compile(f)` would run on these arguments. Print it, or read its `kernels` and `buffers`.

    `target` is "cpu", "cuda", or None for the arguments' device. Neither a GPU nor CuPy is needed.
    """
    return explained(Trace(f, args, {}).computation, target)
