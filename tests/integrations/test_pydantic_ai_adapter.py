"""What is particular to pydantic-ai."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from adapter_drivers import PICTURE, as_png, pydantic_model, script
from pydantic import BaseModel, Field
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, DeferredToolResults, FunctionToolset, RunContext
from pydantic_ai.capabilities import Hooks, Thinking, ToolSearch
from pydantic_ai.messages import BinaryContent, ModelMessagesTypeAdapter, ToolReturn
from pydantic_ai.toolsets import WrapperToolset

from wasm_sandbox import Sandbox, Tool, UsageError
from wasm_sandbox.integrations.pydantic_ai import SandboxToolset

DEFERS = [str, DeferredToolRequests]


@pytest.fixture
def careful(look, pay):
    def transfer(ctx: RunContext, amount: int) -> int:
        if amount > 10 and not ctx.tool_call_approved:
            raise ApprovalRequired({"why": "large"})
        return pay(amount)

    return FunctionToolset([look, transfer])


def run(toolset, *calls, output_type=DEFERS, **options):
    agent = Agent(pydantic_model(), toolsets=[toolset])
    return asyncio.run(agent.run(script(*calls) if calls else None, output_type=output_type, **options))


def decide(toolset, result, approvals=None, history=None, **more):
    results = DeferredToolResults(approvals=approvals or {"call0": True}, **more)
    history = history or ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
    return run(toolset, message_history=history, deferred_tool_results=results)


def asks(result, call="call0"):
    return [item["arguments"] for item in result.output.metadata[call]["calls"]]


def answered(result):
    return result.all_messages()[-2].parts


def test_a_tool_asks_as_it_runs_and_each_approval_is_for_one_call(careful, made):
    toolset = SandboxToolset(careful)
    first = run(toolset, "transfer(1) + transfer(20) + transfer(20)")
    (call,) = first.output.metadata["call0"]["calls"]
    assert (call["name"], call["arguments"], call["metadata"]) == ("transfer", {"amount": 20}, {"why": "large"})
    second = decide(toolset, first)
    assert (asks(second), made) == ([{"amount": 20}], ["pay 1", "pay 20"])
    assert answered(decide(toolset, second))[0].content == '{"result":"41"}'


def test_without_that_output_type_the_call_is_refused(careful, tools, made):
    toolset = SandboxToolset(careful, executor=Sandbox(tools=tools[1:]))
    refusals = answered(run(toolset, "transfer(20)", "pay(1)", output_type=str))
    assert ["needs approval" in part.content for part in refusals] == [True, True] and made == []


def test_parallel_calls_and_calls_that_wait_together_have_their_own_decisions(careful, made):
    toolset = SandboxToolset(careful)
    together = "import asyncio\nstr(await asyncio.gather(transfer(20), transfer(30), return_exceptions=True))"
    waiting = run(toolset, together, "transfer(40)", "look('a')")
    first, second = (call["id"] for call in waiting.output.metadata["call0"]["calls"])
    metadata = {"call0": {"decisions": {first: "not that", second: True}}}
    result = decide(toolset, waiting, {"call0": True, "call1": False}, metadata=metadata)
    assert "not approved: not that" in result.all_messages_json().decode() and made == ["look a", "pay 30"]


def test_approving_run_code_itself_approves_none_of_its_calls(careful, made):
    toolset = SandboxToolset(careful).approval_required()
    outer = run(toolset, "look('a'); transfer(20)")
    inner = decide(toolset, outer)
    with pytest.raises(UsageError, match="all_messages"):
        decide(toolset, outer)
    assert (asks(inner), made) == ([{"amount": 20}], ["look a"])
    assert answered(decide(toolset, inner))[0].content == '{"result":"20"}'


def test_a_history_without_metadata_needs_that_of_the_requests(careful, made):
    toolset = SandboxToolset(careful)
    waiting = run(toolset, "transfer(20)")
    history = waiting.all_messages()
    history[1].metadata = None
    with pytest.raises(UsageError, match="requests' metadata"):
        decide(toolset, waiting, history=history)
    assert made == []
    decide(toolset, waiting, history=history, metadata=waiting.output.metadata)
    assert made == ["pay 20"]


@pytest.mark.parametrize("options", [{}, {"capabilities": [Thinking()]}, {"output_type": [int, *DEFERS]}])
def test_a_lost_run_is_not_started_again_by_a_history_without_metadata(careful, made, options):
    toolset = SandboxToolset(careful, max_idle_conversations=0)
    history = run(toolset, "look('a'); transfer(20)", **options).all_messages()
    history[1].metadata = None
    results = DeferredToolResults(approvals={"call0": True})
    with pytest.raises(UsageError, match="requests' metadata"):
        run(toolset, message_history=history, deferred_tool_results=results, **options)
    assert made == ["look a"]


def test_a_hook_can_hold_run_code_itself(careful, made):
    def hold(ctx, *, call, tool_def, args):
        if call.tool_name == "run_code" and not ctx.tool_call_approved:
            raise ApprovalRequired
        return args

    toolset, capabilities = SandboxToolset(careful), [Hooks(before_tool_execute=hold)]
    history = run(toolset, "look('a')", capabilities=capabilities).all_messages()
    assert made == []
    results = DeferredToolResults(approvals={"call0": True})
    run(toolset, message_history=history, deferred_tool_results=results, capabilities=capabilities)
    assert made == ["look a"]


def with_many_tools(wrapped=None):
    many = [Tool(lambda: 1, name=f"weather_{n}", description="Tells the weather. " * 10) for n in range(60)]
    return SandboxToolset(wrapped or FunctionToolset([]), executor=Sandbox(tools=many))


def late(look):
    return FunctionToolset([look]).defer_loading()


@pytest.mark.parametrize(
    "arrange",
    [
        lambda look: (with_many_tools(), {"toolsets": [late(look)]}),
        lambda look: (with_many_tools(late(look)), {}),
        lambda look: (with_many_tools(), {"toolsets": [FunctionToolset([look]).renamed({"search_tools": "look"})]}),
        lambda look: (with_many_tools(), {"capabilities": [ToolSearch(tools=["run_code"])]}),
    ],
)
def test_our_search_takes_another_name_where_its_own_may_be_taken(look, arrange):
    toolset, options = arrange(look)
    (found,) = answered(run(toolset, ("run_code_search", {"query": "weather_7"}), **options))
    assert "def weather_7(" in found.content


def test_two_toolsets_with_many_tools_do_not_collide():
    second = with_many_tools().renamed({"run_more": "run_code"})
    (found,) = answered(run(with_many_tools(), ("run_more", {"code": "search_tools('weather_7')"}), toolsets=[second]))
    assert "def weather_7(" in found.content


def test_state_follows_the_history_also_where_the_toolset_is_copied_for_each_run():
    class Copied(WrapperToolset):
        async def for_run(self, ctx):
            return Copied(self.wrapped)

    toolset = SandboxToolset(Copied(FunctionToolset([])), stateful=True)
    history = run(toolset, "n = 6").all_messages()
    assert answered(run(toolset, "n * 7", message_history=history))[0].content == '{"result":"42"}'
    assert "NameError" in answered(run(toolset, "n"))[0].content


def test_content_reaches_the_model_over_a_pause_and_files_reach_the_code(careful):
    image = BinaryContent(as_png(PICTURE), media_type="image/png", identifier="screen")

    @careful.tool_plain
    def screenshot():
        return ToolReturn("taken", content=["Here it is:", image])

    @careful.tool_plain
    def download() -> BinaryContent:
        return BinaryContent(b"\xff\x00", media_type="application/zip")

    code = """
