"""Builds the syntax through which rewritten code reaches the runner."""

import ast

HOOKS = "__sandbox__"


def hook(name: str, context: ast.expr_context | None = None) -> ast.Attribute:
    return ast.Attribute(ast.Name(HOOKS, ast.Load()), name, context or ast.Load())


def located(new: ast.AST, old: ast.AST) -> None:
    """Gives `old`'s position to each node of `new` that has none. Nodes of the code itself are not entered."""
    if "lineno" in new._attributes and not hasattr(new, "lineno"):
        ast.copy_location(new, old)
        for child in ast.iter_child_nodes(new):
            located(child, old)


def through(name: str, value: ast.expr) -> ast.expr:
    call = ast.Call(hook(name), [value], [])
    located(call, value)
    return call


def assign(name: str, value: ast.expr, place: ast.AST) -> ast.stmt:
    statement = ast.Assign([hook(name, ast.Store())], value)
    located(statement, place)
    return statement
