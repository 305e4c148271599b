"""Which variables may still be read at each place in a function. Only those are carried."""

import ast
from typing import NamedTuple

from devicerules.frontend.source.building import SCOPES, Block, blocks_of, bound_in, read_in, walk

Names = frozenset[str]


class Forget(ast.Pass):
    """A jump has been taken, and nothing at its target reads these."""

    names: Names = frozenset()


class _Exits(NamedTuple):
    """What is live at the places that a statement can jump to."""

    broken: Names = frozenset()
    continued: Names = frozenset()
    anywhere: Names = frozenset()


class Liveness:
    def __init__(self, body: Block, shared: set[str], stops: dict[ast.stmt, str]) -> None:
        """The `shared` variables belong to a scope outside too. A loop reads its `stops` after each turn."""
        self._stops = stops
        self.after: dict[ast.stmt, Names] = {}
        """For a jump: at its target."""
        self.entering: dict[ast.stmt, Names] = {}
        """At the start of a loop's turn."""
        used_up = {x.args[0] for x in walk(body) if type(x) is ast.Call and x.args and _is_draining(x.func)}
        closures = [x for x in walk(body) if type(x) in (*SCOPES, ast.GeneratorExp) and x not in used_up]
        self._always = frozenset(shared.union(*map(_captured_by, closures)))
        self._block(body, self._always, _Exits(anywhere=self._always))

    def _block(self, block: Block, live: Names, exits: _Exits) -> Names:
        for statement in reversed(block):
            self.after[statement] = live | exits.anywhere
            live = self._statement(statement, self.after[statement], exits) | exits.anywhere
        return live

    def _statement(self, x: ast.stmt, after: Names, exits: _Exits) -> Names:
        if isinstance(x, (ast.Break, ast.Continue, ast.Return, ast.Raise)):
            targets = {ast.Break: exits.broken, ast.Continue: exits.continued}
            self.after[x] = targets.get(type(x), frozenset()) | exits.anywhere
            return self.after[x] | read_in(x)
        if type(x) is Forget:
            return after - x.names
        if type(x) is ast.If:
            return self._block(x.body, after, exits) | self._block(x.orelse, after, exits) | read_in(x.test)
        if isinstance(x, (ast.For, ast.While)):
            return self._loop(x, after, exits)
        if type(x) is ast.With:  # it may swallow an error, so its assignments are not sure
            return self._block(x.body, after, exits) | after | read_in(*x.items)
        if blocks := blocks_of(x):
            everything = after | read_in(x)
            inner = exits._replace(anywhere=exits.anywhere | everything)
            return everything.union(*[self._block(block, everything, inner) for block in blocks])
        is_sure = not any(type(y) is ast.NamedExpr for y in walk([x])) and getattr(x, "value", x) is not None
        return (after - bound_in(x) if is_sure else after) | read_in(x)

    def _loop(self, x: ast.For | ast.While, after: Names, exits: _Exits) -> Names:
        ended = self._block(x.orelse, after, exits)
        head = ended | read_in(x.test) if isinstance(x, ast.While) else ended
        head |= {self._stops[x]} if x in self._stops else set()
        while True:
            entering = self._block(x.body, head, exits._replace(broken=after, continued=head))
            if isinstance(x, ast.For):
                entering = entering - bound_in(x.target) | read_in(x.target) | exits.anywhere
            if entering <= head:
                break
            head |= entering
        self.entering[x], self.after[x] = entering, after | ended
        return head | read_in(x.iter) if isinstance(x, ast.For) else head


def _captured_by(scope: ast.AST) -> set[str]:
    declared = {name for x in ast.walk(scope) if type(x) is ast.Nonlocal for name in x.names}
    if not isinstance(scope, (ast.FunctionDef, ast.Lambda)):
        return read_in(scope) | declared
    own = {x.arg for x in walk([scope.args]) if type(x) is ast.arg}
    return read_in(scope) - own - bound_in(*(scope.body if type(scope.body) is list else [])) | declared


def _is_draining(callee: ast.expr) -> bool:
    """Whether it has finished with its first argument when it returns, as in `sum(x[k] for k in ...)`."""
    return getattr(getattr(callee, "right", None), "id", "") in ("sum", "max", "min", "any", "all", "list")
