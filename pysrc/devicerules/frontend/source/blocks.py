"""The bodies of loops and branches become functions, which share the variables of the one around them."""

import ast

from devicerules.frontend.source.building import (
    Block,
    assign,
    at,
    blocks_of,
    bound_in,
    cells,
    load,
    parameters,
    runtime,
    thunk,
    walk,
)
from devicerules.frontend.source.jumps import WithoutJumps
from devicerules.frontend.source.liveness import Forget, Liveness

BODY, OTHER_BODY = "<body>", "<other body>"
_ITEM = "<item>"


class Blocks:
    def __init__(self, body: Block) -> None:
        declarations = [x for x in walk(body) if isinstance(x, (ast.Global, ast.Nonlocal))]
        self._globals = {name for x in declarations if type(x) is ast.Global for name in x.names}
        self._shared = {name for x in declarations for name in x.names}
        lowered = WithoutJumps(body, self._shared)
        self._body, self._stops = lowered.body, lowered.stops
        self._liveness = Liveness(self._body, self._shared, self._stops)

    def staged(self) -> Block:
        place, names = self._body[0], bound_in(*self._body) - self._shared
        # An assignment that never runs keeps each variable the function's own.
        own = [at(ast.If(ast.Constant(False), [assign(sorted(names), ast.Constant(None), place)], []), place)]
        declared = self._declarations(self._shared - self._globals, place)
        return [*declared, *own[: len(names)], *self._block(self._body)]

    def _declarations(self, outer: set[str], place: ast.stmt) -> Block:
        both = (ast.Global(sorted(self._globals)), ast.Nonlocal(sorted(outer)))
        return [at(x, place) for x in both if x.names]

    def _block(self, block: Block) -> Block:
        return [lowered for x in block for lowered in self._statement(x)]

    def _statement(self, x: ast.stmt) -> Block:
        if type(x) is ast.If:
            variables = self._variables(x, [*x.body, *x.orelse])
            sides = self._function(BODY, x.body, x), self._function(OTHER_BODY, x.orelse, x)
            call = runtime("branch", x, x.test, *[load(side.name) for side in sides], variables)
            return [*sides, at(ast.Expr(call), x)]
        if type(x) is ast.For:
            variables = self._variables(x, [x.target, *x.body])
            turn = self._function(BODY, [at(ast.Assign([x.target], load(_ITEM)), x), *x.body], x, _ITEM)
            return [turn, at(ast.Expr(runtime("each", x, _header(x.iter), load(BODY), variables)), x)]
        if type(x) is ast.While:
            variables = self._variables(x, [x.test, *x.body])
            test = self._function(OTHER_BODY, [at(ast.Return(x.test), x)], x)
            call = runtime("repeat", x, load(test.name), load(BODY), variables)
            return [test, self._function(BODY, x.body, x), at(ast.Expr(call), x)]
        if type(x) is Forget:
            return [at(ast.Expr(runtime("forget", x, cells(x.names - self._shared))), x)]
        if isinstance(x, (ast.Global, ast.Nonlocal)):
            return [at(ast.Pass(), x)]
        for block in blocks_of(x):
            block[:] = self._block(block)
        if getattr(x, "handlers", None):
            x.body = [at(ast.With([ast.withitem(runtime("trying", x))], x.body), x)]  # type: ignore[attr-defined]
        return [x]

    def _function(self, name: str, block: Block, place: ast.stmt, *names: str) -> ast.FunctionDef:
        declared = self._declarations(bound_in(*block) - self._globals, place)
        body = [*declared, *self._block(block)] or [ast.Pass()]
        return at(ast.FunctionDef(name, parameters(names), body, [], None), place)

    def _variables(self, x: ast.stmt, parts: list[ast.AST]) -> ast.expr:
        """A function that gives them: all that are bound, those read in a turn, afterwards, and the stop."""
        bound, stop = bound_in(*parts) - self._globals, {self._stops[x]} if x in self._stops else set()
        entering, leaving = self._liveness.entering.get(x, frozenset()), self._liveness.after[x]
        groups = (bound, bound & entering, bound & leaving | stop, stop)
        return thunk(ast.Tuple(list(map(cells, groups)), ast.Load()))


def _header(items: ast.expr) -> ast.expr:
    """`range`, `zip` and their kin give items that can be had by their position, where a loop calls them."""
    if type(items) is ast.Call and type(callee := items.func) is ast.BinOp:
        items.func = runtime("counted", items, callee.right)
        items.args = list(map(_header, items.args))
    return items
