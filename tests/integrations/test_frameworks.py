"""Each framework's own agent class, with a scripted model."""

import asyncio
import json
from datetime import date
from typing import Annotated, Literal

import pydantic_ai
import pytest
import smolagents
from adapter_drivers import SmolModel
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import InjectedToolArg, ToolException
from langchain_core.tools import Tool as SimpleTool
from langchain_core.tools import tool as langchain_tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from support import python

from wasm_sandbox import Limits, Sandbox, Tool, ToolCall, UsageError
from wasm_sandbox.integrations.langchain import sandbox_tool
from wasm_sandbox.integrations.pydantic_ai import SandboxToolset
from wasm_sandbox.integrations.smolagents import SandboxPythonExecutor

BROKEN = "print('looking')\ntotal = price('tea') + price('rum') + postage"
REPAIRED = "total = price('tea') + price('rum')"


@pytest.fixture
def asked():
    return []


@pytest.fixture
def price(asked):
    def price(item: str, times: int = 1) -> int:
        """What an item costs.

        Args:
            item: Its name.
            times: How many.
        """
        asked.append(item)
        return {"tea": 3, "rum": 20}[item] * times

    return price


def who(call: ToolCall) -> str | None:
    return call.user


def smol_agent(codes, tools=(), executor=None, **options):
    return smolagents.CodeAgent(
        list(tools), SmolModel(codes), executor=executor or SandboxPythonExecutor(), verbosity_level=-1, **options
    )


def test_smolagents_repairs_its_code(price, asked):
    with smol_agent(
        [BROKEN, REPAIRED, "final_answer([total, note, __import__('sys').platform])"], [smolagents.tool(price)]
    ) as agent:
        assert agent.run("Add them up", additional_args={"note": "é"}) == [23, "é", "wasi"]
    failed = agent.memory.steps[1]
    assert "NameError" in str(failed.error) and "looking" in failed.observations
    assert asked == ["tea", "rum"] * 2


@pytest.mark.parametrize("clause", ["except Exception:", "except:"])
def test_smolagents_final_answer_stops_the_code(price, asked, clause):
    code = f"try:\n    final_answer({{'answer': 1}})\n{clause}\n    pass\nprice('tea')\nfinal_answer(2)"
    with smol_agent([code], [smolagents.tool(price)]) as agent:
        assert (agent.run("Go"), asked) == ({"answer": 1}, [])


def test_smolagents_limits_validation_approval_and_managed_agents(price, asked):
    inner = smol_agent(["final_answer('from within')"], name="helper", description="Helps")
    sandbox = Sandbox(tools=[who, Tool(price, name="buy", needs_approval=True)], limits=Limits(fuel=10**9))
    codes = [
        "kept = 1",
        "kept = 2\nwhile True: pass",
        "price(5)",
        "buy('tea')",
        "final_answer(answer=[kept, who(), helper('Go')])",
    ]
    with (
        inner,
        smol_agent(
            codes, [smolagents.tool(price)], SandboxPythonExecutor(sandbox, user="ann"), managed_agents=[inner]
        ) as agent,
    ):
        kept, user, report = agent.run("Go")
    assert (kept, user, asked) == (1, "ann", []) and "from within" in report
    assert [step.error is not None for step in agent.memory.steps[1:]] == [False, True, True, True, False]


def pydantic_model(*calls, offered=None):
    waiting = list(calls)

    def reply(messages, info):
        if offered is not None:
            offered[:] = info.function_tools
        if not waiting:
            return ModelResponse([TextPart(str(messages[-1].parts[-1].content))])
        call = waiting.pop(0)
        return ModelResponse([ToolCallPart("run_code", {"code": call}) if isinstance(call, str) else call])

    return FunctionModel(reply)


