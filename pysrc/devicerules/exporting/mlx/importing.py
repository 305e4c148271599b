"""From MLX's records of a function at several sizes to one model."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from devicerules import numpy as xp
from devicerules.core.primitive import mixed_devices
from devicerules.core.tracer import like_of
from devicerules.exporting.mlx.fitting import Fitter
from devicerules.exporting.mlx.primitives import MOVING, POSITIONS, PRIMITIVES, SHAPED, unknown
from devicerules.exporting.mlx.probing import Probing
from devicerules.exporting.mlx.recording import Primitive, Variable, prepare
from devicerules.exporting.model import Model
from devicerules.exporting.signature import Signature
from devicerules.exporting.tracing import traced
from devicerules_gpu.devices.mlx import DEVICE
from devicerules_gpu.sizes.dimensions import Cases


def imported(f: Callable[..., Any], signature: Signature) -> Model:
    for leaf in signature.leaves:
        if leaf.flexible and not isinstance(leaf.value, mx.array):
            raise mixed_devices("export", [DEVICE, like_of(leaf.value).device])
    prepare(signature)
    probing = Probing(f, signature)
    first = probing.records[0]
    flexible = {leaf.name: leaf.flexible for leaf in signature.leaves}
    arrays = [
        np.empty(
            [signature.example.get(flexible.get(name, {}).get(k, ""), n) for k, n in enumerate(x.shape)],
            DEVICE.numpy_dtype(x.dtype),
        )
        for name, x in first.inputs.items()
    ]
    replay = _Replay(probing)
    flat = Signature(replay, arrays, [flexible.get(name) for name in first.inputs])
    model = traced(replay, flat, Cases(multiples=dict(probing.multiples)))
    model.inputs[:] = [port._replace(name=name) for port, name in zip(model.inputs, first.inputs)]
    model.outputs[:] = [port._replace(name=name) for port, name in zip(model.outputs, first.outputs)]
    return model


class _Replay:
    def __init__(self, probing: Probing) -> None:
        self._probing = probing

    def __call__(self, *inputs: Any) -> list[Any]:
        return _Walk(self._probing).run(inputs)


class _Walk:
    """It goes through all the records in step. The first one's names stand for the variables."""

    def __init__(self, probing: Probing) -> None:
        self._records, self._refusal = probing.records, probing.refusal
        self._fitter, self._values = Fitter(probing.probes), dict[str, Any]()
        self._positions: set[str] = set()
        """MLX's are uint32, which Core ML lacks. So they stay signed while they are only moved or index."""

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        for variable, x in zip(self._records[0].inputs.values(), inputs):
            self._values[variable.name] = x
            self._fitter.learn(x.shape)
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
            if list(zip(*map(self._fitter.values, x.shape))) != [
                y.outputs[k].shape for y in primitives if x.ndim
            ]:
                raise self._refusal(f"no formula was found for the shape that MLX's {name} gives")
            self._fitter.learn(x.shape)
            self._positions.update([variable.name] if is_position and variable.dtype == mx.uint32 else [])
            self._values[variable.name] = x if variable.name in self._positions else _typed(x, variable)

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
