"""The turns of a Python loop as one operation. Its variables become carries.

A carry holds a value, where a variable holds an array that others may hold too. `sharing.py` finds where
that would show.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from devicerules.core import trees
from devicerules.core.bodies import Body, UnrollError, as_count
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Value, spec_of
from devicerules.core.rivals import UndecidedError, spoil
from devicerules.core.tracer import Store, Tracer
from devicerules.frontend.control import bodies, variables
from devicerules.frontend.control.branches import truth
from devicerules.frontend.control.joining import Joining, common_model, described, is_mutable, is_numeric
from devicerules.frontend.control.sharing import Sharing
from devicerules.frontend.control.variables import UNSET, Place, UnsettledError, Values, Variables
from devicerules.rules.vocabulary import op
from devicerules.transforms.compiling.guards.slots import MISSING
from devicerules.transforms.compiling.keys import same
from devicerules.transforms.control import carries
from devicerules_gpu.errors import users_line

_LONGEST_PERIOD, _MOST_TRACES = 4, 16

Key = tuple[Place, int]
"""A leaf of what a place holds."""


class PeriodError(UnsettledError):
    """The variables swap their arrays, and have their own again after so many turns."""

    period: int


class _WrittenThroughError(Exception):
    """It holds arrays that must be spoiled, before the body is traced again."""


class Turn(NamedTuple):
    run: Callable[[Body], Any]
    """It returns whether the loop goes on."""
    roots: Sequence[Any]
    limit: Value
    most: int | None
    is_sure: bool
    """Whether there is one turn at least."""
    may_swap: bool
    """Whether several turns could be traced as one."""
    is_counted: bool
    """Whether the limit is the number of turns, unless a jump cuts that short."""


class Rolling:
    def __init__(self, own: Variables, turn: Turn) -> None:
        self._variables, self._turn, self._device = own, turn, spec_of(turn.limit).device
        self._before: Values = variables.read(own.bound)
        self._starts: dict[Key, Any] = {}
        """The leaves that are carried. An array is only once a turn is seen to replace it."""
        self._entering, self._private, self._traces = list(own.entering), set[Store](), 0
        for place in self._entering:
            self._carry(place, lambda k, x: not is_mutable(x))

    def _carry(self, place: Place, wanted: Callable[[int, Any], bool]) -> None:
        leaves = trees.flatten(self._before[place])[0]
        self._starts |= {(place, k): x for k, x in enumerate(leaves) if is_numeric(x) and wanted(k, x)}

    def run(self, is_first: bool) -> None:
        """With `is_first`, failing is better than spoiling an array, since a turn can run beforehand."""
        self._is_first = is_first
        last = self._traced()
        try:
            self._hand_over(last)
        except UnrollError as error:
            error.comes_late = True  # type: ignore[attr-defined]  # the loop's writes have been made
            raise

    def _traced(self) -> dict[Node, Value]:
        turn = self._turn
        try:
            return bodies.run(
                turn.limit, turn.most, turn.is_sure and turn.is_counted, self._record, self._begin
            )
        except _WrittenThroughError as error:
            (arrays,) = error.args
        except (
            UndecidedError
        ):  # a side of a branch may have replaced an array that is not yet seen to be carried
            count = len(self._starts)
            for place in self._entering:
                self._carry(place, lambda k, x: (place, k) not in self._starts)  # noqa: B023
            if len(self._starts) == count:
                raise
            return self._traced()
        self._starts = {key: carries.own(x) for key, x in self._starts.items()}
        self._private = {x._shared() for x in self._starts.values() if is_mutable(x)}
        undo = spoil(arrays, users_line())
        try:
            return self._traced()
        except Exception:
            undo()
            raise

    def _hand_over(self, last: dict[Node, Value]) -> None:
        turn = self._turn
        made = {key: carries.standing_for(self._starts[key], last[node]) for key, node in self._nodes.items()}
        made |= {
            k: x for k, x in self._starts.items() if self._ends[k] is self._given[k] and not is_mutable(x)
        }
        self._sharing.link(made, turn.is_sure)
        results = {place: self._filled(place, made) for place in self._entering}
        outputs = {place: self._exports.outside(x, last) for place, x in self._outputs.items()}
        self._sharing.link_outputs(self._exports.pairs(), made)
        if not turn.is_sure:
            join = Joining(turn.limit > 0)
            outputs = {place: join(place.path, x, self._before[place]) for place, x in outputs.items()}
            replaced = [
                [x, self._before[place]] for place, x in results.items() if x is not self._before[place]
            ]
            context.program.require_constant(replaced, users_line())
        variables.assign(results | outputs)
        self._variables.unbind_the_dead()

    def _filled(self, place: Place, leaves: dict[Key, Any]) -> Any:
        before, structure = trees.flatten(self._before[place])
        new = [leaves.get((place, k), x) for k, x in enumerate(before)]
        return self._before[place] if all(x is y for x, y in zip(before, new)) else structure.unflatten(new)

    def _begin(self, body: Body) -> None:
        self._nodes = {key: body.carry(carries.value_of(x, self._device)) for key, x in self._starts.items()}

    def _record(self, body: Body) -> bool:
        own, device, self._traces = self._variables, self._device, self._traces + 1
        if self._traces > _MOST_TRACES:
            raise UnrollError("What its body changes is different each time.")
        self._given = {key: carries.standing_for(self._starts[key], x) for key, x in self._nodes.items()}
        given = dict.fromkeys(own.bound, MISSING) | {x: self._filled(x, self._given) for x in self._entering}
        with own.tried(given, self._turn.roots) as after:
            goes_on = truth(self._turn.run(body))
        after = {place: given.get(place, UNSET) if x is UNSET else x for place, x in after.items()}
        if not self._has_settled(given, after, body):
            return False
        self._sharing = Sharing(body, self._starts, self._given, self._ends)
        if arrays := {
            k: x for k, x in self._sharing.written_through(self._is_first).items() if k not in self._private
        }:
            raise _WrittenThroughError(arrays)
        for key, node in self._nodes.items():
            body.next[node] = op.cast(carries.value_of(self._ends[key], device), node.like.dtype)
        self._outputs = {
            x: after[x] for x in own.leaving if x not in self._entering and after[x] is not MISSING
        }
        self._exports = bodies.Exports(body)
        for place, tree in self._outputs.items():
            self._exports.add(place.path, tree)
        self._limit(body, goes_on)
        return True

    def _limit(self, body: Body, goes_on: bool | Value) -> None:
        if not self._turn.is_counted:
            body.next[body.limit] = body.limit + (
                int(goes_on) if type(goes_on) is bool else as_count(goes_on)
            )
        elif goes_on is not True:
            last = body.counter + 1
            body.next[body.limit] = last if goes_on is False else op.where(goes_on, body.limit, last)
            body.turns = None

    def _has_settled(self, given: Values, after: Values, body: Body) -> bool:
        """Whether each carry ends as it starts. If not, the next trace has other carries."""
        found = [x for x in after if x not in given and after[x] is not UNSET]
        for place in found:  # an attribute, an item or a global
            self._before[place] = place.get()
            self._entering.append(place)
            self._carry(place, lambda k, x: not is_mutable(x))
        self._ends: dict[Key, Any] = {}
        replaced: dict[Key, tuple[Any, Any]] = {}
        is_settled = not found
        for place in [x for x in self._entering if x in given]:
            for key, old, new in self._pairs(place, given[place], after[place]):
                if key not in self._starts:
                    replaced[key] = old, new
                elif (model := self._model(place, old, new)) is not old:
                    self._starts[key] = body.before(self._converted, self._starts[key], model)
                    is_settled = False
                self._ends[key] = new
        if self._turn.may_swap and 1 < (period := _period([*replaced.values()])) <= _LONGEST_PERIOD:
            error = PeriodError("Its variables swap their arrays.")
            error.period = period
            raise error
        self._starts |= {key: old for key, (old, _) in replaced.items()}
        return is_settled and not replaced

    def _pairs(self, place: Place, given: Any, after: Any) -> list[tuple[Key, Any, Any]]:
        """The leaves that are carried, or that must be."""
        if (
            given is MISSING
            and after is not MISSING
            and not self._turn.is_sure
            and place in self._variables.bound
        ):
            self._entering = [x for x in self._entering if x != place]  # no turn has read it
            return []
        (olds, structure), (news, found) = trees.flatten(given), trees.flatten(after)
        if structure != found:
            raise _changing(place, given, after)
        pairs = []
        for k, (old, new) in enumerate(zip(olds, news)):
            if is_numeric(old) and is_numeric(new):
                pairs += [((place, k), old, new)] if new is not old or (place, k) in self._starts else []
            elif not same(old, new):
                raise _changing(place, old, new)
        if after is not given:  # it may be a container from outside, of which the result will be a copy
            context.program.require_constant(after, users_line())
        return pairs

    def _model(self, place: Place, old: Any, new: Any) -> Any:
        """What the carry must be like. A Python number takes the type of what it meets."""
        first, last = carries.like(old, self._device), carries.like(new, self._device)
        if (
            first is last
            and carries.is_weak(old) <= carries.is_weak(new)
            and is_mutable(old) == is_mutable(new)
        ):
            return old
        model = common_model(new, old, self._device)
        if model is None or (self._is_first and not (carries.is_weak(old) or carries.is_weak(new))):
            raise _changing(place, old, new)
        return old if carries.like(model, self._device) is first and not carries.is_weak(old) else model

    def _converted(self, start: Any, model: Any) -> Any:
        like = carries.like(model, self._device)
        return carries.standing_for(model, op.cast(carries.value_of(start, self._device), like.dtype))


def _period(pairs: list[tuple[Any, Any]]) -> int:
    """After how many turns the arrays that only change places are back."""
    following, lengths = {id(old): id(new) for old, new in pairs if isinstance(old, Tracer)}, [1]
    for start in following:
        chain = [following[start]]
        while chain[-1] != start and chain[-1] in following and len(chain) <= len(following):
            chain.append(following[chain[-1]])
        lengths += [len(chain)] if chain[-1] == start else []
    return math.lcm(*lengths)


def _changing(place: Place, old: Any, new: Any) -> UnsettledError:
    return UnsettledError(
        f"`{place.path}` holds {described(old)} before a turn, and {described(new)} after it.",
        "Only numbers and arrays may change, and each must keep its shape and its dtype.",
    )
