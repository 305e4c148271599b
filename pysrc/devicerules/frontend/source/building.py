"""Pieces of syntax, and which names a piece reads and binds."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)
Block = list[ast.stmt]

PLACEHOLDER = "<devicerules> "
"""A constant that starts like this becomes an object of the runtime, so no name of ours meets a user's."""

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Thunk(ast.Lambda):
    """A lambda of ours, which runs at once or never."""


def at(node: Node, place: ast.AST) -> Node:
    """A new node, on the first line of another."""
    node.lineno = node.end_lineno = place.lineno  # type: ignore[attr-defined]
    node.col_offset = node.end_col_offset = place.col_offset  # type: ignore[attr-defined]
    return node


def runtime(name: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Constant(PLACEHOLDER + "runtime"), name, ast.Load())
    return at(ast.Call(function, list(arguments), []), place)


def hooked(hook: str, x: ast.expr) -> ast.expr:
    return at(ast.BinOp(ast.Constant(PLACEHOLDER + hook), ast.MatMult(), x), x)


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def assign(names: Iterable[str], value: ast.expr, place: ast.AST) -> ast.stmt:
    return at(ast.Assign([ast.Name(name, ast.Store()) for name in names], value), place)


def parameters(names: Sequence[str] = ()) -> ast.arguments:
    return ast.arguments([], list(map(ast.arg, names)), None, [], [], None, [])


def thunk(x: ast.expr, names: Sequence[str] = ()) -> ast.expr:
    return Thunk(parameters(names), x)


def cells(names: Iterable[str]) -> ast.expr:
    """A function whose closure has these variables."""
    return thunk(ast.Tuple([load(name) for name in sorted(names)], ast.Load()))


def walk(nodes: Iterable[ast.AST], barriers: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """These and all within them, but nothing within a barrier."""
    for node in nodes:
        yield node
        if type(node) not in barriers:
            yield from walk(ast.iter_child_nodes(node), barriers)


def read_in(*nodes: ast.AST | None) -> set[str]:
    found = set[str]()
    for node in filter(None, nodes):
        if isinstance(node, COMPREHENSIONS):
            own = {x.id for each in node.generators for x in walk([each.target]) if type(x) is ast.Name}
            found |= read_in(*ast.iter_child_nodes(node)) - own | read_in(node.generators[0].iter)
        elif type(node) is ast.Name:
            found |= set() if type(node.ctx) is ast.Store else {node.id}
        else:
            is_updated = type(node) is ast.AugAssign and type(node.target) is ast.Name
            found |= read_in(*ast.iter_child_nodes(node)) | (bound_in(node) if is_updated else set())
    return found


def bound_in(*nodes: ast.AST) -> set[str]:
    found = set[str | None]()
    for node in walk(nodes, (*SCOPES, *COMPREHENSIONS)):
        if isinstance(node, COMPREHENSIONS):
            found |= {x.target.id for x in walk([node]) if type(x) is ast.NamedExpr}
        elif type(node) is ast.Name and type(node.ctx) is not ast.Load:
            found.add(node.id)
        elif type(node) is ast.alias:
            found.add(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, ast.expr):
            found |= {getattr(node, "name", None), getattr(node, "rest", None)}
    return set(filter(None, found))


def blocks_of(statement: ast.stmt) -> list[Block]:
    """The lists of statements in it that belong to the same function."""
    if isinstance(statement, SCOPES):
        return []
    parts = [statement, *getattr(statement, "handlers", []), *getattr(statement, "cases", [])]
    return [getattr(x, name) for x in parts for name in ("body", "orelse", "finalbody") if hasattr(x, name)]
