"""Records a function at enough sizes to tell any two simple formulas apart."""

import contextlib
import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

from devicerules.exporting.mlx.recording import Record, record
from devicerules.exporting.mlx.watching import Notes, watching
from devicerules.exporting.signature import Signature
from devicerules_gpu.errors import Line, TracerError

Probe = dict[str, int]

_NEAR, _MOST_ODD = 12, 2  # probes. At a few, a length may equal another number, and MLX takes a short cut.
_FAR = (1009, 10007, 100003)


class Probing:
    """Records of one structure. If the function needs it, each length stays a multiple of something."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._line: Line | None = None
        self.example = record(signature, signature.example)
        self.records, self.probes = [self.example], [signature.example]
        self.multiples: Probe = {}
        if not signature.example:
            return
        self._notes = self._watched(signature.example)
        for self.multiples, bases in _ranges(signature.example):  # noqa: B020
            if near := self._near(bases):
                self.probes, self.records = map(list, zip(*near))
                self._far()
                return
        raise self.refusal("the function fails or does other things when its flexible lengths change")

    def refusal(self, problem: str, line: Line | None = None) -> TracerError:
        """Without a line, it names the first that has read a flexible length."""
        return TracerError(
            f"export: {problem}.",
            "Beside an MLX module, a flexible length can give a shape, a slice or a scale, but no loop or "
            "branch. Or leave that axis out of `dynamic`.",
            line or self._line,
        )

    def _near(self, bases: Probe) -> list[tuple[Probe, Record]]:
        draw, groups = random.Random(0), dict[Any, list[tuple[Probe, Record]]]()
        for offsets in zip(*[draw.sample(range(_NEAR), _NEAR) for _ in bases]):
            probe = {name: (n + k) * self.multiples[name] for (name, n), k in zip(bases.items(), offsets)}
            if (found := self.attempt(probe)) is None:
                return []
            if sum(map(len, groups.values())) < 2:  # one may be the example itself
                self._compare(self._watched(probe))
            groups.setdefault(_structure(found), []).append((probe, found))
            if sum(map(len, groups.values())) - max(map(len, groups.values())) > _MOST_ODD:
                return []
        return max(groups.values(), key=len)

    def _far(self) -> None:
        for length, name in itertools.product(_FAR, self.multiples):
            start = max(probe[name] for probe in self.probes)
            probe = self.probes[0] | {name: start + length * self.multiples[name]}
            if (found := self.attempt(probe)) is not None:
                if _structure(found) != _structure(self.records[0]):
                    raise self.refusal(f"the function does other things when {name} is {probe[name]}")
                self.probes.append(probe)
                self.records.append(found)

    def attempt(self, probe: Probe) -> Record | None:
        """None if the function does not take these lengths."""
        try:
            return record(self._signature, probe)
        except (ValueError, OverflowError, IndexError, AssertionError):
            return None

    def _watched(self, probe: Probe) -> Notes:
        with watching() as notes, contextlib.suppress(Exception):  # the notes until then still count
            record(self._signature, probe)
        return notes

    def _compare(self, notes: Notes) -> None:
        for ours, theirs in zip(self._notes.decisions, notes.decisions):
            if ours != theirs and ours[0] == theirs[0]:
                raise self.refusal("this decides by a flexible length", ours[0])
        reads = [ours[0] for ours, theirs in zip(self._notes.reads, notes.reads) if ours != theirs]
        self._line = self._line or next(iter(reads), None)


def _ranges(example: Probe) -> Iterator[tuple[Probe, Probe]]:
    """What each length is a multiple of, and from which multiple on to try."""
    divisors = [m for m in range(1, 65) if m == 1 or any(n and n % m == 0 for n in example.values())]
    for m, shift in itertools.product(divisors, (100, 0, 1 - _NEAR)):
        multiples = {name: math.gcd(n, m) for name, n in example.items()}
        bases = {
            name: n // multiples[name] + shift + 37 * k * (shift > 0)
            for k, (name, n) in enumerate(example.items())
        }
        yield multiples, {name: max(n, 2) for name, n in bases.items()}


def _structure(record: Record) -> Any:
    """All but the numbers."""
    places = {x.name: k for k, x in enumerate(record.inputs.values())}
    made = [x.name for primitive in record.primitives for x in primitive.outputs]
    places |= {name: len(places) + k for k, name in enumerate(made)}

    def described(variables: Any) -> Any:
        return tuple([(places.get(x.name), len(x.shape), x.dtype) for x in variables])

    steps = [(x.name, described(x.inputs), described(x.outputs)) for x in record.primitives]
    return tuple(steps), described(record.outputs.values())
