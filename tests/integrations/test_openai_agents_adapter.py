"""What is particular to the OpenAI Agents SDK."""

import asyncio
import json

import agents
import pytest
from adapter_drivers import OpenAIModel, script
from agents import testing

from wasm_sandbox import Sandbox, Tool, ToolError, UsageError
from wasm_sandbox.integrations import openai_agents

function_tool, sandbox_tool = agents.function_tool, openai_agents.sandbox_tool


def agent_with(*tools):
    return agents.Agent("Coder", model=OpenAIModel(), tools=list(tools))


def run(agent, *calls, **options):
    return asyncio.run(agents.Runner.run(agent, script(*calls), **options))


def resume(agent, state):
    return asyncio.run(agents.Runner.run(agent, state))


def told(result):
    outputs = [item for item in result.new_items if isinstance(item, agents.ToolCallOutputItem)]
    return [item.output for item in sorted(outputs, key=lambda item: item.raw_item["call_id"])]


def asks(result):
    return [json.loads(item.arguments) for item in result.interruptions]


def test_function_tools_keep_their_context_defaults_and_validation():
    @function_tool
    def greet(context: agents.RunContextWrapper[str], name: str, times: int = 2, title: str | None = None) -> dict:
        return {"text": f"{context.context} {title} {name}" * times}

    run_code = sandbox_tool([greet])
    assert "def greet(name: str, times: int = 2, title" in run_code.description
    good, bad = told(run(agent_with(run_code), "greet('Ann')['text']", "greet(5)", context="Hi"))
    assert good == '{"result":"Hi None AnnHi None Ann"}' and "Invalid arguments for greet" in bad


def test_an_error_is_raised_in_the_code_and_never_passes_for_an_answer():
    def fail(kind: str) -> str:
        raise (ToolError if kind == "told" else ValueError)("details")

    @function_tool(timeout=0.01)
    async def hang() -> str:
        await asyncio.Event().wait()

    worded = function_tool(fail, name_override="worded", failure_error_function=lambda context, error: "Try later")
    agent = agent_with(sandbox_tool([function_tool(fail), worded, hang]))
    errors = [
        json.loads(text)["error"] for text in told(run(agent, "fail('told')", "fail('')", "worded('')", "hang()"))
    ]
    expected = ["ToolError: details", "fail failed with ValueError", "ToolError: Try later", "timed out"]
    assert [part in error for part, error in zip(expected, errors, strict=True)] == [True] * 4
    assert "details" not in errors[1]


def test_guardrails_refuse_a_call_or_stop_the_agent(look, pay, made):
    verdicts = agents.ToolGuardrailFunctionOutput

    @agents.tool_input_guardrail
    def before(data):
        what = json.loads(data.context.tool_arguments)["what"]
        return {"rude": verdicts.reject_content("Be polite"), "evil": verdicts.raise_exception()}.get(
            what, verdicts.allow()
        )

    @agents.tool_output_guardrail
    def after(data):
        return verdicts.reject_content("Withheld") if "secret" in data.output else verdicts.allow()

    guarded = function_tool(look, tool_input_guardrails=[before], tool_output_guardrails=[after])
    agent = agent_with(sandbox_tool([guarded, function_tool(pay)]))
    rude, secret, fine = told(run(agent, "look('rude')", "print(look('secret'))", "look('a')"))
    assert "Be polite" in rude and "Withheld" in secret and "saw secret" not in secret and "saw a" in fine
    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        run(agent, "try:\n    look('evil')\nexcept ToolError:\n    pay(1)")
    assert sorted(made) == ["look a", "look secret"]


def test_a_tool_that_is_not_enabled_is_neither_shown_nor_found_nor_called(look, pay, made):
    for_admins = function_tool(pay, is_enabled=lambda context, agent: context.context == "admin")
    run_code = sandbox_tool([for_admins, function_tool(look, is_enabled=False)])
    agent = agent_with(run_code, openai_agents.search_tool(run_code))
    assert "def pay" not in run_code.description and "def look" not in run_code.description
    for who in ("guest", "admin"):
        found, paid, looked = told(run(agent, ("search_tools", {"query": "pay"}), "pay(1)", "look('a')", context=who))
        assert ("def pay" in found, "NameError" not in paid) == (who == "admin",) * 2 and "NameError" in looked
    assert made == ["pay 1"]


@pytest.fixture
def careful(pay):
    async def is_large(context, arguments, call_id):
        return arguments["amount"] > 10

    return function_tool(pay, needs_approval=is_large)


