"""From MLX's records of a function at several sizes to one model."""

from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np

from devicerules.core import scope
from devicerules.core.primitive import mixed_devices
from devicerules.core.tracer import borrow, like_of, read
from devicerules.exporting.mlx.probing import Probe, Probing
from devicerules.exporting.mlx.recording import prepare
from devicerules.exporting.mlx.replaying import Walk
from devicerules.exporting.model import Model
from devicerules.exporting.signature import Signature
from devicerules.exporting.tracing import traced
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.mlx import DEVICE
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.sizes.dimensions import Cases
from devicerules_gpu.sizes.polynomials import Polynomial

_SMALL = (0, 1, 2, 3, 5, 8)


def imported(signature: Signature) -> Model:
    for leaf in signature.leaves:
        if leaf.flexible and not isinstance(leaf.value, mx.array):
            raise mixed_devices("export", [DEVICE, like_of(leaf.value).device])
    prepare(signature)
    probing = Probing(signature)
    first, flexible = probing.example, {leaf.name: leaf.flexible for leaf in signature.leaves}
    arrays = [np.empty(x.shape, DEVICE.numpy_dtype(x.dtype)) for x in first.inputs.values()]
    flat = Signature(partial(_replayed, probing), arrays, [flexible.get(name) for name in first.inputs])
    model = traced(flat, Cases(multiples=dict(probing.multiples)))
    model.inputs[:] = [port._replace(name=name) for port, name in zip(model.inputs, first.inputs)]
    model.outputs[:] = [port._replace(name=name) for port, name in zip(model.outputs, first.outputs)]
    _confirm(probing, model)
    return model


def _replayed(probing: Probing, *inputs: Any) -> list[Any]:
    return Walk(probing).run(inputs)


def _confirm(probing: Probing, model: Model) -> None:
    """At small sizes MLX takes short cuts, so there its graph can be compared with the fit only by value."""
    dimensions = model.dimensions
    for name, given in dimensions.example.items():
        for n in dict.fromkeys([given, *_SMALL, given // 2, given + 1]):
            probe = dimensions.example | {name: n}
            if any(x.at(probe) < 0 for x in dimensions.requirements) or _agrees(probing, probe):
                continue
            if n > 1 or n >= given:
                raise probing.refusal(f"the function does other things when {name} is {n}")
            dimensions.require(dimensions.length(name) - Polynomial.of(n + 1))


def _agrees(probing: Probing, probe: Probe) -> bool:
    if (found := probing.attempt(probe)) is None:
        return True
    rng, dtypes = np.random.default_rng(0), [DEVICE.numpy_dtype(x.dtype) for x in found.inputs.values()]
    arrays = [rng.uniform(0.1, 0.9, x.shape).astype(dtype) for x, dtype in zip(found.inputs.values(), dtypes)]

    def results(walk: Walk) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return scope.call(
                lambda: [np.asarray(read(x)) for x in walk.run([*map(borrow, arrays)])], (), {}, CPU
            )

    try:
        pairs = list(zip(results(Walk(probing)), results(Walk(probing, found))))
    except (ValueError, IndexError, ZeroDivisionError):
        return False
    return all(
        x.shape == y.shape and _are_close(x.astype(complex), y.astype(complex), y.dtype) for x, y in pairs
    )


def _are_close(x: np.ndarray, y: np.ndarray, dtype: Any) -> bool:
    tolerance = float(np.spacing(np.ones((), dtype))) ** 0.5 if is_floating(dtype) else 0
    scale = np.abs(y[np.isfinite(y)]).max(initial=0)
    return np.allclose(x, y, tolerance, tolerance * scale, equal_nan=True)
