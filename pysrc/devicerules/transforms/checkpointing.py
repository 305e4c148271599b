"""`checkpoint`: forget a stretch of the tape, and record it again when the backward pass gets there."""

import functools
from collections import Counter
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from devicerules.autodiff.backward import Backward
from devicerules.autodiff.joint import record_jointly
from devicerules.autodiff.tape import Record, Tape, Variable
from devicerules.core import objects, scope, trees
from devicerules.core.context import context
from devicerules.core.outside import Outside
from devicerules.core.primitive import NUMBERS, Value, detached
from devicerules.core.tracer import (
    Tracer,
    View,
    Window,
    borrow,
    is_array,
    is_immutable,
    is_written,
    kind_of,
    next_time,
    read,
)
from devicerules.transforms import rebuilt
from devicerules.transforms.boundary import is_tracer
from devicerules.transforms.transformed import transformed
from devicerules_gpu.errors import Line, TracerError, users_line
from devicerules_gpu.indexing import Index


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, but a gradient keeps only its arguments and results, and runs it again going back.

    The second run gets the plain arrays that the first one used, such as random masks. Otherwise `f` must
    do the same both times, and change neither its arguments nor any traced array from outside.
    """

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if context.tape is None:
            return f(*args, **kwargs)
        leaves, structure = objects.flatten((args, kwargs), is_tracer)
        return _Stretch(f, leaves, structure, context.tape).first_run(leaves)

    return transformed(checkpointed, checkpoint, f)


class _Alias(NamedTuple):
    """A result that is, or is a view of, an argument, another result or an array from outside."""

    place: int | None
    """Of its base among the arguments and the results, if it is there."""
    result: Tracer

    def among(self, sources: list[Any]) -> Any:
        if self.place is None:
            return self.result
        source, x = sources[self.place], self.result
        if type(x) is not View:
            return source
        view = View(borrow(source), x._index, x._shape)
        view._permuted, view._writable = x._permuted, x._writable and view._writable
        return view


class _Stretch:
    def __init__(
        self, f: Callable[..., Any], leaves: list[Any], structure: trees.Structure, tape: Tape
    ) -> None:
        self.structure = structure
        self.inputs = [
            (x, None) if scope.is_scalar(x) or not is_array(x) else (read(x), kind_of(x)) for x in leaves
        ]
        self.f, self.tape, self.device, self.line = f, tape, scope.device_of(leaves), users_line()
        self.outside = Outside(context.outside)

    def _record(self) -> tuple[list[Any], trees.Structure, dict[int, Record]]:
        """Run `f`, with its records set aside."""
        tape, records = self.tape, dict[int, Record]()
        arguments = [wrapper(value) if wrapper else value for value, wrapper in self.inputs]
        before = tape.records, tape.open, tape.quick, context.forgetting, context.outside
        tape.records, tape.open, context.forgetting, context.outside = records, True, True, self.outside
        tape.quick = tape.lines is None and tape.recorder is None
        try:
            leaves, structure = scope.call(self._results, (arguments,), {}, self.device, tape)
        finally:
            tape.records, tape.open, tape.quick, context.forgetting, context.outside = before
        if any(isinstance(x, Tracer) and is_written(x) for x in arguments):
            raise TracerError(
                "checkpoint: the function wrote to an argument.", "Write to a copy, and return it."
            )
        return leaves, structure, records

    def _results(self, arguments: list[Any]) -> tuple[list[Any], trees.Structure]:
        args, kwargs = given = self.structure.unflatten(arguments)
        is_flat = self.structure.num_nodes == len(arguments) + 3  # the pair, its tuple and its dict
        copies = [] if is_flat else list(rebuilt.copies(self.structure.unflatten(arguments), given))
        leaves, structure = objects.flatten(self.f(*args, **kwargs), is_tracer)
        if changed := [each.copy for each in copies if each.has_changed]:
            raise TracerError(
                f"checkpoint: the function changed a {type(changed[0]).__name__} among its arguments.",
                "Return the value, and assign or append it outside.",
            )
        return self._separated(leaves, arguments), structure

    def _separated(self, leaves: list[Any], arguments: list[Any]) -> list[Any]:
        """Each result as a value of its own, or as an alias. The bases that several share go at the end."""
        places = {id(x): k for k, x in enumerate(arguments)}
        bases = [x._path()[0] if isinstance(x, Tracer) else None for x in leaves]
        counts, found, shared = Counter(map(id, bases)), list[Any](), list[Tracer]()
        for x, base in zip(leaves, bases):
            if base is None or is_immutable(x):
                found.append(x)
            elif id(base) not in places and not self._is_recorded(base):
                found.append(_Alias(None, x))
            elif id(base) not in places and counts[id(base)] == 1:
                found.append(x)
            else:
                if id(base) not in places:
                    places[id(base)] = len(arguments) + len(leaves) + len(shared)
                    shared.append(base)
                found.append(_Alias(places[id(base)], x))
        return [kind_of(x)(read(x)) if isinstance(x, Tracer) else x for x in (*found, *shared)]

    def _is_recorded(self, base: Tracer) -> bool:
        value = base._shared().value if base._store else base._value
        is_ours = type(value) is Variable and value.level is self.tape
        return type(base._store) is Window or (is_ours and value.slot in self.tape.records)

    def _made(self, leaves: list[Any], records: dict[int, Record]) -> list[int]:
        """Which of the results this stretch made."""
        values = [read(x) if isinstance(x, Tracer) else None for x in leaves]
        return [
            k
            for k, x in enumerate(values)
            if type(x) is Variable and x.level is self.tape and x.slot in records
        ]

    def first_run(self, given: list[Any]) -> Any:
        leaves, structure, records = self._record()
        self.f, self.time, self.tape.checkpoints = _with_present_closure(self.f), next_time(), True
        self.made, self.reads, self.fingerprint = (
            self._made(leaves, records),
            _reads(records),
            _fingerprint(records),
        )
        values = [read(leaves[k]).value for k in self.made]
        self.results = list(map(detached, values))
        escaped = functools.partial(_escaped, self.line)
        self.tape.records.update({slot: (record[0], escaped, ()) for slot, record in records.items()})
        for k, variable in zip(self.made, record_jointly(self.tape, values, self.reads, self._walk)):
            leaves[k] = kind_of(leaves[k])(variable)
        sources = [*given, *leaves]
        results = [x.among(sources) if type(x) is _Alias else x for x in leaves[: structure.num_leaves]]
        return structure.unflatten(results)

    def _walk(self, backward: Backward, cotangents: dict[int, Value]) -> None:
        if context.graph is not None:
            context.graph.forget_duplicates()
        self.outside.rewind()
        before, context.unreadable = context.unreadable, range(self.time, next_time())
        try:
            leaves, _, records = self._record()
        finally:
            context.unreadable = before
        made = self._made(leaves, records)
        again = [detached(read(leaves[k]).value) for k in made]
        alike = (made, _reads(records), _fingerprint(records)) == (self.made, self.reads, self.fingerprint)
        if not alike or not self.outside.was_repeated() or not all(map(_agree, again, self.results)):
            raise TracerError(
                "checkpoint: the function did something else when it ran again.",
                "Pass everything that changes, such as loop variables and random numbers, as arguments.",
                self.line,
            )
        until = len(backward.records)
        backward.records.update(records)
        records.clear()
        for position, cotangent in cotangents.items():
            backward.add(read(leaves[made[position]]).slot, cotangent)
        del leaves, again
        backward.run(until)


def _escaped(line: Line, backward: Backward, cotangent: Any) -> None:
    """Stands in for a forgotten record, which no cotangent should reach."""
    raise TracerError(
        "checkpoint: a value left the function by some way other than being returned.",
        "Return it, and do the write or the append outside.",
        line,
    )


def _reads(records: dict[int, Record]) -> set[int]:
    """The slots from outside that these records depend on."""
    return {edge[0] for _, _, edges in records.values() for edge in edges} - records.keys()


def _fingerprint(records: dict[int, Record]) -> int:
    """Of the operations, and of the numbers, axes and slices that their pullbacks saved."""
    edges = [edge for _, _, edges in records.values() for edge in edges]
    saved = [x.steps if type(x) is Index else x for edge in edges for x in edge[2]]
    constants = [x for x in saved if type(x) in (*NUMBERS, tuple)]
    return hash((*[edge[1] for edge in edges], repr(constants)))


def _with_present_closure(f: Any) -> Callable[..., Any]:
    """`f`, deaf to later assignments to the variables that it captures, such as a loop's."""
    if not isinstance(f, FunctionType) or not f.__closure__:
        return f
    cells = []
    for cell in f.__closure__:
        try:
            cells.append(CellType(cell.cell_contents))
        except ValueError:  # not assigned yet
            cells.append(cell)
    frozen = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, tuple(cells))
    frozen.__kwdefaults__ = f.__kwdefaults__
    return frozen


def _agree(a: Value, b: Value) -> bool:
    """Only the CPU can compare without a read from the device."""
    if isinstance(a, (np.ndarray, np.generic)):
        return a.shape == b.shape and bool(np.allclose(a, b, atol=0, equal_nan=True))
    return a.shape == b.shape
