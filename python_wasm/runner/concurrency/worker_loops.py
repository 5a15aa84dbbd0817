"""Recognises a thread that stands at the top of its only loop, where starting it again is the same as going on.

That is how workers are usually written, and it lets one step aside without a stack of its own:

    def work():
        while True:
            item = jobs.get()
"""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import textwrap
from types import CodeType, FrameType
from typing import Any

from ..code.failures import NOT_THE_CODES_OWN

_NO_EFFECT = (ast.Global, ast.Nonlocal)


def can_start_again(thread: Any) -> bool:
    """Call it from the library function that the thread's own function is blocked in."""
    code = getattr(getattr(thread, "_target", None) or thread.run, "__code__", None)
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_run_thread":
        if not frame.f_code.co_filename.startswith(NOT_THE_CODES_OWN):
            frames.append(frame)
        frame = frame.f_back
    return len(frames) == 1 and frames[0].f_code is code and frames[0].f_lineno in _lines_at_top(frames[0].f_code)


@functools.lru_cache(maxsize=32)
def _lines_at_top(code: CodeType) -> set[int]:
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError):
        return set()
    if not isinstance(function, ast.FunctionDef):
        return set()
    stored = {node.id for node in ast.walk(function) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
    if stored & {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}:
        return set()
    body = function.body[ast.get_docstring(function) is not None :]
    loop = next((statement for statement in body if not isinstance(statement, _NO_EFFECT)), None)
    return {code.co_firstlineno + line - 1 for line in _top_of(loop)}


def _top_of(loop: ast.stmt | None) -> list[int]:
    match loop:
        case ast.For(_, ast.Call(ast.Name("iter"), [ast.Attribute(_, "get"), _]) as source):
            return [source.lineno]
        case ast.While(test, [first, *_]) if len(called := _calls(test)) <= 1:
            if called and called != ["is_set"]:
                return [test.lineno] if called == ["get"] else []
            # Unwinding must run none of the code's own handlers.
            if isinstance(first, ast.Try) and not first.finalbody and all(map(_is_narrow, first.handlers)):
                first = first.body[0]
            takes_item = isinstance(first, ast.Assign) and _calls(first) in (["get"], ["get_nowait"])
            return [test.lineno, first.lineno] if takes_item else [test.lineno]
    return []


def _calls(node: ast.AST) -> list[str]:
    return [getattr(item.func, "attr", "") for item in ast.walk(node) if isinstance(item, ast.Call)]


def _is_narrow(handler: ast.ExceptHandler) -> bool:
    return handler.type is not None and "BaseException" not in ast.unparse(handler.type)