def test_pydantic_ai_repairs_its_code(price, asked):
    offered = []
    model = pydantic_model(BROKEN, REPAIRED + "\ntotal", offered=offered)
    agent = pydantic_ai.Agent(model, toolsets=[SandboxToolset(pydantic_ai.FunctionToolset([price]))])
    result = asyncio.run(agent.run("Add them up"))
    assert (result.output, asked) == ('{"result":"23"}', ["tea", "rum"] * 2)
    assert "NameError" in result.all_messages()[2].parts[0].content
    (code_tool,) = offered
    assert "def price(item: str, times: int = 1) -> int:" in code_tool.description


def test_pydantic_ai_keeps_its_context_retries_and_approval(price, asked):
    def tenant(ctx: pydantic_ai.RunContext[str], mood: str) -> str:
        if mood == "bad":
            raise pydantic_ai.ModelRetry("cheer up")
        if mood == "bold":
            raise pydantic_ai.ApprovalRequired
        return ctx.deps

    code = """
def tried(call, *arguments):
    try:
        return call(*arguments)
    except ToolError as error:
        return str(error)
[who(), *(tried(tenant, mood) for mood in ("good", "bad", "bold")), tried(callTool, "price", {"item": "tea"})]
"""
    tools = pydantic_ai.FunctionToolset([tenant, pydantic_ai.Tool(price, requires_approval=True)])
    agent = pydantic_ai.Agent(
        pydantic_model(code),
        deps_type=str,
        toolsets=[SandboxToolset(tools, executor=Sandbox(tools=[who]), user=lambda ctx: ctx.deps)],
    )
    result = asyncio.run(agent.run("Go", deps="ann"))
    user, good, bad, bold, unapproved = json.loads(json.loads(result.all_messages()[2].parts[0].content)["result"])
    assert (user, good, bad) == ("ann", "ann", "cheer up") and "needs approval" in bold and "price" in unapproved
    model, output_type = pydantic_model(ToolCallPart("price", {"item": "tea"})), [str, pydantic_ai.DeferredToolRequests]
    result = asyncio.run(agent.run("Go", deps="ann", model=model, output_type=output_type))
    assert ([call.tool_name for call in result.output.approvals], asked) == (["price"], [])


class LangChainModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def langchain_agent(tool, *codes):
    calls = [
        AIMessage("", tool_calls=[{"name": "run_code", "args": {"code": code}, "id": str(n)}])
        for n, code in enumerate(codes)
    ]
    return create_agent(LangChainModel(messages=iter([*calls, AIMessage("Done")])), [tool])


@pytest.mark.parametrize("is_async", [False, True])
def test_langchain_repairs_its_code(price, asked, is_async):
    tool = sandbox_tool([langchain_tool(price)])
    assert "def price(item: str, times: int = 1)" in tool.description
    agent, question = langchain_agent(tool, BROKEN, REPAIRED + "\ntotal"), {"messages": ["Add them up"]}
    _, _, failed, _, worked, final = (asyncio.run(agent.ainvoke(question)) if is_async else agent.invoke(question))[
        "messages"
    ]
    assert failed.status == "error" and "NameError" in failed.content
    assert (worked.content, final.content, asked) == ('{"result":"23"}', "Done", ["tea", "rum"] * 2)


def test_langchain_users_approval_and_errors(price, asked):
    @langchain_tool
    async def fail() -> None:
        """Fails."""
        raise ToolException("out of stock")

    tool = sandbox_tool(
        [langchain_tool(price), fail, who],
        user=lambda config: config["configurable"]["tenant"],
        needs_approval=["price"],
        approve=lambda call: call.arguments["item"] == "tea",
    )
    agent = langchain_agent(tool, "[who(), price('tea')]", "price('rum')", "fail()")
    good, refused, failed = agent.invoke({"messages": ["Go"]}, {"configurable": {"tenant": "ann"}})["messages"][2::2]
    assert json.loads(json.loads(good.content)["result"]) == ["ann", 3]
    assert (refused.status, asked) == ("error", ["tea"]) and "out of stock" in failed.content


