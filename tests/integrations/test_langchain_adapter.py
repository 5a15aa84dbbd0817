"""What is particular to LangChain and LangGraph."""

import asyncio
import base64
import json
from functools import partial

import pytest
from adapter_drivers import LangChainModel, script
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from wasm_sandbox import Sandbox, Tool, UsageError
from wasm_sandbox.integrations.langchain import sandbox_tool

THREAD = {"configurable": {"thread_id": 7}}
RAW = b"\xff\x00"
ENCODED = base64.b64encode(RAW).decode()


def agent_with(run_code, **options):
    return create_agent(LangChainModel(), [run_code], **{"checkpointer": InMemorySaver()} | options)


def one_node(run_code):
    """All of a reply's calls run in one task, which is replayed as a whole."""
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([run_code])).add_edge("model", "tools")
    graph.add_node("model", lambda state: {"messages": [LangChainModel().invoke(state["messages"])]})
    return graph.add_edge(START, "model").compile(checkpointer=InMemorySaver())


def within_a_graph(run_code):
    graph = StateGraph(MessagesState).add_node("coder", agent_with(run_code, checkpointer=None))
    return graph.add_edge(START, "coder").compile(checkpointer=InMemorySaver())


def start(graph, *calls, **options):
    return graph.invoke({"messages": [script(*calls)]}, THREAD, **options)


def resume(graph, answer, **options):
    return graph.invoke(Command(resume=answer), THREAD, **options)


def shown(state):
    (value,) = (item.value for item in state["__interrupt__"])
    return [request["args"] for request in value["action_requests"]] if isinstance(value, dict) else value


def told(state):
    return [message.content for message in state["messages"] if isinstance(message, ToolMessage)]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("build", [agent_with, one_node, within_a_graph])
def test_an_answer_is_never_used_for_the_next_question(tools, made, build, durability):
    graph = build(sandbox_tool(tools))
    assert shown(start(graph, "pay(1); pay(2)", durability=durability)) == [{"amount": 1}]
    assert shown(resume(graph, True, durability=durability)) == [{"amount": 2}]
    assert shown(graph.invoke(None, THREAD, durability=durability)) == [{"amount": 2}]
    assert "not approved" in told(resume(graph, False, durability=durability))[0] and made == ["pay 1"]


def test_a_replayed_node_repeats_no_run_and_mixes_no_decisions_up(tools, made):
    graph = one_node(sandbox_tool(tools))
    state = start(graph, "open('a', 'w').write(look('a'))", "pay(1); pay(2)", "look('b'); pay(3)")
    for amount, decision in [(1, True), (2, False), (3, True)]:
        assert shown(state) == [{"amount": amount}]
        state = resume(graph, {state["__interrupt__"][0].id: decision} if amount == 2 else decision)
    assert sorted(made) == ["look a", "look b", "pay 1", "pay 3"]
    assert state["messages"][2].artifact["files"][0]["data"] == b"saw a"
    assert ["not approved" in text for text in told(state)] == [False, True, False]


def test_an_async_node_is_not_interrupted_while_another_run_is_under_way(tools, made):
    graph = one_node(sandbox_tool(tools))
    calls = script("pay(1)", "import time; look('a'); time.sleep(0.2); look('b')")
    assert shown(asyncio.run(graph.ainvoke({"messages": [calls]}, THREAD))) == [{"amount": 1}]
    assert told(resume(graph, True)) == ['{"result":"1"}', '{"result":"saw b"}']
    assert made == ["look a", "look b", "pay 1"]


def test_a_run_that_was_cut_short_is_not_started_again(tools, made):
    half_way = asyncio.Event()

    async def hang():
        half_way.set()
        await asyncio.Event().wait()

    async def cancel_half_way():
        task = asyncio.create_task(graph.ainvoke({"messages": [script("look('a'); hang()")]}, THREAD))
        await half_way.wait()
        task.cancel()
        await asyncio.wait([task])

    graph = agent_with(sandbox_tool([*tools, hang]))
    asyncio.run(cancel_half_way())
    assert "answer was lost" in told(graph.invoke(None, THREAD))[0] and made == ["look a"]


def test_parallel_calls_are_decided_by_their_interrupts_ids(tools, made):
    graph = agent_with(sandbox_tool(tools))
    interrupts = start(graph, "pay(1)", "pay(2)", "look('a')")["__interrupt__"]
    answers = {item.id: item.value["action_requests"][0]["args"]["amount"] == 2 for item in interrupts}
    assert told(resume(graph, answers))[1] == '{"result":"2"}' and made == ["look a", "pay 2"]