import base64
shot, file = screenshot(), download()
transfer(20)
[shot["value"], shot["files"][0]["name"], file["media_type"], base64.b64decode(file["base64"]).hex()]
"""
    toolset = SandboxToolset(careful)
    returned, prompt = answered(decide(toolset, run(toolset, code)))
    assert json.loads(json.loads(returned.content)["result"]) == ["taken", "screen", "application/zip", "ff00"]
    assert (prompt.content[0], prompt.content[1].data) == ("Here it is:", image.data)


class Mail(BaseModel):
    files: list[BinaryContent] = Field(serialization_alias="attached")


@dataclass
class Inbox:
    first: Mail
    logo: BinaryContent


def test_a_file_has_the_same_keys_wherever_it_stands_and_its_stub_gives_them():
    file = BinaryContent(b"\xff\xfe", media_type="application/zip", identifier="a.zip")

    def one() -> BinaryContent:
        return file

    def inbox() -> Inbox:
        return Inbox(Mail(files=[file]), file)

    toolset = SandboxToolset(FunctionToolset([one, inbox]), executor=Sandbox(type_check=True))
    files = "[one(), inbox()['logo'], inbox()['first']['attached'][0]]"
    (returned,) = answered(run(toolset, f"[[f['name'], f['media_type'], f['base64']] for f in {files}]"))
    assert json.loads(json.loads(returned.content)["result"]) == [["a.zip", "application/zip", "//4="]] * 3


def test_content_is_bounded_and_leaves_the_value_as_it_is():
    toolset = SandboxToolset(FunctionToolset([]))
    toolset.wrapped.add_function(lambda n: ToolReturn(n, content=f"Note {n}"), name="note")
    returned, prompt = answered(run(toolset, "sum(map(note, range(50)))"))
    assert returned.content == '{"result":"1225"}' and len(prompt.content) == 21 and "fewer calls" in prompt.content[-1]


def test_a_history_with_files_can_be_saved():
    result = run(SandboxToolset(FunctionToolset([])), "open('a.bin', 'wb').write(bytes([255, 0]))")
    assert len(answered(result)) == 1
    (file,) = json.loads(result.all_messages_json())[2]["parts"][0]["metadata"]["files"]
    assert (file["identifier"], file["data"]) == ("a.bin", "_wA=")


def test_a_definition_that_changes_is_followed(look):
    async def prepare(ctx, definitions):
        definitions[0].parameters_json_schema["properties"]["what"]["enum"] = [ctx.deps]
        return definitions

    toolset = SandboxToolset(FunctionToolset([look]).prepared(prepare))
    for allowed in "ab":
        texts = [part.content for part in answered(run(toolset, "look('a')", "look('b')", deps=allowed))]
        assert ["Invalid arguments" not in text for text in texts] == [allowed == "a", allowed == "b"]
