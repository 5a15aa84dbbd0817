"""Tools, as the host guards them."""

import asyncio
import contextvars
import functools
import threading
import time
from typing import Annotated

import pydantic
import pytest
from support import RAW, eventually

from wasm_sandbox import CodeExecutionRequest, Limits, Sandbox, Tool, Toolbox, ToolCall, ToolError, UsageError
from wasm_sandbox.tools.stragglers import MAX_FOR_ONE_TOOL, MAX_FOR_ONE_USER, stragglers

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture
def entered():
    return []


@pytest.fixture
def guarded(entered):
    def function(n: int):
        entered.append(n)
        return n

    tools = [Tool(function, name=name) for name in ("allowed", "unlisted")]
    tools += [Tool(function, name="bobs", user="bob"), Tool(function, name="schema", schema=SCHEMA)]
    with Sandbox(tools=tools, limits=Limits(payload_bytes=9000)) as sandbox:
        yield functools.partial(sandbox.run, user="alice", tool_names=["allowed", "bobs", "schema"])


@pytest.mark.parametrize("caller", ["callTool", "raw"])
@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("unlisted", "{'n': 1}", "no tool named"),
        ("bobs", "{'n': 1}", "no tool named"),
        ("user_bob_tool_bobs", "{'n': 1}", "no tool named"),
        ("ALLOWED", "{'n': 1}", "no tool named"),
        *[
            (name, arguments, reason)
            for name in ("allowed", "schema")
            for arguments, reason in [
                ("{'n': 'x'}", "integer"),
                ("{}", "required"),
                ("{'n': 1, 'user': 'bob'}", "user: Extra"),
                ("{'n': 'x' * 9000}", "over the limit"),
            ]
        ],
    ],
)
def test_the_host_refuses(guarded, entered, caller, name, arguments, reason):
    (record,) = guarded(f"{RAW}\n{caller}({name!r}, {arguments})").tool_calls
    assert (record.outcome, entered) == ("refused", [])
    assert reason in record.error


@pytest.mark.parametrize(
    "body", [b"", b"[1]", b'{"n": NaN}', b'{"n": 1e999}', b'{"n": "\\ud800"}', b"\xff", b'{"n":' + b"[" * 900]
)
def test_malformed_arguments_are_refused(guarded, entered, body):
    ok, message = guarded(f"{RAW}\nraw('allowed', {body!r})").value
    assert (ok, entered) == (False, [])
    assert "JSON" in message


def test_the_raw_path_works_for_a_sound_call_and_the_record_shows_what_ran(guarded, entered):
    result = guarded(f"""{RAW}\nraw('allowed', b'{{"n": 1, "n": 2}}')""")
    assert (result.value, entered, result.tool_calls[0].call.arguments) == ([True, "2"], [2], {"n": 2})


def test_another_users_tool_looks_like_an_unknown_one(guarded):
    theirs, unknown = (guarded(f"callTool({name!r})", tool_names=None).error for name in ("bobs", "boba"))
    assert theirs.replace("bobs", "boba") == unknown
    assert guarded("'bobs' in globals()").value is False
    assert guarded("bobs(1)", user="bob").value == 1
    assert "no tool named" in guarded("callTool('bobs', n=1)", user=None).error


def test_an_empty_whitelist_allows_nothing(guarded):
    assert "The tools are: none" in guarded("callTool('allowed', n=1)", tool_names=[]).error


@pytest.mark.parametrize("order", [1, -1])
def test_a_users_own_tool_wins(order):
    tools = [Tool(lambda: "shared", name="which"), Tool(lambda: "own", name="which", user="a")][::order]
    assert [Toolbox(tools, user=user).call("which") for user in ("a", "b", None)] == ["own", "shared", "shared"]


@pytest.mark.parametrize(
    ("user", "qualified"),
    [(None, "f"), ("", "f"), ("al", "user_al_tool_f"), ("a_tool_b%", "user_a%5Ftool_b%25_tool_f")],
)
def test_the_user_rewrite(value, user, qualified):
    assert value("f()", tool_names=["f"], tool_executor=lambda call: call.qualified_name, user=user) == qualified


