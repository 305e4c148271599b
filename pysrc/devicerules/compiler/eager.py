"""Lends the compiler's kernels to eager mode, for arrays large enough to repay them.

Two things are compiled, each on its own and as it comes: a primitive, and one pullback together with its
unbroadcasting and accumulation.
"""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from devicerules.compiler.fusion import has_kernel
from devicerules.compiler.simplifying import Simplifier
from devicerules.compiler.targets import Computation, runnable
from devicerules.core import primitive
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import (
    NUMBERS,
    Arguments,
    Formula,
    Kind,
    Operation,
    Traced,
    Value,
    spec_of,
    table,
)
from devicerules.core.tracer import is_array
from devicerules.rules.indivisible import Indivisible
from devicerules_gpu import shapes
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.indexing import Index, Step
from devicerules_gpu.ir.loops import DTYPES
from devicerules_gpu.targets.cpu.workspace import Workspaces

_LARGE_PRODUCT = 1 << 18  # multiplications; from here on NumPy's BLAS would start threads of its own
_CHEAP_COPY = 1 << 20  # elements; a GPU copies these in the time of a few launches
_WHOLE_STEPS = (table.input, table.matmul, table.convolve, table.correlate, table.assignment)

_workspaces = Workspaces()


def fused(function: Callable[..., Any], device: Device, *arguments: Any) -> Any:
    """`function(*arguments)`, fused. The function returns a value, or a tuple of values and None."""
    arrays: list[Value] = []
    descriptions = tuple([_described(x, device, arrays) for x in arguments])
    return _compiled(function, device, descriptions)(arrays, arguments)


def at_once(function: Callable[..., Any], device: Device, *arguments: Any) -> Any:
    """The same at any size, unless a level must see each operation or the device has no kernels of ours."""
    is_followed = context.graph or context.debugging or any(isinstance(x, Traced) for x in arguments)
    if is_followed or not (context.fusing and _has_kernels(device)):
        return function(*arguments)
    return fused(function, device, *arguments)


def _described(x: Any, device: Device, arrays: list[Value]) -> Any:
    """What a plan depends on in this argument. Its arrays are appended to `arrays`."""
    if type(x) is Index:
        return (Index, x.steps, tuple([_described(array, device, arrays) for array in x.arrays]))
    if not is_array(x):
        return (None, x, type(x) in NUMBERS and repr(x))  # 1 == 1.0, and 0.0 == -0.0
    array, steps = _compact(np.asarray(x) if device is CPU else x) if _has_kernels(device) else (x, ())
    arrays.append(array)
    return (Node, spec_of(array), steps)


def _has_kernels(device: Device) -> bool:
    return device is CPU or device.runtime is not None


def _compact(x: Value) -> tuple[Value, tuple[Step, ...]]:
    """Undo a broadcast and a transpose, which a kernel's loads can do for nothing."""
    if x.flags.c_contiguous:
        return x, ()
    small = x[tuple([slice(None) if stride else slice(1) for stride in x.strides])]
    order = sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
    return small.transpose(order), (("transpose", shapes.inverse(order)), ("broadcast", x.shape))


@lru_cache(maxsize=1024)
def _compiled(
    function: Callable[..., Any], device: Device, descriptions: tuple[Any, ...]
) -> Callable[..., Any]:
    graph = Simplifier(device)

    def traced(description: Any) -> Any:
        kind, first, second = description
        if kind is Index:
            return Index(first, tuple(map(traced, second)))
        if kind is None:
            return first
        node = graph.input(first)
        for step in second:
            node = graph.view(node, step)
        return node

    arguments = list(map(traced, descriptions))
    with graph.recording():
        result = function(*arguments)
    single = type(result) is not tuple
    results = [result] if single else list(result)
    given = {id(x): k for k, x in enumerate(arguments) if type(x) is Node}
    outputs = [x for x in results if type(x) is Node and id(x) not in given]
    nodes = graph.needed_for(outputs)
    graph.close()
    if _has_kernels(device) and not all(node.operation in _WHOLE_STEPS or has_kernel(node) for node in nodes):
        return lambda arrays, arguments: _unfused(function, arguments)
    run = runnable(Computation(nodes, graph.inputs, outputs, device), _workspaces)
    # An argument that comes back unchanged is not copied.
    picks = [(given.get(id(x)), type(x) is Node, None if type(x) is Node else x) for x in results]

    def call(arrays: list[Value], arguments: tuple[Any, ...]) -> Any:
        made = iter(run(arrays) if outputs else ())
        values = [
            arguments[k] if k is not None else next(made) if computed else x for k, computed, x in picks
        ]
        return values[0] if single else tuple(values)

    return call


