"""The public names that agents and integrations are built on, used as a third party would."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest

from wasm_sandbox import (
    CodeExecutionRequest,
    CodeExecutionResult,
    ExecutorInfo,
    Limits,
    ProcessExecutor,
    Sandbox,
    Tool,
    Toolbox,
    ToolCall,
    ToolError,
    UsageError,
)
from wasm_sandbox.executors import aexecute, describe, observe_calls, toolbox_for
from wasm_sandbox.prompt import environment_text, result_text


def named(name, **options):
    return Tool(lambda: name, name=name, **options)


def names(toolbox):
    return [spec.name for spec in toolbox.specs]


def pay(amount: int) -> str:
    return f"paid {amount}"


PAY = Tool(pay, needs_approval=True)


class Bare:
    def execute(self, request):
        return CodeExecutionResult(result=request.code)


@pytest.mark.parametrize("kind", [Sandbox, ProcessExecutor])
def test_an_executor_offers_each_user_their_own_tools(kind):
    tools = [named("shared"), named("hers", user="alice"), named("his", user="bob")]
    with kind(tools=tools, limits=Limits(tool_calls=1)) as executor:
        assert names(toolbox_for(executor)) == ["shared"]
        toolbox = toolbox_for(executor, "alice", tools=[Tool(lambda: "newer", name="shared"), named("extra")])
    assert names(toolbox) == ["shared", "hers", "extra"]
    assert toolbox.call("shared") == "newer"
    with pytest.raises(ToolError, match="limit of 1"):
        toolbox.call("shared")


def test_a_session_offers_tools_only_to_its_user_and_within_its_whitelist():
    with Sandbox(tools=[named("shared"), named("hers", user="alice")]) as sandbox:
        session = sandbox.session(user="alice", tool_names=["hers"])
        assert names(session.toolbox_for(tools=[named("extra")])) == ["hers"]
        with pytest.raises(UsageError, match="belongs to the user"):
            session.toolbox_for("bob")


def test_an_executor_needs_only_execute():
    cancel = threading.Event()
    assert describe(Bare()) == ExecutorInfo()
    assert names(toolbox_for(Bare(), tools=[named("extra")])) == ["extra"]
    assert asyncio.run(aexecute(Bare(), CodeExecutionRequest("x", cancel=cancel))).result == "x"
    assert not cancel.is_set()


def test_cancelling_the_task_tells_an_executor_on_a_thread():
    started, cancel = threading.Event(), threading.Event()

    class Waits:
        def execute(self, request):
            started.set()
            request.cancel.wait()

    async def main():
        task = asyncio.create_task(aexecute(Waits(), CodeExecutionRequest("x", cancel=cancel)))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert cancel.is_set()


def test_a_held_call_is_decided_in_another_toolbox_and_counts_once():
    first, second = (Toolbox([PAY], limits=Limits(tool_calls=1)) for _ in range(2))
    held = asyncio.run(first.acall_or_hold("pay", {"amount": 5}))
    second.continue_from(json.loads(json.dumps(first.position)))

    def again(amount, decision):
        return asyncio.run(second.acall_or_hold("pay", {"amount": amount}, held=held, decision=decision))

    with pytest.raises(ToolError, match="not approved: too much"):
        again(5, "too much")
    assert again(5, True) == "paid 5"
    assert second.position == first.position
    with pytest.raises(ToolError, match="limit of 1"):
        second.call("pay", {"amount": 5})


def test_only_the_approved_call_runs():
    toolbox = Toolbox([PAY, PAY.replace(name="refund")])
    held = asyncio.run(toolbox.acall_or_hold("pay", {"amount": 5}))
    assert asyncio.run(toolbox.acall_or_hold("pay", {"amount": 500}, held=held, decision=True)) == "paid 5"
    assert isinstance(asyncio.run(toolbox.acall_or_hold("refund", {"amount": 5}, held=held, decision=True)), ToolCall)


def test_a_decision_needs_a_call_that_this_toolbox_held():
    toolbox = Toolbox([PAY])
    held, foreign = (asyncio.run(box.acall_or_hold("pay", {"amount": 5})) for box in (toolbox, Toolbox([PAY])))
    unmade = [replace(held, id=f"{toolbox.position[0]}-{number}") for number in (0, 2, "x")]
    for call, decision in [(None, True), (held, 1), (held.id, True), *((call, True) for call in [foreign, *unmade])]:
        with pytest.raises(UsageError):
            asyncio.run(toolbox.acall_or_hold("pay", {"amount": 5}, held=call, decision=decision))


@pytest.mark.parametrize("position", [None, "ab", ("a",), ("a", -1), (1, 1)])
def test_a_bad_position_is_refused(position):
    with pytest.raises(UsageError, match="position"):
        Toolbox().continue_from(position)


def test_an_observer_sees_refused_calls_but_not_a_tools_own():
    seen = []
    toolbox = Toolbox([Tool(lambda: Toolbox([named("inner")]).call("inner"), name="outer")])
    with observe_calls(lambda call: lambda record, answer: seen.append((call.name, record.outcome, answer))):
        toolbox.call("outer")
        with pytest.raises(ToolError):
            toolbox.call("unknown")
    toolbox.call("outer")
    assert seen == [("outer", "ok", b'"inner"'), ("unknown", "refused", b"")]


@pytest.mark.parametrize("observer", [lambda call: 1 / 0, lambda call: lambda record, answer: 1 / 0])
def test_an_observer_that_raises_is_logged_and_the_call_goes_on(observer, sandbox, caplog):
    with observe_calls(observer):
        assert sandbox.run("a()", tools=[named("a")]).value == "a"
    assert "ZeroDivisionError" in caplog.text


def test_a_copy_of_a_tool_keeps_its_options_and_changes_no_other_tool():
    tool = Tool(pay, returns={"type": "integer"}, user="alice", timeout=3).replace(needs_approval=True)
    assert (tool.user, tool.timeout, tool.needs_approval) == ("alice", 3, True)
    toolbox = Toolbox([tool], user="alice")
    assert toolbox.specs[0].returns == {"type": "integer"}
    assert "-> int" in toolbox.stubs()
    assert "-> str" in Toolbox([pay]).stubs()
    with pytest.raises(UsageError, match="returns"):
        Tool(pay, returns=int)


def test_the_environment_names_inputs_and_files_but_shows_no_content():
    text = environment_text(ExecutorInfo(), timeout_ms=2000, inputs={"key": "hidden"}, files={"a.csv": "hidden"})
    assert all(part in text for part in ("2 s", "key (str)", '"a.csv"'))
    assert "hidden" not in text
    assert "These tools" not in text


def test_a_failed_result_lists_the_calls_that_happened(sandbox):
    report = json.loads(result_text(sandbox.run("pay(5); 1 / 0", tools=[pay])))
    assert report["completed_tool_calls"] == ['pay({"amount":5})']
