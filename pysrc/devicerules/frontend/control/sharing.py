"""Which of a loop's carried arrays may be the same as another array, in some turn.

That is harmless while neither is written to. One that is only the carry's first value may be spoiled instead.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from devicerules.core.bodies import Body, UnrollError
from devicerules.core.primitive import table
from devicerules.core.tracer import Store, Tracer, is_written, root_of
from devicerules.frontend.control.joining import is_from_outside, is_mutable, link, rivals_of
from devicerules.frontend.control.variables import UnsettledError

State = dict[Any, frozenset[Hashable]]
"""The arrays that each carry may be at the start of a turn."""


class Sharing:
    def __init__(
        self, body: Body, starts: Mapping[Any, Any], given: Mapping[Any, Any], ends: Mapping[Any, Any]
    ) -> None:
        self._body, self._given = body, {key: x for key, x in given.items() if is_mutable(x)}
        self._keys = {x._shared(): key for key, x in self._given.items()}
        self._outer: dict[Hashable, Any] = {}
        self._states: list[State] = [{key: self._arrays(starts[key], {}, 0) for key in self._given}]
        for turn in range(1, len(self._given) ** 2 + 2):
            self._states.append({key: self._arrays(ends[key], self._states[-1], turn) for key in self._given})

    def _arrays(self, x: Any, before: State, turn: int) -> frozenset[Hashable]:
        if not is_mutable(x):
            return frozenset()
        if not isinstance(x, Tracer) or root_of(x)._shared().borrowed or not x._writable:
            self._outer[id(x)] = x  # it must not be written through the carry
            return frozenset({id(x)}) | (self._roots(x, before, turn) if isinstance(x, Tracer) else set())
        return frozenset(self._roots(x, before, turn))

    def _roots(self, x: Tracer, before: State, turn: int) -> set[Hashable]:
        found = set[Hashable]()
        for each, array in rivals_of(x).items():
            if each is None:
                self._outer[None] = array if array is not None else x
                found.add(None)
            elif each in self._keys:
                found |= before[self._keys[each]]
            elif is_from_outside(each, self._body):
                self._outer[each] = array
                found.add(each)
            else:
                found.add((turn, each))
        return found

    def written_through(self, may_run_a_turn_first: bool) -> dict[Store, Tracer]:
        """The arrays from outside that a write to a carry may change. Any other harm raises."""
        written = {key for key, x in self._given.items() if is_written(x)}
        found: dict[Store, Tracer] = {}
        for turn, state in enumerate(self._states):
            for key, arrays in state.items():
                is_shared = key in written and any(arrays & state[k] for k in state if k != key)
                outer = arrays & self._outer.keys()
                if is_shared or any(map(self._is_written, outer)):
                    raise _shared(key, UnrollError if turn else UnsettledError)
                for x in outer if key in written else ():
                    if may_run_a_turn_first or not isinstance(x, Store):
                        raise _shared(key, UnsettledError)
                    found[x] = self._outer[x]
        return found

    def _is_written(self, array: Hashable) -> bool:
        if not isinstance(array, Store) or array not in self._body.overwritten:
            return False
        return getattr(array.value, "operation", None) is not table.input

    def link(self, made: Mapping[Any, Any], is_sure: bool) -> None:
        """Once the loop has run, with the tracers that its variables hold then."""
        states, done = self._states[is_sure:], list[Any]()
        for key in self._given:
            link(made[key], self._sharers(key, states, done, made))
            done.append(key)

    def _sharers(
        self, key: Any, states: list[State], keys: Iterable[Any], made: Mapping[Any, Any]
    ) -> list[Any]:
        outer = {x for state in states for x in state[key] if x in self._outer}
        carried = [made[k] for k in keys if any(state[key] & state[k] for state in states)]
        return [*map(self._outer.__getitem__, outer), *carried]

    def link_outputs(self, pairs: list[tuple[Tracer, Tracer]], made: Mapping[Any, Any]) -> None:
        """For the variables that no turn reads, each as the body has it and as it is afterwards."""
        turns = range(1, len(self._states))
        for inner, outer in pairs:
            if is_mutable(inner):
                states = [
                    self._states[t] | {None: self._arrays(inner, self._states[t - 1], t)} for t in turns
                ]
                link(outer, self._sharers(None, states, self._given, made))


def _shared(key: Any, kind: type[UnrollError]) -> UnrollError:
    return kind(
        f"`{key[0].path}` is bound to an array that another name holds too, and one is written to.",
        "Bind it to a copy(), or assign to its elements, as in y[...] = x.",
    )
