import asyncio
import json
import threading

import pytest
from agent_scripts import code, codeact, told, weather
from support import eventually

from runtimes import (
    Agent,
    AgentResult,
    DeepResearchRuntime,
    EventType,
    ModelError,
    ModelResponse,
    ModelSettings,
    ModelToolCall,
    Planner,
    ScriptedModel,
    StateGraph,
    TokenUsage,
)
from wasm_sandbox import Tool, UsageError

OSLO = ModelToolCall("weather", '{"city": "Oslo"}')


def names(events):
    return " ".join(event.type for event in events)


def test_the_order_of_events():
    step = "STEP_START MODEL_REQUEST MODEL_RESPONSE TOOL_CALL TOOL_RESULT STEP_END"
    events = []
    Agent(ScriptedModel([OSLO, "It is 4"]), tools=[weather], listeners=[events.append]).run("q")
    assert names(events) == f"{step} STEP_START MODEL_REQUEST MODEL_RESPONSE STEP_END FINAL_OUTPUT"
    assert [event.step for event in events] == [1] * 6 + [2] * 5
    events.clear()
    codeact([code("1")], listeners=[events.append])[0].run("q")
    assert names(events) == f"{step} FINAL_OUTPUT"


def test_sync_and_async_streams_are_the_same():
    async def collect(agent):
        return [event async for event in agent.astream("q")]

    first, second = (Agent(ScriptedModel([OSLO, "It is 4"]), tools=[weather]) for _ in range(2))
    events = list(first.stream("q"))
    assert names(events) == names(asyncio.run(collect(second)))
    assert [event.payload for event in events if event.type is EventType.MODEL_DELTA] == ["It ", "is ", "4"]
    assert events[-1].payload.output == "It is 4"


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (ModelToolCall("weather", '{"city": "Atlantis"}'), "no such city"),
        (ModelToolCall("weather", '{"city": 1}'), "Invalid arguments"),
        (ModelToolCall("weather", '{"city'), "not valid JSON"),
        (ModelToolCall("nothing"), "no tool named"),
    ],
)
def test_a_failed_call_becomes_an_output(call, error):
    model = ScriptedModel([call, "sorry"])
    assert Agent(model, tools=[weather]).run("q").output == "sorry"
    assert error in json.loads(told(model).removeprefix("TOOL_ERROR: "))["error"]


def test_parallel_calls_run_together_and_are_stored_in_order():
    second_ran = threading.Event()

    def wait(n: int):
        return second_ran.wait(20) and n if n == 1 else second_ran.set() or n

    model = ScriptedModel([ModelResponse(tool_calls=[ModelToolCall("wait", f'{{"n": {n}}}') for n in (1, 2)]), "ok"])
    Agent(model, tools=[wait]).run("q")
    _, asked, *outputs = model.prompts[1].messages
    assert [(item.tool_call_id, item.content) for item in outputs] == [
        (call.id, n) for call, n in zip(asked.tool_calls, "12", strict=True)
    ]
    assert outputs[0].tool_call_id != outputs[1].tool_call_id


def test_the_step_limit_and_the_token_budget():
    result = Agent(ScriptedModel([OSLO] * 9), tools=[weather], max_steps=2).run("q")
    assert (result.status, result.steps, result.output) == ("max_steps", 2, '{"high":4}')
    costly = ModelResponse(tool_calls=[OSLO], usage=TokenUsage(30, 10))
    result = Agent(ScriptedModel([costly] * 9), tools=[weather], max_steps=0, max_total_tokens=100).run("q")
    assert (result.status, result.steps, result.usage.total_tokens) == ("max_tokens", 3, 120)


def test_a_deadline_leaves_no_call_without_an_output():
    async def hang():
        await asyncio.Event().wait()

    model = ScriptedModel([ModelToolCall("hang"), "ok"])
    agent = Agent(model, tools=[hang], timeout=0.2)
    assert agent.run("q", conversation="c").status == "timeout"
    agent.run("again", conversation="c")
    assert [message.role for message in model.prompts[1].messages] == ["user", "assistant", "tool", "user"]


