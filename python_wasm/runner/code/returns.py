"""Gives a module a top-level `return`.

The body goes inside a loop, and `return` becomes `break`. That runs `finally` and `with` exactly as a return does
and no `except` can catch it, while the code's variables stay true module globals.
"""

from __future__ import annotations

import ast

from .syntax import assign, hook, located

_OWN_SCOPE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


class _StrayJump(Exception):
    """A `break` or `continue` outside any loop, which the added loop would make legal."""


def allow_return(tree: ast.Module) -> bool:
    """Returns whether the tree needed it."""
    try:
        if not _has_return(tree.body, in_loop=False):
            return False
    except _StrayJump:
        _lower(tree.body, leave=False)  # so that the compiler complains of the jump, not of a return
        return False
    _lower(tree.body, leave=True)
    start = 0
    while start < len(tree.body) and _must_stay_first(tree.body[start]):
        start += 1
    loop = ast.While(ast.Constant(True), [*tree.body[start:], ast.Break()], [])
    located(loop, tree.body[start])
    tree.body[start:] = [loop]
    return True


def _must_stay_first(statement: ast.stmt) -> bool:
    match statement:
        case ast.ImportFrom("__future__") | ast.Expr(ast.Constant(str())):
            return True
    return False


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(statement, _OWN_SCOPE):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [getattr(statement, name) for name in ("body", "orelse", "finalbody") if hasattr(statement, name)]
    return own + [clause.body for clause in clauses]


def _has_return(block: list[ast.stmt], *, in_loop: bool) -> bool:
    found = False
    for statement in block:
        if isinstance(statement, ast.Break | ast.Continue) and not in_loop:
            raise _StrayJump
        found |= isinstance(statement, ast.Return)
        for inner in _blocks(statement):
            found |= _has_return(inner, in_loop=in_loop or (isinstance(statement, _LOOPS) and inner is statement.body))
    return found


def _suspend_return(final: list[ast.stmt]) -> None:
    """A return that is under way goes on only if the `finally` block runs to its end. A jump out of it cancels that."""
    first = final[0]
    waiting = f"waiting_{first.lineno}_{first.col_offset}"
    final[:0] = [assign(waiting, hook("returned"), first), assign("returned", ast.Constant(None), first)]
    final += [assign("returned", hook(waiting), first), ast.Delete([hook(waiting, ast.Del())])]
    for statement in final:
        located(statement, first)


def _lower(block: list[ast.stmt], *, leave: bool) -> bool:
    found = False
    lowered: list[ast.stmt] = []
    for statement in block:
        added: list[ast.stmt] = [statement]
        if isinstance(statement, ast.Return):
            found = True
            # A list tells `return None` from a bare `return`, and both from no return at all.
            added = [assign("returned", ast.List([statement.value] if statement.value else [], ast.Load()), statement)]
            added += [ast.Break()] if leave else []
        elif sum(_lower(inner, leave=leave) for inner in _blocks(statement)):
            found = True
            if isinstance(statement, ast.Try | ast.TryStar) and statement.finalbody:
                _suspend_return(statement.finalbody)
            if leave and isinstance(statement, _LOOPS):
                has_returned = ast.Compare(hook("returned"), [ast.IsNot()], [ast.Constant(None)])
                added.append(ast.If(has_returned, [ast.Break()], []))
            elif isinstance(statement, ast.Try | ast.TryStar | ast.With | ast.AsyncWith):
                # Getting here means that an exception overtook the return.
                added.append(assign("returned", ast.Constant(None), statement))
        for item in added:
            located(item, statement)
        lowered += added
    block[:] = lowered
    return found
