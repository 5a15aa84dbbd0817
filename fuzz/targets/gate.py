"""Calls with any name and any bytes as arguments, for each user and whitelist, in each mode of values.

Oracle: a function is entered only if it is whitelisted and that user's or shared, within the budget, with arguments of its
types, and with approval where that is needed. Each call has a record that shows what was sent. The gate does not fail.
The short way, for simple calls, gives the same answers, records and effects as the long way.
"""

import json
import logging
from functools import cache, partial
from itertools import product
from typing import Any, Literal

from choices import Choices
from pydantic import BaseModel

from python_wasm.runner.protocol import SEARCH_TOOL
from targets._stand_ins import NO_DEADLINE
from wasm_sandbox import Limits, Tool, ToolCall, ToolError
from wasm_sandbox._util.deadline import Deadline
from wasm_sandbox.tools.approval import Decided
from wasm_sandbox.tools.catalogue import Catalogue
from wasm_sandbox.tools.dispatcher import Dispatcher
from wasm_sandbox.tools.gate import Gate
from wasm_sandbox.tools.tool import index_tools

COVERS = ["wasm_sandbox/tools/gate.py", "wasm_sandbox/tools/validation/arguments.py"]
FAULTS = [
    ("wasm_sandbox/tools/catalogue.py", " and (self._whitelist is None or name in self._whitelist)", ""),
    ("wasm_sandbox/tools/gate.py", " or self.calls_made >= limits.tool_calls:", ":"),
    ("wasm_sandbox/tools/gate.py", "if decision is not True:", "if not decision:"),
    ("wasm_sandbox/tools/gate.py", "if _START_OF_TAG in arguments or stragglers", "if stragglers"),
    ("wasm_sandbox/tools/approval.py", "if _as_text(bound.as_data(), keep) == approved:", "if True:"),
    ("wasm_sandbox/tools/validation/signatures.py", "self._validator.validate_json(as_json)", "call.arguments"),
]
_TAGS = [
    '{"$py.float":"nan"}',
    '{"$py.bytes":"/w=="}',
    '{"$py.set":[1]}',
    '{"$py.dict":[[1,2]]}',
    '{"$py.date":"2024-02-29"}',
]
WORDS = [*'{}[],:"', '"n":', '"call":', '"text":', "null", "true", "1.0", "1e999", "NaN", "\\u0024", "\\ud800", *_TAGS]
LONGEST, QUICK_CASES = 64, 1500

_LIMITS = Limits(tool_calls=2, payload_bytes=50)
_entered, _approved = [], []


class Point(BaseModel, strict=True):
    x: int


def number(n: int):
    assert type(n) is int
    return n


def mixed(n: float = 0.5, text: str | None = None, items: list[int] | Literal["all"] = "all"):
    assert type(n) is float and isinstance(text, str | None)
    assert items == "all" or all(type(item) is int for item in items)
    return [n, text, items]


def anything(**rest: Any):
    return rest


def blob(n: bytes, point: Point | None = None) -> bytes:
    assert type(n) is bytes and isinstance(point, Point | None)
    return n


def personal(n: int, /, call: ToolCall):
    assert type(n) is int and type(call) is ToolCall
    call.arguments.clear()
    return call.qualified_name


def unwell(n: int):
    if n % 4 < 2:
        raise ToolError("no \ud800") if n % 4 else ZeroDivisionError
    return object() if n % 4 == 2 else "x" * 100


def guarded(n: int):
    assert _approved.pop() == {"n": n}


def by_schema(n=0, text=None):
    assert type(n) in (int, float) and n >= 0


def _tool(function, name=None, **options):
    """It notes its owner and its arguments before the function checks them."""
    name = name or function.__name__

    def noted(*positional, **keywords):
        _entered.append((name, options.get("user"), repr([positional, {**keywords, "call": None}])))
        return function(*positional, **keywords)

    noted.__wrapped__ = function
    return Tool(noted, name=name, **options)


def _executor(call):
    _entered.append((call.name, None, repr(call.arguments)))


def _approve(call):
    decision = (True, "because", False, 1)[call.arguments["n"] % 4]
    _approved[:] = [call.arguments] if decision is True else []
    return decision


_SCHEMA = {"properties": {"n": {"type": "number", "minimum": 0}, "text": {}}}
_TOOLS = [*map(_tool, (number, mixed, anything, blob, personal, unwell)), _tool(by_schema, schema=_SCHEMA)]
_TOOLS += [
    _tool(guarded, needs_approval=True),
    _tool(number, user="ann"),
    _tool(number, "bobs", user="bob", timeout=600),
]
_INDEX = index_tools(_TOOLS)
_NAMES = [*dict.fromkeys(tool.name for tool in _TOOLS), "user_bob_tool_bobs", "other", "", "x" * 200, SEARCH_TOOL]
_WHITELISTS = (None, None, ("number", "mixed", "bobs", "other"))
_SCENES = list(
    product(("json", "exact", "plain"), (None, "ann", "bob"), _WHITELISTS, (None, _executor), (_approve, None))
)


