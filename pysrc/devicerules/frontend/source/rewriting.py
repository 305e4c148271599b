"""A function's code, rewritten. It keeps its file, its lines and its names."""

import ast
import inspect
from collections.abc import Mapping
from types import CodeType
from typing import Any
from weakref import WeakSet

from devicerules.core.hooks import ORIGINALS, Hook
from devicerules.frontend.source.blocks import BODY, OTHER_BODY, Blocks
from devicerules.frontend.source.building import PLACEHOLDER, at, hooked
from devicerules.frontend.source.expressions import Expressions
from devicerules.frontend.source.finding import definition, nested
from devicerules.frontend.source.jumps import can_lower

REWRITTEN: WeakSet[CodeType] = WeakSet()
"""The code of rewritten functions, and of their bodies."""

_SEEING_THE_FRAME = frozenset({"locals", "vars", "eval", "exec", "dir"})


def rewritten(
    code: CodeType, variables: dict[str, Any], stages: bool, objects: Mapping[str, Any]
) -> CodeType:
    """With `stages`, its loops and branches can be traced. `objects` are the hooks, and the runtime."""
    found = definition(code, variables)
    function = found.function
    first = next((x.arg for x in (*function.args.posonlyargs, *function.args.args)), None)
    stages &= not (code.co_flags & inspect.CO_GENERATOR or _SEEING_THE_FRAME.intersection(code.co_names))
    stages &= isinstance(function, ast.Lambda) or can_lower(function.body)
    expressions = Expressions(first if "__class__" in code.co_freevars else None, stages)
    if isinstance(function, ast.Lambda):
        function.body = hooked("kept", expressions.visit(function.body))  # type: ignore[arg-type]
    else:
        body = expressions.generic_visit(ast.Module(function.body, [])).body  # type: ignore[attr-defined]
        mark = at(ast.Expr(hooked("kept", at(ast.Constant(None), function))), body[0])
        function.body = [mark, *(Blocks(body).staged() if stages else body)]
    result = _filled(found.compiled(lambda each: PLACEHOLDER + "kept" in each.co_consts), code, objects)
    ORIGINALS[result] = code
    REWRITTEN.update(filter(_has_hooks, nested(result)))
    return result


def _has_hooks(code: CodeType) -> bool:
    return any(isinstance(x, Hook) or type(x) is type for x in code.co_consts)


def _filled(code: CodeType, original: CodeType, objects: Mapping[str, Any]) -> CodeType:
    def constant(x: Any) -> Any:
        if type(x) is str and x.startswith(PLACEHOLDER):
            return objects[x.removeprefix(PLACEHOLDER)]
        return _filled(x, original, objects) if type(x) is CodeType else x

    qualified = code.co_qualname
    for made in (BODY, OTHER_BODY):
        qualified = qualified.replace(f".<locals>.{made}", "")
    name = original.co_name if code.co_name in (BODY, OTHER_BODY) else code.co_name
    return code.replace(co_consts=tuple(map(constant, code.co_consts)), co_name=name, co_qualname=qualified)
