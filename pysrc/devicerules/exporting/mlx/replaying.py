"""Replays MLX's records on our arrays, with a formula for each number that differs between them."""

import math
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from devicerules import numpy as xp
from devicerules.exporting.mlx.fitting import Fitter
from devicerules.exporting.mlx.primitives import MOVING, POSITIONS, PRIMITIVES, SHAPED, unknown
from devicerules.exporting.mlx.probing import Probing
from devicerules.exporting.mlx.recording import Primitive, Record, Variable
from devicerules_gpu.devices.mlx import DEVICE
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.size import is_flexible, is_within


class Walk:
    """It goes through all the records in step. The first one's names stand for the variables."""

    def __init__(self, probing: Probing, alone: Record | None = None) -> None:
        """A record `alone` is replayed as it is."""
        self._probing, self._refusal = probing, probing.refusal
        self._records = probing.records if alone is None else [alone]
        self._fitter, self._values = Fitter(), dict[str, Any]()
        self._positions: set[str] = set()
        """MLX's are uint32, which Core ML lacks. So they stay signed while they are only moved or index."""

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        for variables, x in zip(zip(*[each.inputs.values() for each in self._records]), inputs):
            self._values[variables[0].name] = x
            self._learn("input", x.shape, variables)
        for primitives in zip(*[x.primitives for x in self._records]):
            self._apply(primitives)
        return [
            _typed(self._value(each), each[0]) for each in zip(*[x.outputs.values() for x in self._records])
        ]

    def _apply(self, primitives: Sequence[Primitive]) -> None:
        name, _, inputs, outputs = primitives[0]
        if name not in PRIMITIVES:
            raise unknown(name)
        operands = list(map(self._value, zip(*[x.inputs for x in primitives])))
        if name not in MOVING | {"AsType", "Scatter", "ScatterAxis"}:
            operands = list(map(_typed, operands, inputs))
        if name in SHAPED:
            shape = self._shape([x.outputs[0].shape for x in primitives], name != "Broadcast")
            arguments = self._fitted([x.arguments[::2] for x in primitives]) if name == "Arange" else []
            result = PRIMITIVES[name](*operands, *arguments, shape=shape)
        else:
            result = PRIMITIVES[name](*operands, *self._fitted([x.arguments for x in primitives]))
        is_position = name in POSITIONS or (name in MOVING and inputs[0].name in self._positions)
        for k, (variable, x) in enumerate(zip(outputs, result if type(result) is tuple else [result])):
            self._learn(name, x.shape, [each.outputs[k] for each in primitives])
            self._positions.update([variable.name] if is_position and variable.dtype == mx.uint32 else [])
            self._values[variable.name] = x if variable.name in self._positions else _typed(x, variable)

    def _learn(self, name: str, shape: Shape, variables: Sequence[Variable]) -> None:
        for n, values in zip(shape, zip(*[x.shape for x in variables]), strict=True):
            if is_flexible(n) and values != tuple(map(n.polynomial.at, self._probing.probes)):
                raise self._refusal(f"no formula was found for the shape that MLX's {name} gives")
            # A slice that had one length in all records, whose numbers may then rest on that.
            if is_flexible(n) and len(set(values)) == 1 and not is_within(values[0] - 1, n):
                raise self._refusal("the example is shorter than a slice of it")
            self._fitter.learn(n, values)
            for multiple in set(self._probing.multiples.values()) - {1} if name == "input" else ():
                if not any(x % multiple for x in values):
                    self._fitter.learn(n // multiple, tuple([x // multiple for x in values]))

    def _value(self, variables: Sequence[Variable]) -> Any:
        if (name := variables[0].name) in self._values:
            return self._values[name]
        arrays = [record.constants[x.name] for record, x in zip(self._records, variables)]
        hosts = [DEVICE.download(x) for x in {id(x): x for x in arrays}.values()]
        if all(x.shape == hosts[0].shape and x.tobytes() == hosts[0].tobytes() for x in hosts):
            if hosts[0].size == 1:  # MLX shares equal ones, so at another size this name may be two numbers
                return xp.full(hosts[0].shape, hosts[0].item(), hosts[0].dtype)
            return self._values.setdefault(name, xp.asarray(hosts[0]))
        if any(x.size != 1 for x in hosts):
            raise self._refusal("the function makes an array on the host from a flexible length")
        dtype = hosts[0].dtype
        return xp.full(hosts[0].shape, self._fitted([x.item() for x in arrays], dtype), dtype)

    def _shape(self, shapes: Sequence[Sequence[int]], may_infer: bool) -> list[Any]:
        lengths = list(map(self._fitter.whole, zip(*shapes)))
        if (missing := [k for k, n in enumerate(lengths) if n is None])[may_infer:]:
            raise self._refusal("no formula was found for a shape")
        return [-1 if k in missing else n for k, n in enumerate(lengths)]

    def _fitted(self, values: Sequence[Any], dtype: Any = np.dtype(float)) -> Any:  # noqa: B008
        if all(x == values[0] for x in values):
            return values[0]
        found = None
        if type(values[0]) in (list, tuple) and len(set(map(len, values))) == 1:
            return list(map(self._fitted, zip(*values)))
        if type(values[0]) is int:
            found = self._fitter.whole(values)
        elif type(values[0]) is float and all(map(math.isfinite, values)):
            found = self._fitter.real(values, float(np.spacing(np.ones((), dtype))))
        if found is None:
            raise self._refusal(f"no formula was found for a number that is {values[0]} and then {values[1]}")
        return found


def _typed(x: Any, variable: Variable) -> Any:
    return x.astype(DEVICE.numpy_dtype(variable.dtype), copy=False)
