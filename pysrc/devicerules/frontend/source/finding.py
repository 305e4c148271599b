"""The syntax tree of a function, if its source is at hand and still says what its code does."""

import __future__

import ast
import dis
import inspect
import linecache
import warnings
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

Function = ast.FunctionDef | ast.Lambda

_MARK = "<this one>"
_FLAGS = __future__.annotations.compiler_flag
_UNTELLING = ("NOP", "PUSH_NULL", "RESUME", "PRECALL", "EXTENDED_ARG", "COPY_FREE", "MAKE_CELL", "NOT_TAKEN")
_OF_CALLS = ("LOAD_METHOD", "LOAD_ATTR", "CALL", "KW_NAMES")
"""These, and their places, depend on which names the module imports."""


class NoSourceError(Exception):
    """It says why."""


class Definition(NamedTuple):
    function: Function
    statement: ast.stmt
    """The statement of the module that holds it."""
    code: CodeType

    def compiled(self, is_it: Callable[[CodeType], bool]) -> CodeType:
        """The outermost code that passes the test, of the statement as it is now."""
        module = ast.fix_missing_locations(ast.Module([self.statement], []))
        flags = self.code.co_flags & _FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        with warnings.catch_warnings(action="ignore"):  # the user has had them once
            whole = compile(module, self.code.co_filename, "exec", flags, dont_inherit=True)
        return next(filter(is_it, nested(whole)))


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        yield from nested(each) if type(each) is CodeType else ()


def definition(code: CodeType, variables: dict[str, Any]) -> Definition:
    """A new tree at each call."""
    try:
        return _found(code, linecache.getlines(code.co_filename, variables))
    except NoSourceError:  # the file may have been changed and imported again
        linecache.checkcache(code.co_filename)
        return _found(code, linecache.getlines(code.co_filename, variables))


def _found(code: CodeType, lines: list[str]) -> Definition:
    if not lines:
        raise NoSourceError(f"there is no source for {code.co_filename}")
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse("".join(lines)).body
    except SyntaxError:
        statements = []
    for statement in statements:
        if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
            for node in ast.walk(statement):
                if not isinstance(node, Function) or _first_line(node) != code.co_firstlineno:
                    continue
                if _agrees(candidate := Definition(node, statement, code)):
                    return candidate
    raise NoSourceError(f"its source in {code.co_filename} is no longer what was imported")


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(x.lineno for x in [node, *getattr(node, "decorator_list", [])])


def _agrees(candidate: Definition) -> bool:
    """Whether it compiles to the code. pytest rewrites assertions, so those are left out."""
    function, code = candidate.function, candidate.code
    function.args.kwonlyargs.append(ast.arg(_MARK))
    function.args.kw_defaults.append(None)
    try:
        again = candidate.compiled(lambda each: _MARK in each.co_varnames)
    except SyntaxError:
        return False
    finally:
        del function.args.kwonlyargs[-1], function.args.kw_defaults[-1]
    is_under_pytest = any(x.startswith("@py") for each in nested(code) for x in each.co_names)
    assertions = [x for x in ast.walk(function) if type(x) is ast.Assert and is_under_pytest]
    skipped = {line for x in assertions for line in range(x.lineno, (x.end_lineno or 0) + 1)}
    return _parameters(again) == _parameters(code) and _meaning(again, skipped) == _meaning(code, skipped)


def _parameters(code: CodeType) -> list[str | None]:
    names, rest, options = inspect.getargs(code)
    return [name for name in (*names, rest, options) if name != _MARK]


def _meaning(code: CodeType, skipped: set[int]) -> set[Any]:
    """What is done at each place in the source. Nothing is said of the order, which compilers vary."""
    found = set[Any]()
    for each in nested(code):
        for x in dis.get_instructions(each):
            place = x.positions
            if not place or place.lineno in skipped or x.opname.startswith(_UNTELLING):
                continue
            if x.opname.startswith(_OF_CALLS):
                found.add(x.argval)
            elif "JUMP" in x.opname or x.opcode in dis.hasjrel:
                found.add((place, "FALSE" in x.opname, "NOT" in x.opname) if "IF" in x.opname else 0)
            elif x.opname.startswith(("LOAD_CONST", "RETURN_CONST")):
                is_telling = not (x.argval is None or type(x.argval) is CodeType or "<locals>" in x.argrepr)
                found.add(
                    (place, x.argval if type(x.argval) is frozenset else x.argrepr) if is_telling else 0
                )
            elif x.opname.endswith("_OP") or x.opname.startswith(("UNARY", "BINARY", "LOAD", "STORE")):
                found.add((place, x.opname.partition("_")[0], x.argval))
    return found - {0, None}
