"""Tools are global names, so a variable can hide a tool, and a tool can hide a builtin."""

from __future__ import annotations

import ast
import builtins
import re
from typing import Any

from ..code.syntax import hook, located
from ..protocol import SEARCH_HELPER
from . import helpers
from .calls import ToolError

# All that is not ASCII counts, since a name can hold marks that are no letters.
_WORD = re.compile(r"[^\0-/:-@\[-^`{-\x7f]+")


def hidden_tools(source: str, namespace: dict[str, Any]) -> set[str]:
    """The tools in the source whose names an earlier run gave to data, as in `search = search(query)`."""
    installed = helpers.installed
    # Whichever is less work: looking at each tool, or at each word.
    names = installed.keys() & _WORD.findall(source) if len(source) < 4 * len(installed) else installed
    return {name for name in names if not callable(namespace.get(name, installed[name])) and name in source}


def keep_callable(tree: ast.Module, names: set[str]) -> None:
    """The variable keeps its value. Calling it could only fail, so a call goes to the tool."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(callee := node.func, ast.Name) and callee.id in names:
            node.func = ast.Call(hook("callee"), [callee, ast.Constant(callee.id)], [])
            located(node.func, callee)


def callee(value: Any, name: str) -> Any:
    return value if callable(value) else helpers.installed.get(name, value)


def advice(error: BaseException, traceback: str, namespace: dict[str, Any]) -> str:
    """Lines to add to a traceback that shows the use of such a name."""
    if not isinstance(error, TypeError | AttributeError | ToolError):
        return ""
    lines = []
    for name, helper in helpers.installed.items():
        if name not in traceback or not re.search(rf"(?<![\w.]){name}\b", traceback):
            continue
        if namespace.get(name, helper) is not helper:
            lines.append(f"\nThe code has given the name {name} another value. The tool is still tools.{name}")
        elif hasattr(builtins, name) and name != SEARCH_HELPER:
            lines.append(f"\nHere {name} is a tool. For Python's own, import builtins and use builtins.{name}")
    return "".join(lines[:5])