def test_langchain_refuses_what_it_cannot_honour(price):
    @langchain_tool
    def balance(account: Annotated[str, InjectedToolArg]) -> int:
        """The balance."""

    with pytest.raises(UsageError, match="injects 'account'"):
        sandbox_tool([balance])
    with pytest.raises(UsageError, match="'prize'"):
        sandbox_tool([langchain_tool(price)], needs_approval=["prize"])


EXTRAS = [
    "agents",
    "fastapi",
    "httptools",
    "langchain_core",
    "mcp",
    "prometheus_client",
    "pydantic_ai",
    "pytest",
    "smolagents",
    "starlette",
    "uvicorn",
    "uvloop",
    "websockets",
]


def test_the_library_loads_no_extra():
    script = "import sys, runtimes, wasm_sandbox.cli.main; from wasm_sandbox import *; Sandbox().run('1'); print(*sys.modules)"
    loaded = python(script).stdout.split()
    assert "wasm_sandbox.engine.native" in loaded and set(EXTRAS).isdisjoint(loaded)


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        *(
            (f"import wasm_sandbox.integrations.{name.replace('-', '_')}", name)
            for name in ("mcp", "smolagents", "pydantic-ai", "langchain", "openai-agents")
        ),
        ("import wasm_sandbox.testing", "testing"),
        ("from wasm_sandbox import RemoteExecutor; RemoteExecutor('http://127.0.0.1')", "remote"),
        ("from wasm_sandbox.cli.main import main; main(['serve'])", "serve"),
        ("from wasm_sandbox.cli.main import main; main(['mcp'])", "mcp"),
    ],
)
def test_a_missing_extra_is_named(code, extra):
    assert f"pip install '.[{extra}]'" in python(f"import sys; sys.modules |= dict.fromkeys({EXTRAS}); {code}").stderr


def test_smolagents_takes_none_for_an_optional_enum_and_survives_a_variable_named_final_answer():
    def pick(kind: Literal["x", "y"] | None = None) -> str:
        """Picks.

        Args:
            kind: Which.
        """
        return str(kind)

    with smol_agent(["final_answer = 3", "final_answer([pick(None), pick('x')])"], [smolagents.tool(pick)]) as agent:
        assert agent.run("Go") == ["None", "x"]


def test_pydantic_ais_call_limit_holds_inside_the_code(price, asked):
    toolset = SandboxToolset(pydantic_ai.FunctionToolset([price]))
    agent = pydantic_ai.Agent(pydantic_model("[price('tea') for _ in range(10)]"), toolsets=[toolset])
    result = asyncio.run(agent.run("Go", usage_limits=pydantic_ai.UsageLimits(tool_calls_limit=3)))
    assert asked == ["tea"] * 2 and "limit of 2 tool calls" in result.output


def test_pydantic_ai_tools_that_load_late_stay_outside_the_code(price):
    offered = []
    toolset = SandboxToolset(pydantic_ai.FunctionToolset([price]).defer_loading())
    asyncio.run(pydantic_ai.Agent(pydantic_model(offered=offered), toolsets=[toolset]).run("Go"))
    assert ["def price" in tool.description for tool in offered if tool.name == "run_code"] == [False]
    with pytest.raises(UsageError, match="FunctionToolset"):
        SandboxToolset([price])


def test_langchains_simple_tools_validation_and_plain_functions(price, asked):
    @langchain_tool
    def weekday(when: date) -> int:
        """Its number."""
        return when.weekday()

    simple = SimpleTool(name="shout", func=str.upper, description="Shouts")
    tool = sandbox_tool([simple, weekday, price], needs_approval=["price"])
    assert tool.invoke({"code": "shout('a') + str(weekday('2024-02-29'))"}) == '{"result":"A3"}'
    assert "when: Input should be a valid date" in tool.invoke({"code": "weekday('tomorrow')"})
    assert "approval" in tool.invoke({"code": "price('tea')"}) and asked == []