def _unfused(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    before, context.fusing = context.fusing, False
    try:
        return function(*arguments)
    finally:
        context.fusing = before


def _work(operation: Operation) -> Callable[..., int] | None:
    """A function that tells how many elements a call goes through, if kernels can serve this primitive."""
    kind = operation.kind
    if operation is table.matmul:
        return lambda a, b: max(a.size * b.shape[-1], b.size * a.shape[-2]) * CPU.fuses_from // _LARGE_PRODUCT
    if operation in (table.convolve, table.convolve_back, table.correlate):
        return lambda a, b, windows: max(a.size, b.size)
    if kind is Kind.GATHER:
        return lambda x, index: _scattered(x, index) if index.arrays else 0
    if kind is Kind.UPDATE:
        return lambda x, value, index, *_: _scattered(x, index) if index.arrays else 0
    if operation in (table.cast, table.conj, table.sign):  # NumPy's own make one pass too
        return None
    if len(operation.operands) == 1 and kind in (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.COMPOSITE):
        return lambda x, *_: x.size
    return _broadcast_size if kind is Kind.ELEMENTWISE else None


def would_fuse(operation: Operation, arguments: Arguments) -> bool:
    """Whether eager mode would give such a call to a kernel. Its operands are nodes."""
    work = _work(operation)
    return bool(work and work(*[x.like if type(x) is Node else x for x in arguments]) >= CPU.fuses_from)


def _scattered(x: Value, index: Index) -> int:
    count = prod(index.selected(x.shape))
    return count if 4 * count >= x.size else 0  # otherwise a copy of x would cost more than the work


def _broadcast_size(*operands: Value) -> int:
    bound = 1
    for x in operands:
        bound *= getattr(x, "size", 1)
    if bound < CPU.fuses_from:
        return 0
    return prod(shapes.broadcast("", [x.shape for x in operands if hasattr(x, "shape")]))


def _accelerated_on_gpu(operation: Operation, device: Device, compute: Formula) -> Formula:
    """At any size, kernels take the primitives that would cost CuPy several launches or a host read."""
    is_formula = operation.value or type(operation) is Indivisible
    if not (is_formula or operation.has_index or operation is table.assignment):
        return compute

    def suits(x: Value, *rest: Any) -> bool:
        index = next((each for each in rest if type(each) is Index), None)
        if index is None:
            return True
        if operation.kind is Kind.GATHER:
            return bool(index.arrays) and (x.flags.c_contiguous or x.size <= _CHEAP_COPY)
        return bool(index.arrays) and (x.size <= _CHEAP_COPY or _scattered(x, index) > 0)

    def run(*arguments: Value) -> Value:
        if not context.fusing or not suits(*arguments):
            return compute(*arguments)
        result = fused(operation.apply, device, *arguments)
        return device.copy(result) if result is arguments[0] else result

    return run


def _accelerated(operation: Operation, device: Device, compute: Formula) -> Formula:
    if device.runtime:
        return _accelerated_on_gpu(operation, device, compute)
    if device is not CPU or (work := _work(operation)) is None:
        return compute
    large = CPU.fuses_from

    def run(*arguments: Value) -> Value:
        result = fused(operation.apply, CPU, *arguments)
        return result[()] if not result.shape else result.copy() if result is arguments[0] else result

    def suits(arguments: tuple[Any, ...]) -> bool:
        return context.fusing and all(x.dtype in DTYPES for x in arguments if type(x) is np.ndarray)

    def weighed(*arguments: Value) -> Value:
        return run(*arguments) if work(*arguments) >= large and suits(arguments) else compute(*arguments)

    # The commonest calls are turned away at a glance.
    if operation.kind is Kind.GATHER:
        return lambda x, index: weighed(x, index) if index.arrays else compute(x, index)
    if operation.is_write:
        return lambda x, v, index: weighed(x, v, index) if index.arrays else compute(x, v, index)
    if operation is table.matmul:
        return lambda a, b: (
            weighed(a, b) if a.size * b.size >= _LARGE_PRODUCT * b.shape[-2] else compute(a, b)
        )
    if len(operation.operands) == 1:
        return lambda x, *rest: weighed(x, *rest) if x.size >= large else compute(x, *rest)
    return weighed


primitive.interceptors.insert(0, _accelerated)
primitive.forget_routes()