def test_closing_a_stream_stops_the_run():
    started, stopped = threading.Event(), threading.Event()

    async def hang():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    stream = Agent(ScriptedModel([ModelToolCall("hang")]), tools=[hang]).stream("q")
    next(stream)
    eventually(started.is_set)
    stream.close()
    eventually(stopped.is_set)


def test_a_failing_model_raises_and_a_failing_listener_does_not(caplog):
    with pytest.raises(ModelError):
        Agent(ScriptedModel([])).run("q")
    assert Agent(ScriptedModel(["ok"]), listeners=[lambda event: 1 / 0]).run("q").output == "ok"
    assert "A listener failed" in caplog.text


@pytest.mark.parametrize(
    ("planner", "replies", "plan"),
    [
        (None, [], "Plan:\n1. goal"),
        (Planner.from_model(), ["Sure:\r\n1. look\r\n2) compare"], "Plan:\n1. look\n2. compare"),
        (Planner.from_model(), ["nonsense"], "Plan:\n1. goal"),
    ],
)
def test_deep_research_plans_first(planner, replies, plan):
    model = ScriptedModel([*replies, "found"])
    assert Agent(model, runtime=DeepResearchRuntime(planner=planner)).run("goal").output == "found"
    assert [(item.role, item.content) for item in model.prompts[-1].messages] == [("user", "goal"), ("system", plan)]


def test_a_runtime_by_protocol():
    class Direct:
        async def run(self, context, request):
            return AgentResult(str(await context.toolbox.acall("weather", {"city": request.input})))

        async def run_stream(self, context, request, listener):
            return await self.run(context, request)

    agent = Agent(ScriptedModel([]), tools=[weather], runtime=Direct())
    assert agent.run("Rome").output == "{'high': 4}"
    assert names(agent.stream("Rome")) == "FINAL_OUTPUT"


def test_a_graph_branches_loops_and_reports_its_cap():
    def graph(max_steps):
        return (
            StateGraph(max_steps=max_steps)
            .add_agent("draft", Agent(ScriptedModel(["a", "abc"])), prompt=lambda state: state["topic"])
            .add_node("measure", lambda state: {"size": len(state["draft"])})
            .add_edge("draft", "measure")
            .add_edge("measure", lambda state: "draft" if state["size"] < 3 else None)
        )

    result = graph(4).run({"topic": "t"})
    assert (result.status, result.state) == ("ok", {"topic": "t", "draft": "abc", "size": 3})
    assert (graph(3).run({"topic": "t"}).status, result.path) == ("max_steps", ("draft", "measure") * 2)
    with pytest.raises(UsageError, match="nowhere"):
        StateGraph().add_node("a", print).add_edge("a", "nowhere").run()


def test_a_call_that_was_cut_off_is_not_made_and_a_refusal_is_no_answer():
    model = ScriptedModel(
        [ModelResponse(tool_calls=[OSLO], finish_reason="length"), ModelResponse(finish_reason="refused")]
    )
    result = Agent(model, tools=[weather], model_settings=ModelSettings(tool_choice="weather")).run("q")
    assert (result.status, result.tool_calls) == ("error", ())
    assert "cut off" in told(model)
    assert [prompt.settings.tool_choice for prompt in model.prompts] == ["weather", None]


def test_nothing_starts_after_a_cancel():
    cancel = threading.Event()
    model = ScriptedModel([ModelToolCall("stop"), OSLO, "ok"])
    result = Agent(model, tools=[weather, Tool(lambda: cancel.set(), name="stop")]).run("q", cancel=cancel)
    assert (result.status, len(model.prompts)) == ("cancelled", 1)


def test_graph_nodes_do_not_wait_for_each_others_threads():
    everyone = threading.Barrier(40, timeout=20)
    graph = StateGraph().add_node("meet", lambda state: {"place": everyone.wait()})

    async def all_at_once():
        return await asyncio.gather(*(graph.arun() for _ in range(40)))

    assert sorted(result.state["place"] for result in asyncio.run(all_at_once())) == list(range(40))
