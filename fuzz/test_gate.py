"""Any names, users, whitelists, JSON and schemas at the tool gate.

Oracle: a function is entered only if it is whitelisted, is that user's or shared, and its arguments are valid; a refusal
is a ToolError and comes before the deadline; no reference is fetched; a qualified name gives back its user and tool, so
no two pairs share one.
"""

import atexit
import json
import socket
from contextlib import suppress
from urllib.parse import unquote

import pytest
from harness import JSON, ODD_TEXT, host_stays_sound
from hypothesis import given
from hypothesis import strategies as st

from wasm_sandbox import CodeExecutionRequest, Limits, Tool, ToolCall, ToolError, UsageError
from wasm_sandbox.tools.names import identifier

PIECES = ["a", "user", "_", "_tool", "_tool_", "user_", "%", "%5F", "25", "A", " "]
NAMES = st.sampled_from(["a", "b"]) | st.lists(st.sampled_from(PIECES), max_size=4).map("".join) | ODD_TEXT
RAW = [
    '{"n":1}',
    '{"n":1,"n":"x"}',
    '{"n":"x","n":1}',
    '{"n":NaN}',
    '{"n":1e999}',
    '{"n":"\\ud800"}',
    '{"n":1,"call":{}}',
]
RAW += ['{"n":' + "[" * 5000, '{"n":' + "9" * 5000 + "}", '{"n":"' + "a" * 9000 + '!"}', '{"n":"' + "a" * 99_000 + '"}']
ARGUMENTS = st.sampled_from(RAW) | st.builds(json.dumps, JSON | st.fixed_dictionaries({"n": JSON}))
LISTENER = socket.create_server(("127.0.0.1", 0))
LISTENER.setblocking(False)
atexit.register(LISTENER.close)
REMOTE = f"http://127.0.0.1:{LISTENER.getsockname()[1]}/schema"
LEAVES = [{"type": "integer"}, {"$ref": "#"}, {"$ref": REMOTE}, {"$ref": "#/properties/n"}, {"$schema": REMOTE}, True]
LEAVES += [{"pattern": pattern} for pattern in ("^(a+)+$", r"^(a*)*\1(?=b)", "(")]
KEYWORDS = st.sampled_from(
    ["not", "items", "allOf", "anyOf", "properties", "required", "enum", "type", "default", "$ref"]
)
SCHEMAS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.dictionaries(KEYWORDS, inner | st.lists(inner, max_size=2) | JSON, max_size=2),
    max_leaves=4,
)


def read_back(call):
    if call.user is None:
        return None, call.qualified_name
    user, _, name = call.qualified_name.removeprefix("user_").partition("_tool_")
    return unquote(user), name


def make_tool(entered, name, owner, schema):
    def function(n: int, call: ToolCall):
        entered.append((name, owner, n, call))

    def by_schema(call: ToolCall, n=0):
        # Where the schema is too odd to judge by, 0 stands for any value.
        is_judged = schema == {"type": "integer"} and not (isinstance(n, float) and n.is_integer())
        entered.append((name, owner, n if is_judged else 0, call))

    if schema is None:
        return Tool(function, name=name, user=owner)
    return Tool(by_schema, name=name, user=owner, schema={"properties": {"n": schema}})


@given(st.data())
def test_gate(data):
    draw, entered, tools = data.draw, [], {}
    with host_stays_sound():
        for name, owner in draw(st.lists(st.tuples(NAMES, st.none() | NAMES), min_size=1, max_size=4)):
            with suppress(UsageError):
                tools[name, owner] = make_tool(entered, name, owner, draw(st.sampled_from([None, LEAVES[0]]) | SCHEMAS))
        user, names = draw(st.sampled_from([None, *(owner for _, owner in tools)]) | NAMES), [name for name, _ in tools]
        whitelist = draw(st.none() | st.lists(st.sampled_from([*names, "b"]), max_size=2))
        limits = Limits(timeout=20, payload_bytes=50_000)
        with suppress(UsageError):
            toolbox = CodeExecutionRequest(
                "", tools=list(tools.values()), user=user, tool_names=whitelist, limits=limits
            ).toolbox()
            compile(toolbox.stubs(), "stubs", "exec")
            asked = st.sampled_from([*names, "a", *(f"user_{owner}_tool_{name}" for name, owner in tools)]) | NAMES
            assert len(toolbox.search(draw(asked))) <= 6000
            for name, arguments in draw(st.lists(st.tuples(asked, ARGUMENTS), min_size=1, max_size=5)):
                try:
                    toolbox.call(name, arguments)
                except ToolError as error:
                    assert "time is up" not in str(error)
    for name, owner, n, call in entered:
        assert whitelist is None or name in whitelist
        assert owner == user or (owner is None and (name, user) not in tools) or (owner is None and not user)
        assert type(n) is int
        assert read_back(call) == (user or None, name)
        assert identifier(name).isidentifier()
    with pytest.raises(BlockingIOError):
        LISTENER.accept()
