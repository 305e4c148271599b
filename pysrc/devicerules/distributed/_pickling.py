"""cloudpickle, taught the things of this library that a loss may capture."""

import inspect
import io
import marshal
import pickle
import pkgutil
import sys
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from devicerules.core.libraries import is_ours
from devicerules.core.primitive import Operation
from devicerules.julia import files
from devicerules.transforms.transformed import Transformed
from devicerules_gpu.errors import ArgumentTypeError


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is CodeType:  # cloudpickle drops its file's name, which an error must give
            return marshal.loads, (marshal.dumps(thing),)
        if kind is Transformed and thing.__module__ in {
            "__main__",
            *cloudpickle.list_registry_pickle_by_value(),
        }:
            return thing.recipe  # a worker could not find it by its name
        usual = super().reducer_override(thing)
        if kind is FunctionType and usual is NotImplemented:  # it can be imported by its own name
            return usual
        module = thing.__globals__.get("__name__") if kind is FunctionType else kind.__module__
        if not is_ours(module):
            return usual
        if id(thing) in self._names:  # a worker has its own, and the engine knows some by identity
            return pkgutil.resolve_name, (self._names[id(thing)],)
        if (
            kind is Operation and thing in files.origins
        ):  # its formulas are Python, so a worker needs no Julia
            return Operation, tuple(
                [getattr(thing, name) for name in inspect.signature(Operation).parameters]
            )
        return usual

    @cached_property
    def _names(self) -> dict[int, str]:
        modules = [(name, module) for name, module in sys.modules.copy().items() if is_ours(name)]
        return {id(x): f"{name}:{key}" for name, module in modules for key, x in vars(module).items()}


def pickled(thing: Any, what: str) -> bytes:
    """Bytes are a snapshot, and Dask does not search them for keys and tasks as it would a tree."""
    try:
        _Pickler(file := io.BytesIO()).dump(thing)
        return file.getvalue()
    except (pickle.PicklingError, TypeError) as error:
        raise ArgumentTypeError(
            f"distributed.value_and_grad: {what} cannot be sent to the workers: {error}.",
            "Define what cannot be pickled in a module that the workers can import.",
        ) from error