def test_a_tool_executor_serves_only_what_is_left_and_allowed(value):
    fields = {"tools": [Tool(lambda: "tool", name="a")], "tool_executor": lambda call: [call.name, call.arguments]}
    assert value("[a(), b(x=1)]", tool_names=["a", "b"], **fields) == ["tool", ["b", {"x": 1}]]
    assert CodeExecutionRequest("", **fields).toolbox().call("any") == ["any", {}]
    for name, whitelist in [("c", ["b"]), ("a", ["b"]), ("user_bob_tool_b", None), ("", None), ("x" * 999, None)]:
        with pytest.raises(ToolError, match="no tool named"):
            CodeExecutionRequest("", tool_names=whitelist, **fields).toolbox().call(name)


@pytest.mark.parametrize("schema", [None, {"type": "object", "additionalProperties": True}])
def test_the_call_parameter_is_the_hosts(schema):
    def who(call: "ToolCall", **rest):
        return [call.user, call.id]

    toolbox = Toolbox([Tool(who, schema=schema)], user="alice")
    (user, first), (_, second) = toolbox.call("who"), toolbox.call("who", {"other": 1})
    assert (user, first != second, "call" in toolbox.stubs()) == ("alice", True, False)
    with pytest.raises(ToolError, match="call: Extra"):
        toolbox.call("who", {"call": {"user": "bob"}})


def test_kinds_of_callable():
    class Service:
        def method(self, a: int, /, b: int = pydantic.Field(2, gt=0), *, model_config: str = "c"):
            return [a, b, model_config]

        async def __call__(self, a: int):
            return a

    def query(text: str, tenant: str):
        return [text, tenant]

    toolbox = Toolbox([Service().method, Tool(Service(), name="object"), functools.partial(query, tenant="t")])
    assert toolbox.call("method", {"a": "1"}) == [1, 2, "c"]
    assert toolbox.call("object", '{"a": 1}') == 1
    assert toolbox.call("query", {"text": "x"}) == ["x", "t"]
    with pytest.raises(ToolError, match="tenant: Extra"):
        toolbox.call("query", {"text": "x", "tenant": "other"})


def test_tools_that_cannot_be_made(tmp_path):
    def takes_a_lock(lock: threading.Thread): ...

    (tmp_path / "schema.json").write_text("{}")
    for function, options in [
        (lambda: 1, {}),
        ("text", {}),
        (takes_a_lock, {}),
        (print, {"name": "user_a_tool_b"}),
        (print, {"name": "a\nb"}),
        (print, {"user": ""}),
        (print, {"timeout": -1}),
        (print, {"schema": {"properties": 3}}),
        (print, {"schema": {"$ref": (tmp_path / "schema.json").as_uri()}}),
    ]:
        with pytest.raises(UsageError):
            Tool(function, **options)


@pytest.mark.parametrize("error", [KeyError("secret"), SystemExit("secret"), asyncio.CancelledError("secret")])
@pytest.mark.parametrize("name", ["plain", "awaited"])
def test_an_exception_reaches_the_guest_as_its_type_and_the_log_in_full(sandbox, caplog, name, error):
    def plain():
        raise error

    async def awaited():
        raise error

    result = sandbox.run(f"try: {name}()\nexcept ToolError as e: return str(e)", tools=[plain, awaited])
    assert result.value == f"{name} failed with {type(error).__name__}"
    assert result.tool_calls[0].outcome == "failed"
    assert type(error).__name__ in caplog.text


def test_the_budget_bounds_calls_and_records(sandbox):
    code = "for _ in range(50):\n    try: print(f(), end='')\n    except ToolError as e: error = str(e)\nerror"
    result = sandbox.run(code, tools=[Tool(lambda: 1, name="f")], limits=Limits(tool_calls=3))
    assert (result.stdout, [record.outcome for record in result.tool_calls]) == ("111", ["ok"] * 3 + ["refused"])
    assert "limit of 3" in result.value


def test_records_keep_no_more_arguments_than_payload_bytes(sandbox):
    tools = [Tool(lambda text: len(text), name="f")]
    result = sandbox.run("[f('x' * 400) for _ in range(4)]", tools=tools, limits=Limits(payload_bytes=1000))
    assert result.value == [400] * 4
    assert [bool(record.call.arguments) for record in result.tool_calls] == [True, True, False, False]


