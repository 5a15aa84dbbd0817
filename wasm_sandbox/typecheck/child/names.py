"""Names that nothing defines: unknown tools, above all."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator

from .findings import Finding, listed, nearest, suggestion
from .program import Program

# The sandbox's own, those that `site` adds, and those of a newer Python than this may be.
_GIVEN = {*dir(builtins), "callTool", "tools", "ToolError", "display", "PythonFinalizationError"}
_GIVEN |= {"exit", "quit", "help", "copyright", "credits", "license"}
# Portable code calls these on a branch that is not taken here.
_OF_OTHER_PYTHONS = {"unicode", "unichr", "long", "xrange", "raw_input", "execfile", "reload", "cmp", "get_ipython"}
_IN_TOOLS = ("call", "ToolError")
SEARCH = "search_tools"


def undefined_names(program: Program) -> Iterator[Finding]:
    called = {node.func for node in program.places if isinstance(node, ast.Call)}
    reported = set()
    for node in sorted(program.places, key=lambda node: getattr(node, "lineno", 0)):
        if isinstance(node, ast.Name) and node.id not in reported and _is_undefined(program, node, node in called):
            reported.add(node.id)
            yield Finding(node.lineno, _undefined(program, node.id, node in called), unless_defined=[node.id])
        elif program.is_for_a_later_run(node):
            continue
        elif isinstance(node, ast.Attribute) and is_tools_module(program, node.value):
            if _is_unknown(program, node.attr) and program.would_fail(node, "AttributeError"):
                yield Finding(node.lineno, no_such_tool(program, node.attr), unless_code=["tools"])
        elif isinstance(node, ast.ImportFrom) and node.module == "tools" and not program.is_dynamic:
            for alias in node.names:
                if _is_unknown(program, alias.name) and program.would_fail(node, "ImportError"):
                    yield Finding(alias.lineno, no_such_tool(program, alias.name))


def is_tools_module(program: Program, node: ast.expr) -> bool:
    if not isinstance(node, ast.Name) or not program.is_untouched(node):
        return False
    return program.imported.get(node.id, "" if node.id == "tools" else None) == ""


def _is_unknown(program: Program, member: str) -> bool:
    if member in program.helpers or member in (*_IN_TOOLS, SEARCH, "*") or member.startswith("__"):
        return False
    stores = (node for node in program.nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return member not in program.texts and "setattr" not in program.words and all(n.attr != member for n in stores)


def _is_undefined(program: Program, node: ast.Name, is_called: bool) -> bool:
    name, place, task = node.id, program.places[node], program.task
    known = (_GIVEN, program.bound, program.imported, program.helpers, task["inputs"])
    if program.is_dynamic or name.startswith("_") or any(name in names for names in known):
        return False
    if (name == SEARCH and task["has_tools"]) or not program.would_fail(node, "NameError"):
        return False
    if not (place.is_conditional or place.runs_later):
        return True
    # It may never be reached, so it counts only if it was meant for a tool.
    if not is_called or not task["has_tools"] or name in _OF_OTHER_PYTHONS or name[0].isupper():
        return False
    if place.is_in_unused_function or (place.runs_later and task["in_session"]):
        # A later run may define it.
        return nearest(name, program.helpers, cutoff=0.85) is not None
    return True


def _undefined(program: Program, name: str, is_called: bool) -> str:
    if is_called and program.helpers:
        return no_such_tool(program, name, "tool or function")
    choices = [*program.task["inputs"], *program.bound, *program.helpers]
    return f"The name {name!r} is not defined.{suggestion(name, choices)}"


def no_such_tool(program: Program, name: str, what: str = "tool", choices: list[str] | None = None) -> str:
    choices = list(program.helpers) if choices is None else choices
    otherwise = f" The tools are: {listed(choices)}" if choices else " This run has no tools."
    return f"There is no {what} named {name[:200]!r}.{suggestion(name, choices) or otherwise}"
