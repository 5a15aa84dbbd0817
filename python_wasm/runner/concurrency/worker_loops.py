"""Reads a thread's source, to learn what kind of loop it is waiting in.

At the top or the end of a function's only loop, starting the function again is the same as going on. That is how
workers are usually written, and it lets one step aside without a stack of its own:

    def work():
        while True:
            item = jobs.get()
"""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Literal

from ..code.failures import NOT_THE_CODES_OWN

# Starting again repeats a call at the top of the loop, and skips one at its end.
Place = Literal["top", "end"]
_NO_EFFECT = (ast.Global, ast.Nonlocal)
_GETS = ("get", "get_nowait")
_PAUSES = ("sleep", "wait")


def place_in_loop(thread: Any, call: str) -> Place | None:
    """Where the thread's own function made this call, if it can be started again from there."""
    code = getattr(getattr(thread, "_target", None) or thread.run, "__code__", None)
    frames = list(_frames_of_thread())
    own = [frame for frame in frames if _is_the_codes(frame)]
    if len(own) != 1 or own[0].f_code is not code:
        return None
    # The library may pause in the middle of work of its own, which starting again would lose.
    if call in _PAUSES and frames[0] is not own[0]:
        return None
    return _places(own[0].f_code).get((own[0].f_lineno, call))


def only_waits_for_a_variable() -> bool:
    """Whether the running thread is in a loop such as `while not done: sleep(1)`, which only another can end."""
    return any(frame.f_lineno in _idle_lines(frame.f_code) for frame in _frames_of_thread() if _is_the_codes(frame))


def _frames_of_thread() -> Iterator[FrameType]:
    """From the innermost outwards, without the runner's."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_code.co_filename.startswith("/runner/"):
            yield frame
        elif frame.f_code.co_name in ("_run_thread", "_take_turn"):
            return
        frame = frame.f_back


def _is_the_codes(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(NOT_THE_CODES_OWN)


def _definition(code: CodeType) -> ast.FunctionDef | None:
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError):
        return None
    if not isinstance(function, ast.FunctionDef) or function.name != code.co_name:
        return None
    return ast.increment_lineno(function, code.co_firstlineno - 1)


@functools.lru_cache(maxsize=32)
def _places(code: CodeType) -> dict[tuple[int, str], Place]:
    function = _definition(code)
    if function is None or _carries_variables_over(function, code):
        return {}
    body = function.body[ast.get_docstring(function) is not None :]
    loop = next((statement for statement in body if not isinstance(statement, _NO_EFFECT)), None)
    if isinstance(loop, ast.For):
        return {(loop.iter.lineno, "get"): "top"} if _iterates_over_get(loop) else {}
    if not isinstance(loop, ast.While):
        return {}
    # A frame tells only its line, so a call must be the only one of its name there.
    counts = Counter(map(_key, _calls(function)))
    return {_key(call): place for call, place in _calls_at_ends(loop) if counts[_key(call)] == 1}


def _carries_variables_over(function: ast.FunctionDef, code: CodeType) -> bool:
    stored = {node.id for node in ast.walk(function) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
    if stored & {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}:
        return True
    # The compiler uses this instruction for a variable that may have no value yet, unless an earlier lap gave it one.
    return any(step.opname == "LOAD_FAST_CHECK" for step in dis.get_instructions(code))


def _iterates_over_get(loop: ast.For) -> bool:
    match loop.iter:
        case ast.Call(ast.Name("iter"), [ast.Attribute(_, "get"), _]):
            return True
    return False


def _calls_at_ends(loop: ast.While) -> Iterator[tuple[ast.Call, Place]]:
    in_test, first, last = _calls(loop.test), loop.body[0], loop.body[-1]
    if len(in_test) == 1:
        yield in_test[0], "top"
    if [_name(call) for call in in_test] in ([], ["is_set"]):
        # Unwinding must run none of the code's own handlers.
        if isinstance(first, ast.Try) and not first.finalbody and all(map(_is_narrow, first.handlers)):
            first = first.body[0]
        called = _calls(first)
        takes_item = isinstance(first, ast.Assign) and len(called) == 1 and _name(called[0]) in _GETS
        if takes_item or (_is_pause(first) and len(called) == 1):
            yield called[0], "top"
    if _is_pause(last):
        yield _calls(last)[0], "end"


@functools.lru_cache(maxsize=32)
def _idle_lines(code: CodeType) -> set[int]:
    function = _definition(code)
    loops = [node for node in ast.walk(function) if isinstance(node, ast.While | ast.For)] if function else []
    return {line for loop in loops if _is_idle(loop) for line in range(loop.lineno, loop.body[-1].lineno + 1)}


def _is_idle(loop: ast.While | ast.For) -> bool:
    tests = [loop.test] if isinstance(loop, ast.While) else []
    for statement in loop.body:
        match statement:
            case ast.If(test, [ast.Break() | ast.Return()], []):
                tests.append(test)
            case _ if not _is_pause(statement):
                return False
    names = {name for test in tests for name in _names(test)}
    if not names or (isinstance(loop, ast.For) and names & _names(loop.target)):
        return False
    return all(_name(call) == "len" for test in tests for call in _calls(test))


def _is_pause(statement: ast.stmt) -> bool:
    value = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(value, ast.Call) and _name(value) in _PAUSES


def _calls(node: ast.AST) -> list[ast.Call]:
    return [item for item in ast.walk(node) if isinstance(item, ast.Call)]


def _names(node: ast.AST) -> set[str]:
    return {item.id for item in ast.walk(node) if isinstance(item, ast.Name)}


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _key(call: ast.Call) -> tuple[int, str]:
    return call.lineno, "get" if _name(call) in _GETS else _name(call)


def _is_narrow(handler: ast.ExceptHandler) -> bool:
    return handler.type is not None and "BaseException" not in ast.unparse(handler.type)