def seeds():
    """The scene and how many calls were made before; then each call's name and JSON, with a zero byte between calls."""
    texts = [
        '{"n":1}',
        '{"n":4}',
        '{"n":"2"}',
        '{"text":"a","items":[1]}',
        '{"query":"n"}',
        '{"n":"a","point":{"x":1}}',
    ]
    texts += [f'{{"n":{tag}}}' for tag in _TAGS[:2]]
    return [bytes([0, 0, name + 1]) + text.encode() for name in range(len(_NAMES)) for text in texts]


@cache
def _catalogue(user, whitelist, executor):
    return Catalogue(_INDEX, user, whitelist, executor)


def _long_way(gate, number, name, arguments):
    invocation = gate.admit(name, arguments, gate.weigh(arguments), None)
    if invocation.outcome is None:
        gate.carry_out(invocation)
    is_ok = invocation.outcome == "ok"
    return number, is_ok, invocation.answer if is_ok else invocation.error.encode(), invocation.outcome == "refused"


def _play(gate, call, calls_before, calls):
    _entered.clear()
    gate.continue_after(calls_before)
    answers = [tuple(call(1, name, arguments)) for name, arguments in calls]
    return answers, [(record.call, record.outcome, record.error) for record in gate.records], list(_entered)


def _check_held(gate, held, again, decision):
    """A call waits for a decision, and comes again with arguments that may be others."""
    _entered.clear()
    first = gate.admit("guarded", held, gate.weigh(held), None)
    if first.outcome is None:
        gate.carry_out(first, may_hold=True)
    assert not _entered
    if first.is_held:
        _approved[:] = [first.call.arguments]
        second = gate.admit("guarded", again, gate.weigh(again), None, first.ordinal)
        if second.outcome is None:
            gate.carry_out(second, may_hold=True, decided=Decided(first.call, decision))
        assert second.outcome != "failed", "it ran with arguments that nobody approved"
        assert decision is True if _entered else not (decision is True and again == held)


def check(data):
    choices = Choices(data)
    values, user, whitelist, executor, approve = choices.pick(_SCENES)
    calls_before = choices.pick((0, 0, 0, 0, 0, 0, 1, 2))
    calls = [(_NAMES[(part[0] - 1) % len(_NAMES)], part[1:]) for part in choices.rest().split(b"\0")[:4] if part]
    make_gate = partial(Gate, _catalogue(user, whitelist, executor), _LIMITS, approve, values=values, run_id="run")
    logger = logging.getLogger("wasm_sandbox")
    logger.disabled = True
    try:
        gate = make_gate(deadline := Deadline())
        dispatcher = Dispatcher(gate, deadline, None, end_the_run=list)
        short = _play(gate, dispatcher.call, calls_before, calls)
        gate = make_gate(NO_DEADLINE)
        answers, records, entered = long = _play(gate, partial(_long_way, gate), calls_before, calls)
        if calls and calls[0][0] == "guarded" and approve is None and whitelist is None:
            _check_held(make_gate(NO_DEADLINE), calls[0][1], calls[-1][1], (True, True, "no")[calls_before])
    finally:
        logger.disabled = False
    assert repr(short) == repr(long), f"the short way gave {short}, and the long way {long}"

    assert len(entered) == sum(outcome != "refused" for _, outcome, _ in records) <= _LIMITS.tool_calls - calls_before
    for name, owner, _ in entered:
        assert whitelist is None or name in whitelist
        assert owner == (user if (user, name) in _INDEX else None)
    for _, is_ok, body, _ in answers:
        assert is_ok or b"failed with" not in body or body == b"unwell failed with ZeroDivisionError", body
    recorded = [call for call in calls[: _LIMITS.tool_calls + 1 - calls_before] if call[0] != SEARCH_TOOL]
    for (name, arguments), (call, outcome, _) in zip(recorded, records, strict=True):
        assert name.startswith(call.name) and call.user == user
        if outcome != "refused":
            sent = json.loads(arguments)
            assert len(arguments) <= _LIMITS.payload_bytes and type(sent) is dict
            # An approved call's record has the validated arguments. Records drop theirs once they hold too many.
            if name != "guarded" and call.arguments and "$py." not in repr(sent):
                assert repr(call.arguments) == repr(sent)
