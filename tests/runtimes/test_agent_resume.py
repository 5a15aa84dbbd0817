import asyncio

import pytest
from agent_scripts import code, final, told
from support import python

from runtimes import (
    Agent,
    CodeActRuntime,
    DeepResearchRuntime,
    EventType,
    InMemoryMemory,
    ModelResponse,
    ModelToolCall,
    ReActRuntime,
    ScriptedModel,
)
from wasm_sandbox import LoadError, Tool, ToolCall

NATIVE = ModelResponse(tool_calls=[ModelToolCall("look"), ModelToolCall("pay", '{"amount": "5"}')])
CODE = code("look(); print('before')\ntry: print(pay('5'))\nexcept ToolError as error: print(error)")
RUNTIMES = {
    "react": (ReActRuntime(), NATIVE),
    "deepresearch": (DeepResearchRuntime(), NATIVE),
    "codeact": (CodeActRuntime(react=True), CODE),
    "stateful": (CodeActRuntime(react=True, stateful=True), CODE),
}


def make(name, replies, calls, **options):
    def pay(amount: int, call: ToolCall):
        calls.append(call.id)
        return f"paid {amount}"

    tools = [Tool(lambda: calls.append("look"), name="look"), Tool(pay, needs_approval=True)]
    model = ScriptedModel(replies)
    return Agent(model, tools=tools, runtime=RUNTIMES[name][0], **options), model


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_paused_run_goes_on_in_a_new_process(name, tmp_path):
    calls, events = [], []
    paused = make(name, [RUNTIMES[name][1]], calls, listeners=[events.append])[0].run("q", user="u")
    assert (paused.status, events[-1].type, calls) == ("paused", EventType.PAUSED, ["look"])
    assert [call.arguments for call in paused.pending] == [{"amount": 5}]
    (tmp_path / "state").write_bytes(paused.state)
    script = f"""
        import sys; sys.path.append({__file__.rpartition("/")[0]!r})
        from test_agent_resume import *
        calls = []
        agent, model = make({name!r}, ["done"], calls)
        result = agent.resume(open("state", "rb").read(), True, user="u")
        print(result.status, result.steps, calls, [r.call.name for r in result.tool_calls], "paid 5" in told(model))"""
    finished = python(script, cwd=tmp_path)
    assert finished.stdout == f"ok 2 {[paused.pending[0].id]} ['look', 'pay'] True\n", finished.stderr


@pytest.mark.parametrize("name", ["react", "codeact"])
def test_a_refusal_reaches_the_model_and_memory_gets_each_message_once(name):
    calls, memory = [], InMemoryMemory()
    agent, model = make(name, [RUNTIMES[name][1], "done"], calls, memory=memory, state_key="secret")
    paused = agent.run("q", conversation="c")
    assert len(memory.load(None, "c")) == 1
    for wrong, fields in (
        (agent, {"user": "other"}),
        (make(name, [], [])[0], {}),
        (make("deepresearch", [], [], state_key="secret")[0], {}),
    ):
        with pytest.raises(LoadError):
            wrong.resume(paused.state, True, **fields)
    assert asyncio.run(agent.aresume(paused.state, {paused.pending[0].id: "too much"})).output == "done"
    assert calls == ["look"]
    assert "was not approved: too much" in told(model)
    assert name == "react" or "before" in told(model)
    assert memory.load(None, "c")[:-1] == list(model.prompts[-1].messages)


def test_variables_and_files_outlast_two_pauses():
    steps = [
        code("x = n + 1; open('b', 'w').write('made')"),
        code("pay(1); pay(2)"),
        code("[x, open('a').read()]"),
        final(""),
    ]
    agent, model = make("stateful", steps, calls := [])
    result = agent.run("q", inputs={"n": 1}, files={"a": "given"})
    result = agent.resume(agent.resume(result.state, True).state, True)
    assert (len(set(calls)), result.files) == (2, {"b": b"made"})
    assert r"[2, \"given\"]" in told(model)
