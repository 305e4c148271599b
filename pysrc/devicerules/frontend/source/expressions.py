"""Calls, subscripts and new arrays go through hooks. For tracing, so do the operators that ask for truth."""

import ast

from devicerules.frontend.source.building import SCOPES, assign, at, hooked, load, runtime, thunk, walk

_LEFT_ALONE = frozenset("super isinstance getattr hasattr".split())
"""Python and the guards know these by their spelling, and they need no stand-in."""
_FRAMES_OWN = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


class Expressions(ast.NodeTransformer):
    """A function inside this one stays as it is. It is rewritten when it is called."""

    def __init__(self, first_parameter: str | None, stages: bool) -> None:
        self._first_parameter, self._stages = first_parameter, stages

    def visit(self, node: ast.AST) -> ast.AST:
        return node if isinstance(node, (*SCOPES, ast.pattern)) else super().visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = getattr(node.func, "id", None)
        self.generic_visit(node)
        if name == "super" and not node.args and self._first_parameter:  # a body has no such parameter
            node.args = [load("__class__"), load(self._first_parameter)]
        if name not in _LEFT_ALONE:
            node.func = hooked("callee", node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if type(node.slice) is not ast.Constant or type(node.ctx) is not ast.Load:
            node.value = hooked("indexed", node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        node.value = _kept(node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else _declared(node)
        return self.visit(ast.copy_location(plain, node))

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        self.generic_visit(node)
        node.value = node.value and _kept(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if self._stages and type(node.target) is ast.Name:
            check = at(ast.Expr(hooked("updated", at(load(node.target.id), node))), node)
            return [check, node]  # type: ignore[return-value]
        return node

    # Truth

    def visit_If(self, node: ast.If | ast.While) -> ast.AST:
        node.test = _as_condition(node.test)
        return self.generic_visit(node)

    visit_While = visit_If

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        if not self._stages or not __debug__:
            return self.generic_visit(node)
        failure = ast.copy_location(ast.Assert(ast.Constant(False), node.msg and self.visit(node.msg)), node)  # type: ignore[arg-type]
        return ast.copy_location(ast.If(self.visit(_as_condition(node.test)), [ast.Pass()], [failure]), node)  # type: ignore[arg-type]

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        node.subject = runtime("itself", node, node.subject)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        node.test = _as_condition(node.test)
        if not self._may_stage(node):
            return node
        return runtime("choose", node, node.test, thunk(node.body), thunk(node.orelse))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        if not self._may_stage(node):
            return node
        *firsts, result = node.values
        for x in reversed(firsts):
            result = runtime("both" if type(node.op) is ast.And else "either", node, x, thunk(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if type(node.op) is ast.Not and type(node.operand) is ast.BoolOp:
            node.operand = _as_condition(node.operand)
        self.generic_visit(node)
        return runtime("negated", node, node.operand) if self._stages and type(node.op) is ast.Not else node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        may_stage = self._may_stage(node)
        if isinstance(node.ops[0], (ast.Is, ast.IsNot)):
            if type(getattr(node.comparators[0], "value", None)) is bool:
                node.left = runtime("itself", node, node.left)
            return node
        return _chained(node.left, node.ops, node.comparators, node) if may_stage else node

    def _may_stage(self, node: ast.expr) -> bool:
        self.generic_visit(node)
        return self._stages and not any(isinstance(x, _FRAMES_OWN) for x in walk([node]))


def _declared(node: ast.AnnAssign) -> ast.stmt:
    """An annotation alone makes a variable local, but may not stand beside `nonlocal`."""
    return ast.If(
        ast.Constant(False), [assign([getattr(node.target, "id", "<unused>")], ast.Constant(None), node)], []
    )


def _kept(value: ast.expr) -> ast.expr:
    """A new plain array may be written to once it has a name."""
    if isinstance(value, (ast.Tuple, ast.List)):
        value.elts = list(map(_kept, value.elts))
    is_operator = isinstance(value, (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Call))
    return hooked("kept", value) if is_operator else value


def _as_condition(test: ast.expr) -> ast.expr:
    """Where only the truth of `a and b` matters, `a` and `b` need not be alike."""
    if type(test) is ast.BoolOp:
        test.values = [_as_condition(x) if type(x) is ast.BoolOp else _truth(x) for x in test.values]
    return test


def _truth(x: ast.expr) -> ast.expr:
    return at(ast.UnaryOp(ast.Not(), at(ast.UnaryOp(ast.Not(), x), x)), x)


def _chained(left: ast.expr, operators: list[ast.cmpop], others: list[ast.expr], place: ast.expr) -> ast.expr:
    """`a < b < c` as `(lambda x, y: x < y and y < c)(a, b)`."""
    if len(operators) == 1:
        return ast.copy_location(ast.Compare(left, operators, others), place)
    names = ["<left>", "<right>"]
    first = ast.copy_location(ast.Compare(load(names[0]), operators[:1], [load(names[1])]), place)
    rest = thunk(_chained(load(names[1]), operators[1:], others[1:], place))
    return at(ast.Call(thunk(runtime("both", place, first, rest), names), [left, others[0]], []), place)