def test_each_call_has_its_own_decision_and_a_malformed_one_decides_nothing(tools, made):
    graph = agent_with(sandbox_tool(tools))
    start(graph, "import asyncio\n[str(n) for n in await asyncio.gather(pay(1), pay(2), return_exceptions=True)]")
    approve, reject = {"type": "approve"}, {"type": "reject", "message": "too much"}
    for answer in ["yes", 1, {"decisions": [approve]}, {"decisions": [approve, {"type": "edit"}]}]:
        with pytest.raises(UsageError, match="Resume with True"):
            resume(graph, answer)
    assert "not approved: too much" in told(resume(graph, {"decisions": [approve, reject]}))[0] and made == ["pay 1"]


def test_approving_run_code_itself_approves_none_of_its_calls(tools, made):
    middleware = HumanInTheLoopMiddleware({"run_code": True}, interrupt_mode="per_call")
    graph = agent_with(sandbox_tool(tools), middleware=[middleware])
    start(graph, "pay(1); pay(2)")
    assert shown(resume(graph, {"type": "approve"})) == shown(graph.invoke(None, THREAD)) == [{"amount": 1}]
    assert shown(resume(graph, True)) == [{"amount": 2}]
    assert told(resume(graph, True)) == ['{"result":"2"}'] and made == ["pay 1", "pay 2"]


def test_a_nodes_own_interrupts_keep_their_answers(tools, made):
    run_code = sandbox_tool(tools)

    def node(state):
        before = interrupt("before")
        ran = run_code.invoke({"type": "tool_call", "id": "1", "name": "run_code", "args": {"code": "pay(1)"}})
        return {"messages": [f"{before} {ran.content} {interrupt('after')}"]}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(checkpointer=InMemorySaver())
    start(graph)
    assert (shown(resume(graph, "a")), shown(resume(graph, True))) == ([{"amount": 1}], "after")
    assert resume(graph, "b")["messages"][-1].content == 'a {"result":"1"} b' and made == ["pay 1"]


def test_a_change_of_state_during_the_pause_shows_the_call_again(tools, made):
    graph = one_node(sandbox_tool(tools))
    start(graph, "look('a'); pay(1)")
    graph.update_state(THREAD, {"messages": []}, as_node="model")
    assert shown(graph.invoke(None, THREAD)) == [{"amount": 1}]
    assert told(resume(graph, True)) == ['{"result":"1"}'] and made == ["look a", "pay 1"]


@pytest.mark.parametrize("updates", [1, 2])
@pytest.mark.parametrize("build", [agent_with, one_node])
def test_a_run_that_is_lost_is_not_started_again_after_a_change_of_state(tools, made, build, updates):
    graph = build(sandbox_tool(tools, max_idle_conversations=0))
    start(graph, "look('a'); pay(1)")
    for _ in range(updates):
        graph.update_state(THREAD, {"messages": []}, as_node="model")
    assert "is gone" in told(graph.invoke(None, THREAD))[0] and made == ["look a"]


def test_a_fork_from_before_a_call_that_has_ended_runs_it_again(tools, made):
    graph = one_node(sandbox_tool(tools))
    start(graph, "look('a')")
    (before,) = (state for state in graph.get_state_history(THREAD) if state.next == ("tools",))
    assert told(graph.invoke(None, before.config)) == ['{"result":"saw a"}'] and made == ["look a"] * 2


def ask(topic: str, /, mark: str = "?") -> str:
    """Asks twice."""
    return interrupt(f"{topic}{mark}") + interrupt(f"{topic} again{mark}")


@langchain_tool("ask")
def ask_as_tool(topic: str) -> str:
    """Asks twice."""
    return ask(topic)


@langchain_tool("ask")
async def ask_as_async_tool(topic: str) -> str:
    """Asks twice."""
    return ask(topic)


@langchain_tool("ask")
def ask_through_a_graph(topic: str) -> str:
    """Asks twice."""
    graph = StateGraph(MessagesState).add_node("asker", lambda state: {"messages": [ask(topic)]})
    return graph.add_edge(START, "asker").compile().invoke({"messages": []})["messages"][-1].content


@pytest.mark.parametrize(
    "asker", [ask, Tool(partial(ask, mark="?")), ask_as_tool, ask_as_async_tool, ask_through_a_graph]
)
def test_an_interrupt_in_a_tool_gets_its_own_answers(tools, made, asker):
    graph = agent_with(sandbox_tool([*tools, asker]))
    state, asked = start(graph, "look('a'); [ask('x'), pay(1), ask('y')]"), []
    for answer in ["1", "2", True, "3", "4"]:
        asked.append(shown(state))
        state = resume(graph, answer)
    assert asked == ["x?", "x again?", [{"amount": 1}], "y?", "y again?"]
    assert json.loads(json.loads(told(state)[0])["result"]) == ["12", 1, "34"] and made == ["look a", "pay 1"]


