"""`break`, `continue` and `return` become flags, and what follows them is put under an `if`."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from devicerules.frontend.source.building import (
    Block,
    assign,
    at,
    blocks_of,
    bound_in,
    load,
    runtime,
    walk,
)
from devicerules.frontend.source.liveness import Forget, Liveness

RESULT, _RETURNED = "<result>", "<returned>"
_LOOPS = (ast.For, ast.While)


class _Loop(NamedTuple):
    stopped: str
    skipping: str
    bound: set[str]


class WithoutJumps:
    def __init__(self, body: Block, shared: set[str]) -> None:
        self._live, self._bound = Liveness(body, shared, {}).after, bound_in(*body)
        self.stops: dict[ast.stmt, str] = {}
        """For each loop that a jump can end: the flag that tells."""
        constructs = [x for x in walk(body) if isinstance(x, (ast.If, *_LOOPS))]
        self._lowers_returns = any(type(x) is ast.Return for x in walk(constructs))
        if not self._lowers_returns:
            self.body = self._block(body, [])
            return
        first, last = body[0], body[-1]
        end = [] if _always_jumps(body) else [at(ast.Return(runtime("nothing", last)), last)]
        self.body = [*_unreturned([], first), *self._block([*body, *end], [])]
        self.body.append(at(ast.Return(runtime("returned", last, load(RESULT))), last))

    def _block(self, block: Block, loops: Sequence[_Loop]) -> Block:
        lowered: Block = []
        for k, x in enumerate(block):
            rest = block[k + 1 :]
            if not self._jumps(x):
                lowered += self._statement(x, loops)
                continue
            if type(x) is ast.If and _always_jumps(x.body) != _always_jumps(x.orelse):
                (x.orelse if _always_jumps(x.body) else x.body).extend(rest)
                rest = []
            is_final = not rest or _always_jumps([x])
            lowered += self._statement(x, loops)
            return lowered if is_final else [*lowered, self._unless_jumped(self._block(rest, loops), loops)]
        return lowered

    def _jumps(self, x: ast.stmt) -> bool:
        return bool(_leaving([x]) - ({ast.Return} if not self._lowers_returns else set()))

    def _unless_jumped(self, block: Block, loops: Sequence[_Loop]) -> ast.stmt:
        return _unless(loops[-1].skipping if loops else _RETURNED, block)

    def _statement(self, x: ast.stmt, loops: Sequence[_Loop]) -> Block:
        if isinstance(x, _LOOPS):
            return self._loop(x, loops)
        if type(x) is ast.Return and self._lowers_returns:
            value = assign([RESULT], x.value or ast.Constant(None), x)
            return [value, *self._jump(x, [_RETURNED, *_flags(loops)], self._bound)]
        if type(x) is ast.Break:
            return self._jump(x, _flags(loops[-1:]), loops[-1].bound)
        if type(x) is ast.Continue:
            return self._jump(x, [loops[-1].skipping], loops[-1].bound)
        guards_else = isinstance(x, (ast.Try, ast.TryStar)) and x.orelse and any(map(self._jumps, x.body))
        for block in blocks_of(x):
            block[:] = self._block(block, loops)
        if guards_else:
            x.orelse = [self._unless_jumped(x.orelse, loops)]  # type: ignore[attr-defined]
        return [x]

    def _jump(self, x: ast.stmt, flags: list[str], bound: set[str]) -> Block:
        forget = at(Forget(), x)
        forget.names = frozenset(bound - self._live.get(x, frozenset(bound)))
        return [assign(flags, ast.Constant(True), x), forget]

    def _loop(self, x: ast.For | ast.While, loops: Sequence[_Loop]) -> Block:
        loop = _Loop(f"<stopped {len(loops)}>", f"<skipping {len(loops)}>", bound_in(x))
        jumps, orelse = _leaving(x.body), self._block(x.orelse, loops)
        x.body, x.orelse = self._block(x.body, [*loops, loop]), []
        # No turn starts after a jump, and saying so keeps the flags from being carried into one.
        clear = [assign(_flags([loop]), ast.Constant(False), x)] if jumps else []
        x.body[:0] = clear + (_unreturned(loops, x) if ast.Return in jumps else [])
        if jumps <= {ast.Continue}:
            return [x, *orelse]
        self.stops[x] = loop.stopped
        start = assign([loop.stopped], ast.Constant(False), x)
        return [start, x, _unless(loop.stopped, orelse)] if orelse else [start, x]


def _unless(flag: str, block: Block) -> ast.stmt:
    return at(ast.If(runtime("negated", block[0], load(flag)), block, []), block[0])


def _flags(loops: Sequence[_Loop]) -> list[str]:
    return [flag for loop in loops for flag in loop[:2]]


def _unreturned(loops: Sequence[_Loop], place: ast.stmt) -> Block:
    flags = assign([_RETURNED, *_flags(loops)], ast.Constant(False), place)
    return [flags, assign([RESULT], runtime("unset", place), place)]


def _leaving(block: Block) -> set[type]:
    """The kinds of jump that can leave a block."""
    found = {type(x) for x in block if isinstance(x, (ast.Break, ast.Continue, ast.Return))}
    for x in block:
        for inner in blocks_of(x):
            is_turn = isinstance(x, _LOOPS) and inner is x.body
            found |= _leaving(inner) & {ast.Return} if is_turn else _leaving(inner)
    return found


def _always_jumps(block: Block) -> bool:
    return any(
        isinstance(x, (ast.Break, ast.Continue, ast.Return, ast.Raise))
        or (type(x) is ast.If and _always_jumps(x.body) and _always_jumps(x.orelse))
        or (
            type(x) is ast.While
            and getattr(x.test, "value", 0) in (True, 1)
            and ast.Break not in _leaving(x.body)
        )
        for x in block
    )


def can_lower(body: Block) -> bool:
    """A jump out of `finally` drops an error, which a flag would not."""
    return not any(_leaving(getattr(x, "finalbody", [])) for x in walk(body))