def test_parallel_calls_wait_for_their_own_decisions(careful, look, made):
    agent = agent_with(sandbox_tool([careful, look]))
    result = run(agent, "pay(1); pay(20)", "pay(30)", "look('a')")
    assert asks(result) == [{"amount": 20}, {"amount": 30}]
    state = result.to_state()
    state.reject(result.interruptions[1], rejection_message="too much")
    result = resume(agent, state)
    assert asks(result) == [{"amount": 20}]
    state = result.to_state()
    state.approve(result.interruptions[0])
    paid, refused, _ = told(resume(agent, state))
    assert paid == '{"result":"20"}' and "not approved: too much" in refused
    assert sorted(made) == ["look a", "pay 1", "pay 20"]


def test_approve_decides_for_the_sdks_tools_too(careful, made):
    agent = agent_with(sandbox_tool([careful], approve=lambda call: call.arguments["amount"] < 30 or "too much"))
    assert "not approved: too much" in told(run(agent, "pay(20); pay(30)"))[0] and made == ["pay 20"]


def test_two_runs_with_the_same_call_wait_apart_and_can_approve_for_good(pay, made):
    agent = agent_with(sandbox_tool([function_tool(pay, needs_approval=True)]))
    first, second = (run(agent, "pay(1) + pay(2)") for _ in range(2))
    assert first.interruptions[0].call_id != second.interruptions[0].call_id
    state = second.to_state()
    state.approve(second.interruptions[0], always_approve=True)
    assert told(resume(agent, state)) == ['{"result":"3"}'] and made == ["pay 1", "pay 2"]


def test_a_users_own_tool_of_the_executor_is_shown_through_call_tool(pay):
    executor = Sandbox(tools=[Tool(pay, user="ann", needs_approval=True)])
    result = run(agent_with(sandbox_tool(executor=executor, user=lambda context: "ann")), "pay(1)")
    assert (result.interruptions[0].name, asks(result)) == ("callTool", [{"name": "pay", "arguments": {"amount": 1}}])


def test_a_streamed_run_waits_too(tools):
    steps = [[testing.function_call("run_code", {"code": "pay(1)"}, call_id="1")], [testing.assistant_message("Done")]]
    agent = agents.Agent("Coder", model=testing.ScriptedModel(steps), tools=[sandbox_tool(tools)])

    async def stream(given):
        result = agents.Runner.run_streamed(agent, given)
        async for _ in result.stream_events():
            pass
        return result

    state = asyncio.run(stream("Go")).to_state()
    state.approve(state.get_interruptions()[0])
    assert told(asyncio.run(stream(state))) == ['{"result":"1"}']


def test_an_agent_is_a_function_unless_it_stops_for_approval(pay, made):
    helper = agent_with(function_tool(pay, needs_approval=True)).as_tool("helper", "Helps")
    paying = script(("pay", {"amount": 1}))
    done, stopped = told(run(agent_with(sandbox_tool([helper])), "helper('[]')", f"helper({paying!r})"))
    assert done == '{"result":"Done"}' and "needs approval" in stopped and made == []


def test_images_and_files_reach_the_code():
    @function_tool
    def export():
        return [
            agents.ToolOutputText(text="Here"),
            agents.ToolOutputImage(image_url="data:image/png;base64,/wA="),
            {"type": "file", "file_data": "/wA=", "filename": "a.csv"},
            {"type": "file", "file_data": "/wA=", "owner": "ann"},
        ]

    assert json.loads(json.loads(told(run(agent_with(sandbox_tool([export])), "export()"))[0])["result"]) == [
        "Here",
        {"name": None, "media_type": "image/png", "base64": "/wA="},
        {"name": "a.csv", "media_type": "text/csv", "base64": "/wA="},
        {"type": "file", "file_data": "/wA=", "owner": "ann"},
    ]


def test_what_cannot_work_is_refused():
    with pytest.raises(UsageError, match="WebSearchTool"):
        sandbox_tool([agents.WebSearchTool()])
    with pytest.raises(agents.UserError, match="group_id"):
        run(agent_with(sandbox_tool(stateful=True)), "1")
    assert "JSON object" in told(run(agent_with(sandbox_tool()), ("run_code", "[1]")))[0]


def test_a_saved_state_tells_two_agents_code_tools_apart(tools, made):
    other = agents.Agent("Other", tools=[sandbox_tool(tools)])
    agent = agents.Agent("Coder", model=OpenAIModel(), tools=[sandbox_tool(tools)], handoffs=[other])
    for first in (agent, other):
        first.model, first.handoffs = OpenAIModel(), [agent if first is other else other]
        state = asyncio.run(agents.RunState.from_string(first, run(first, "pay(1)").to_state().to_string()))
        state.approve(state.get_interruptions()[0])
        assert told(resume(first, state)) == ['{"result":"1"}']
    assert made == ["pay 1"] * 2