def test_a_tools_questions_and_answers_outlast_a_change_of_state():
    graph = agent_with(sandbox_tool([ask]))
    start(graph, "ask('x') + ask('y')")
    assert shown(resume(graph, "1")) == "x again?"
    graph.update_state(THREAD, {"messages": []}, as_node="model")
    assert shown(graph.invoke(None, THREAD)) == "x again?"
    assert [shown(resume(graph, answer)) for answer in "23"] == ["y?", "y again?"]
    assert told(resume(graph, "4")) == ['{"result":"1234"}']


def test_calls_that_ask_at_once_are_answered_one_by_one():
    graph = agent_with(sandbox_tool([ask_as_async_tool]))
    state = start(graph, "import asyncio\n' '.join(await asyncio.gather(ask('x'), ask('y')))")
    while "__interrupt__" in state:
        state = resume(graph, shown(state).upper())
    assert told(state) == ['{"result":"X?X AGAIN? Y?Y AGAIN?"}']


@pytest.mark.parametrize("is_async", [False, True])
def test_an_interrupt_in_approve_decides_the_call(tools, made, is_async):
    def approve(call):
        return (interrupt(f"Pay {call.arguments['amount']}?") == "yes" and interrupt("Sure?") == "yes") or "declined"

    async def approve_later(call):
        return approve(call)

    graph = agent_with(sandbox_tool(tools, approve=approve_later if is_async else approve))
    invoke = (lambda *arguments: asyncio.run(graph.ainvoke(*arguments))) if is_async else graph.invoke
    state, asked = start(graph, "pay(1); pay(2)"), []
    for answer in ["yes", "yes", "yes", "no"]:
        asked.append(shown(state))
        state = invoke(Command(resume=answer), THREAD)
    assert asked == ["Pay 1?", "Sure?", "Pay 2?", "Sure?"]
    assert "not approved: declined" in told(state)[0] and made == ["pay 1"]


def test_the_executors_own_tool_cannot_take_an_answer(tools):
    graph = agent_with(sandbox_tool(tools, executor=Sandbox(tools=[ask])))
    start(graph, "pay(1); ask('x')")
    assert "ask failed with GraphInterrupt" in told(resume(graph, True))[0]


def test_without_a_checkpointer_nothing_waits(tools, made):
    graph = agent_with(sandbox_tool([*tools, ask_as_tool]), checkpointer=None)
    refusals = told(start(graph, "pay(1)", "ask('x')"))
    assert ["nobody to ask" in text for text in refusals] == [True, True] and made == []


def test_a_subgraph_has_its_threads_state_and_state_needs_a_thread():
    run_code = sandbox_tool(stateful=True)
    start(agent_with(run_code), "n = 6")
    assert told(start(within_a_graph(run_code), "n * 7")) == ['{"result":"42"}']
    with pytest.raises(UsageError, match="Set thread_id"):
        run_code.invoke({"code": "n"})


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "base64": ENCODED, "mime_type": "image/png"},
        {"type": "image", "source_type": "base64", "data": ENCODED, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "data": ENCODED, "media_type": "image/png"}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
        {"type": "file", "file": {"file_data": f"data:image/png;base64,{ENCODED}"}},
    ],
)
def test_every_form_of_a_block_reaches_the_code_in_one_shape(block):
    link = {"type": "image", "url": "https://example.invalid/a.png"}
    record = {"type": "file", "path": "a.png", "owner": "ann", "base64": ENCODED}

    @langchain_tool
    def picture() -> list:
        """A picture."""
        return [block, link, record]

    result = json.loads(json.loads(sandbox_tool([picture]).invoke({"code": "picture()"}))["result"])
    assert result == [{"name": None, "media_type": "image/png", "base64": ENCODED}, link, record]


def test_an_artifacts_files_reach_the_code_and_nothing_else_of_it():
    @langchain_tool(response_format="content_and_artifact")
    def export(has_file: bool):
        """Exports."""
        return {"rows": 2}, {"private": "x", "sheet": RAW if has_file else None}

    class Download(BaseTool):
        name: str = "download"
        description: str = "Downloads."
        response_format: str = "content_and_artifact"
        count: int = 0

        def _run(self):
            self.count += 1
            return {"done": self.count}, RAW

    download = Download()
    answer = sandbox_tool([export, download]).invoke({"code": "[export(False), export(True), download()]"})
    files = [{"name": None, "media_type": "application/octet-stream", "base64": ENCODED}]
    expected = [{"rows": 2}, {"value": {"rows": 2}, "files": files}, {"value": {"done": 1}, "files": files}]
    assert json.loads(json.loads(answer)["result"]) == expected and download.count == 1