def test_an_oversized_answer_fails():
    with pytest.raises(ToolError, match="ran, but its answer is 102 bytes"):
        Toolbox([Tool(lambda: "x" * 100, name="f")], limits=Limits(payload_bytes=100)).call("f")


def test_a_hung_tool_does_not_hold_the_run_and_its_threads_are_capped(sandbox):
    release, started = threading.Event(), threading.Semaphore(0)

    def hang():
        started.release()
        release.wait()

    try:
        result = sandbox.run("hang()", tools=[hang], timeout_ms=300, user="stuck")
        assert (result.status, result.tool_calls[0].outcome) == ("timeout", "abandoned")
        toolbox = Toolbox([Tool(hang, timeout=0.01)], user="stuck")
        for _ in range(MAX_FOR_ONE_TOOL - 1):
            with pytest.raises(ToolError, match=r"did not answer within its limit of 0\.01 s"):
                toolbox.call("hang")
        with pytest.raises(ToolError, match="too many earlier calls"):
            toolbox.call("hang")
        assert Toolbox([Tool(lambda: 1, name="hang")], user="other").call("hang") == 1
    finally:
        release.set()
    eventually(lambda: not stragglers.too_many(result.tool_calls[0].call))


def test_a_hung_async_tool_is_cancelled(sandbox):
    cancelled = threading.Event()

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    assert sandbox.run("hang()", tools=[hang], timeout_ms=300).status == "timeout"
    assert cancelled.wait(30)


def test_tools_see_the_callers_context(value):
    variable = contextvars.ContextVar("variable")
    variable.set("mine")

    async def awaited():
        return variable.get()

    assert value("[plain(), awaited()]", tools=[Tool(lambda: variable.get(), name="plain"), awaited]) == ["mine"] * 2


def test_a_tool_may_use_the_sandbox(sandbox):
    assert sandbox.run("inner('2') + 1", tools=[Tool(lambda code: sandbox.run(code).value, name="inner")]).value == 3


async def _later_yes(call):
    return True


@pytest.mark.parametrize(
    ("approve", "error"),
    [
        (None, "nobody to ask"),
        (lambda call: False, "not approved"),
        (lambda call: "too dear", "not approved: too dear"),
        (lambda call: 1 / 0, "ZeroDivisionError"),
        (lambda call: call.arguments == {"n": 1}, None),
        (_later_yes, None),
    ],
)
def test_approval(sandbox, entered, approve, error):
    pay = Tool(lambda n: entered.append(n), name="pay", needs_approval=True)
    result = sandbox.run("pay(1)", tools=[pay], approve=approve)
    assert entered == ([] if error else [1])
    assert error in result.error if error else result.is_success


def test_waiting_for_approval_does_not_count_against_the_timeout(value):
    pay = Tool(lambda: "paid", name="pay", needs_approval=True)
    assert value("pay()", tools=[pay], approve=lambda call: time.sleep(1.3) or True, timeout_ms=1000) == "paid"


@pytest.mark.parametrize(
    "start", ["asyncio.create_task(pay()); await asyncio.sleep(0)", "await asyncio.wait([pay()], timeout=0.01)"]
)
def test_the_clock_runs_while_the_code_does_even_with_an_approval_open(sandbox, start):
    release = threading.Event()
    pay = Tool(lambda: "paid", name="pay", needs_approval=True)
    code = f"import asyncio\n{start}\nwhile True: pass"
    result = sandbox.run(code, tools=[pay], approve=lambda call: release.wait(), timeout_ms=200)
    release.set()
    assert result.status == "timeout"


def test_the_approver_sees_what_will_run(sandbox):
    def drop(force: bool, table: str = "all"): ...

    seen = []
    sandbox.run(
        "drop('yes')", tools=[Tool(drop, needs_approval=True)], approve=lambda call: seen.append(call.arguments)
    )
    assert seen == [{"force": True, "table": "all"}]


def test_the_code_can_never_supply_a_tool_call():
    def annotated(call: Annotated[ToolCall | None, "note"] = None):
        return call.user

    def unresolved(call: "unimported.ToolCall", **rest):  # noqa: F821
        return call.user

    def nested(calls: list[ToolCall]): ...

    toolbox = Toolbox([annotated, Tool(unresolved, schema={"additionalProperties": True})], user="bob")
    for name in ("annotated", "unresolved"):
        assert toolbox.call(name) == "bob"
        with pytest.raises(ToolError, match="call: Extra"):
            toolbox.call(name, {"call": {"user": "admin"}})
    with pytest.raises(UsageError, match="forge"):
        Tool(nested)


