"""Compiles and runs the code as `__main__`, and finds its result."""

from __future__ import annotations

import ast
import asyncio
import builtins
import inspect
import linecache
import sys
import warnings
from contextlib import nullcontext
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from ..concurrency import event_loop
from ..integers import handover, rewriting
from ..library import stand_ins
from ..notebook import ipython, magics, translation
from ..tools import helpers, shadowing
from . import failures, reserve
from .awaits import defer_awaited_calls
from .returns import allow_return
from .syntax import HOOKS, assign

FILENAME = "<code>"
RESULT_VARIABLE = "__codeact_result"
_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

_hooks = SimpleNamespace(
    deferred=helpers.deferred,
    awaitable=event_loop.awaitable,
    callee=shadowing.callee,
    magics=magics,
    widened=handover.widened,
    widened_copy=handover.widened_copy,
    widened_map=handover.widened_map,
    wide_attribute=handover.wide_attribute,
    returned=None,
    last=None,
)
namespace: dict[str, Any] = {}
# Whether a later run will go on from this one.
continues = False
has_finalizers = False
_runs = 0
_runner = asyncio.Runner()


def start_afresh() -> None:
    global namespace
    main = sys.modules["__main__"] = ModuleType("__main__")
    namespace = vars(main)
    namespace.update(__builtins__=builtins, __file__=FILENAME)
    setattr(builtins, HOOKS, _hooks)
    ipython.install()
    sys.argv[:] = [FILENAME]
    linecache.cache.pop(FILENAME, None)


def run(source: str) -> None:
    global has_finalizers, _runs
    has_finalizers = "__del__" in source
    if "setrecursionlimit" in source:
        stand_ins.cache_without_c_stack()
    _hooks.returned = _hooks.last = None
    namespace.pop(RESULT_VARIABLE, None)
    # Only these break a line for the compiler; str.splitlines() knows more.
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    lines = [line + "\n" for line in source.removesuffix("\n").split("\n")]
    _runs += continues
    # Each run of a session has its own name, so that a traceback finds the lines of an earlier run's function.
    name = namespace["__file__"] = f"<code {_runs}>" if _runs > 1 else FILENAME
    linecache.cache[name] = (len(source), None, lines, name)
    if (widens := rewriting.is_needed(source)) and (widened := _compile_widened(source, name)):
        return _execute(widened)
    hides_tools = continues and shadowing.hidden_tools(source, namespace)
    if not hides_tools and (pieces := _compile_plainly(source, name)):
        statements, last = pieces
        if statements:
            exec(statements, namespace)
        _hooks.last = eval(last, namespace)
        return
    try:
        code = _compile(source, name)
    except SyntaxError as error:
        failure = error
    else:
        return _execute(code)
    # Magics are not Python, so only code that did not compile is searched for them.
    if (translated := translation.to_python(source, name)) == source:
        raise failure
    with magics.cell:
        _execute(_compile(translated, name, widens=widens))


def _execute(code: CodeType) -> None:
    outcome = eval(code, namespace)
    if code.co_flags & inspect.CO_COROUTINE:
        # A session keeps its loop, to which queues, locks and tasks are bound.
        (_runner.run if continues else asyncio.run)(outcome)


def result() -> tuple[Any, bool]:
    """The value, and whether the code named it as its result."""
    if _hooks.returned:
        return _hooks.returned[0], True
    if RESULT_VARIABLE in namespace:
        return namespace[RESULT_VARIABLE], True
    return _hooks.last, False


def _compile_plainly(source: str, name: str) -> tuple[CodeType | None, CodeType] | None:
    """The statements and the last expression, where the text alone tells them apart. A syntax tree is slow to make."""
    if "await" in source or "async" in source or "__future__" in source:
        return None
    head, newline, last = source.rstrip(" \n").rpartition("\n")
    starts_well = (last[:1].isalnum() or last.startswith(("(", "[", "{", "_"))) and not last.startswith("return")
    if not starts_well or " = " in last or ";" in last or head.endswith("\\"):
        return None
    try:
        expression = _compile_with_room("\n" * (head.count("\n") + len(newline)) + last, name, "eval")
        return _compile_with_room(head, name, "exec") if head else None, expression
    except SyntaxError:
        return None


def _compile_widened(source: str, name: str) -> CodeType | None:
    """The rewriting doubles the depth of a chain of calls. Code that is too deep for it runs as it was written."""
    try:
        return _compile(source, name, widens=True)
    except (SyntaxError, RecursionError):
        return None


def _compile(source: str, name: str, *, widens: bool = False) -> CodeType:
    tree = _compile_with_room(source, name, "exec", _FLAGS | ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    if continues and (hidden := shadowing.hidden_tools(source, namespace)):
        shadowing.keep_callable(tree, hidden)
    if helpers.available and ("await" in source or "async" in source):
        defer_awaited_calls(tree, namespace)
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        tree.body[-1] = assign("last", last.value, last)
    if widens:
        rewriting.rewrite(tree, namespace)
    lowered = "return" in source and allow_return(tree)
    with warnings.catch_warnings() if lowered else nullcontext():
        if lowered:
            warnings.filterwarnings("ignore", "'break' in a 'finally' block")
        code: CodeType = _compile_with_room(tree, name, "exec", _FLAGS)
    return code


def _compile_with_room(source: str | ast.Module, name: str, mode: str, flags: int = 0) -> Any:
    try:
        return compile(source, name, mode, flags, dont_inherit=True)
    except (MemoryError, SystemError) as error:
        if not (failures.is_out_of_memory(error) and reserve.give_back()):
            raise
    return compile(source, name, mode, flags, dont_inherit=True)
