"""What Python's loops and branches share as they are traced: arrays go in, and values come out."""

from collections.abc import Callable
from typing import Any

from devicerules.core import objects, trees
from devicerules.core.bodies import Body, open_bodies
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Value, innermost
from devicerules.core.tracer import Shapeless, Store, Tracer, read, root_of
from devicerules.frontend.control.joining import is_from_outside, is_mutable, link
from devicerules.frontend.control.variables import UnsettledError
from devicerules.rules.vocabulary import op
from devicerules.transforms.control import carries
from devicerules.transforms.control.tracing import traced


def run(
    limit: Value,
    most: int | None,
    is_exact: bool,
    record: Callable[[Body], bool],
    begin: Callable[[Body], None] | None = None,
) -> dict[Node, Value]:
    """What the body around it carries is carried at once. To find that anew would double the work.

    `begin` sees each new body while the arrays still are as they were before it.
    """

    def start() -> Body:
        body = Body(limit, most, is_exact, context.order)
        body.is_pythons = True
        if begin is not None:
            begin(body)
        return body

    around = next(open_bodies(), None)
    written = {store: x for store, (x, _, _) in around.overwritten.items()} if around else {}
    return traced("A loop or a branch", None, start, record, written)


class Exports:
    """The traced values that a body leaves in variables. Each becomes a carry that no turn reads."""

    def __init__(self, body: Body) -> None:
        self._body, self._nodes = body, dict[int, tuple[Tracer, Node, bool]]()
        self._made: dict[int, Tracer] = {}
        self._sharing: dict[Store, list[Tracer]] = {}

    def add(self, path: str, tree: Any) -> None:
        body = self._body
        for leaf in trees.flatten(tree)[0]:
            if isinstance(leaf, Shapeless) or _hides_tracers(leaf, body):
                raise UnsettledError(f"`{path}` holds a {type(leaf).__name__}, which cannot be carried out.")
            if isinstance(leaf, Tracer) and id(leaf) not in self._nodes and not self._lasts(leaf):
                node = body.carry(body.before(op.full, 0, leaf._like))
                body.next[node] = carries.value_of(leaf, body.device)
                is_outer = is_mutable(leaf) and is_from_outside(root_of(leaf)._shared(), body)
                self._nodes[id(leaf)] = leaf, node, is_outer

    def _lasts(self, x: Tracer) -> bool:
        if is_mutable(x):
            return root_of(x) is x and is_from_outside(x._shared(), self._body)
        return getattr(innermost(read(x)), "level", None) is not self._body

    def outside(self, tree: Any, last: dict[Node, Value]) -> Any:
        """The tree as it is once the body has run."""
        leaves, structure = trees.flatten(tree)
        if not any(id(x) in self._nodes for x in leaves):
            return tree
        return structure.unflatten([self._leaf(x, last) if id(x) in self._nodes else x for x in leaves])

    def pairs(self) -> list[tuple[Tracer, Tracer]]:
        """Each value as the body has it, and as it is outside."""
        return [(self._nodes[key][0], x) for key, x in self._made.items()]

    def _leaf(self, leaf: Tracer, last: dict[Node, Value]) -> Tracer:
        if id(leaf) not in self._made:
            _, node, is_outer = self._nodes[id(leaf)]
            made = self._made[id(leaf)] = carries.standing_for(leaf, last[node])
            if is_mutable(leaf):
                sharing = self._sharing.setdefault(store := root_of(leaf)._shared(), [])
                link(made, [*sharing, leaf] if is_outer or store.rivals or not leaf._writable else sharing)
                sharing.append(made)
        return self._made[id(leaf)]


def _hides_tracers(leaf: Any, body: Body) -> bool:
    def is_inner(x: Any) -> bool:
        return isinstance(x, Tracer) and not is_from_outside(x._store or Store(x._value), body)

    return not isinstance(leaf, Tracer) and objects.holds(leaf, is_inner)