@pytest.mark.parametrize("schema", [None, {"additionalProperties": True}])
def test_a_partials_keywords_stay_fixed_behind_a_decorator(schema):
    fixed = functools.partial(lambda tenant: tenant, tenant="bob")
    decorated = functools.wraps(fixed)(lambda **arguments: fixed(**arguments))
    with pytest.raises(ToolError, match="tenant: Extra"):
        Toolbox([Tool(decorated, name="f", schema=schema)]).call("f", {"tenant": "admin"})


def test_a_tool_cannot_change_its_record():
    def meddle(items: list, call: ToolCall):
        call.arguments["items"].clear()

    toolbox = Toolbox([meddle])
    toolbox.call("meddle", {"items": [1]})
    assert toolbox.records[0].call.arguments == {"items": [1]}


def test_too_many_values_are_refused_before_parsing_but_text_may_hold_anything(sandbox):
    tools = [Tool(lambda data: len(data), name="f")]
    assert "hold more than 104,857 values" in sandbox.run("f([[]] * 60_000)", tools=tools).error
    assert sandbox.run("f('[,\\\\\"' * 300_000)", tools=tools).value == 1_200_000
    assert "more than 1,048,576 values" in sandbox.run("return [0] * 1_100_000").error


def test_validation_stops_at_the_first_bad_item_even_inside_a_model():
    checked = []

    class Batch(pydantic.BaseModel):
        items: list[Annotated[int, pydantic.BeforeValidator(checked.append)]]

    def take(batch: Batch): ...

    with pytest.raises(ToolError, match=r"batch\.items\.0"):
        Toolbox([take]).call("take", {"batch": {"items": [1] * 1000}})
    assert checked == [1]


def test_abandoned_calls_still_count_against_the_room_for_arguments(sandbox, entered):
    release = threading.Event()
    slow = Tool(lambda text: entered.append(1) or release.wait(), name="slow")
    code = "import asyncio\nwhile True:\n    try: await asyncio.wait_for(slow('x' * 900), 0.05)\n    except TimeoutError: pass"
    result = sandbox.run(code, tools=[slow], limits=Limits(payload_bytes=1000, timeout=0.6))
    release.set()
    assert (result.status, len(entered)) == ("timeout", 2)


def test_one_user_cannot_use_up_the_threads_under_many_names():
    release = threading.Event()
    tools = [Tool(lambda: release.wait(), name=f"f{n}", timeout=0.001) for n in range(MAX_FOR_ONE_USER + 1)]
    toolbox = Toolbox(tools, user="greedy")
    for item in tools:
        with pytest.raises(ToolError) as caught:
            toolbox.call(item.name)
    release.set()
    assert "too many earlier calls" in str(caught.value)


def test_a_requests_toolbox_obeys_its_timeout_and_cancel():
    release, cancel = threading.Event(), threading.Event()
    tools = [Tool(lambda: cancel.set() or release.wait(), name="hang")]
    for fields, reason in [({"cancel": cancel}, "cancelled"), ({"timeout_ms": 50}, "time is up")]:
        with pytest.raises(ToolError, match=reason):
            CodeExecutionRequest("", tools=tools, **fields).toolbox().call("hang")
    release.set()


def test_an_async_tool_may_not_block_the_shared_loop(sandbox):
    async def outer():
        sandbox.run("1")

    assert "failed with UsageError" in sandbox.run("outer()", tools=[outer]).error


def test_aliases_methods_and_models_as_tools():
    class Service:
        @Tool
        def send(self, sender: Annotated[str, pydantic.Field(alias="from")] = "me"):
            return sender

    class Point(pydantic.BaseModel):
        x: int

    toolbox = Toolbox([Service().send, Point])
    assert [toolbox.call("send", {"from": "a"}), toolbox.call("send"), toolbox.call("Point", {"x": "1"})] == [
        "a",
        "me",
        {"x": 1},
    ]
    assert toolbox.specs[1].description == ""
