import asyncio
import json
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.server.lowlevel import Server
from mcp.types import ListToolsResult
from mcp.types import Tool as Offered
from replicas import COMMAND
from support import environment

from wasm_sandbox import Sandbox, SetupError, Toolbox, UsageError
from wasm_sandbox.integrations.mcp import MCPTools, mcp_server

TOOLS = """
from wasm_sandbox import ToolCall
def get_weather(city: str, call: ToolCall) -> dict:
    "Forecast for a city."
    print("a tool that prints must not spoil the protocol", flush=True)
    return {"high": len(city), "for": call.user}
"""
SERVER = """
import asyncio, os
from pydantic import BaseModel
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
server, both = MCPServer("shop"), asyncio.Barrier(2)
class Item(BaseModel):
    price: int
@server.tool(name="look-up")
def look_up(name: str) -> Item:
    "Finds an item."
    if name != "tea":
        raise ToolError("no such item")
    return Item(price=3)
@server.tool(structured_output=False)
async def meet(text: str) -> str:
    await both.wait()
    return text
@server.tool()
def die() -> None:
    os._exit(1)
server.run()
"""


def child(*arguments):
    return StdioServerParameters(command=sys.executable, args=list(map(str, arguments)), env=environment())


def test_the_official_client_drives_the_server_over_stdio(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)

    async def main():
        flags = ["--tools", tmp_path / "tools.py", "--user", "ann", "--timeout", "5"]
        async with Client(child(*COMMAND[1:], "mcp", *flags)) as client:
            (offered,) = (await client.list_tools()).tools
            assert 'def get_weather(city: str) -> dict:\n    """Forecast for a city."""' in offered.description
            assert "5 s" in offered.description

            async def run(**arguments):
                result = await client.call_tool(offered.name, arguments)
                return result.is_error, json.loads(result.content[0].text), result.content[1:]

            is_error, report, _ = await run(code="print('é')\nget_weather('Oslo')")
            assert (is_error, json.loads(report["result"]), report["stdout"]) == (
                False,
                {"high": 4, "for": "ann"},
                "é\n",
            )
            is_error, report, _ = await run(code="get_weather('Oslo')\n1 / 0")
            assert is_error and "ZeroDivisionError" in report["error"]
            assert report["completed_tool_calls"] == ['get_weather({"city":"Oslo"})']
            assert (await run(code="[1].map(n => n + 1)[0]", language="javascript"))[1] == {"result": "2"}
            assert (await run(code=5))[0] and (await run())[0]
            writing = r"open('a.png', 'wb').write(b'\x89PNG\r\n\x1a\n'); open('b', 'w').write('x')"
            *_, (image, *links) = await run(code=writing)
            assert [(link.name, link.size) for link in links] == [("a.png", 8), ("b", 1)]
            assert (image.mime_type, image.data) == ("image/png", "iVBORw0KGgo=")
            with pytest.raises(MCPError, match="only tool"):
                await client.call_tool("get_weather", {"city": "Oslo"})

    asyncio.run(main())


def test_code_calls_a_real_servers_tools(sandbox, value):
    with MCPTools(child("-c", SERVER), prefix="shop_") as tools:
        assert 'def shop_look_up(name: str, **arguments) -> Item:\n    """Finds an item."""' in Toolbox(tools).stubs()
        assert value("shop_look_up('tea')", tools=tools) == {"price": 3}
        together = "import asyncio\nawait asyncio.gather(shop_meet('a'), shop_meet('b'))"
        assert asyncio.run(sandbox.arun(together, tools=tools)).value == ["a", "b"]
        assert "no such item" in sandbox.run("shop_look_up('rum')", tools=tools).error
        assert sandbox.run("shop_look_up(5)", tools=tools).tool_calls[0].outcome == "refused"
        assert "MCP server" in sandbox.run("shop_die()", tools=tools).error
    assert "is closed" in sandbox.run("shop_look_up('tea')", tools=tools).error


def test_a_servers_tools_can_be_one_users_and_need_approval():
    async def main():
        connection = MCPTools(mcp_server(), user="ann", needs_approval=True)
        async with connection as tools, Sandbox(tools=tools) as sandbox:
            code = "run_code('6 * 7')"
            assert (await sandbox.arun(code, user="ann", approve=lambda _: True)).value == '{"result":"42"}'
            assert (await sandbox.arun(code, user="ann")).tool_calls[0].outcome == "refused"
            assert "NameError" in (await sandbox.arun(code, user="bob")).error
        with pytest.raises(UsageError, match="once"):
            await connection.__aenter__()

    asyncio.run(main())


def test_every_page_of_tools_is_read_and_an_unusable_one_is_left_out(caplog):
    async def list_tools(context, params):
        page = int((params and params.cursor) or 0)
        schema = {"type": "object", "properties": {"a": {"type": "no such type"}} if page == 1 else {}}
        return ListToolsResult(
            tools=[Offered(name=f"t{page}", input_schema=schema)], next_cursor=str(page + 1) if page < 2 else None
        )

    with MCPTools(Server("pages", on_list_tools=list_tools), needs_approval=["t2"]) as tools:
        assert [(tool.name, tool.needs_approval) for tool in tools] == [("t0", False), ("t2", True)]
    with (
        pytest.raises(UsageError, match="'t9'"),
        MCPTools(Server("pages", on_list_tools=list_tools), needs_approval=["t9"]),
    ):
        pass
    assert "'t1' is left out" in caplog.text


@pytest.mark.parametrize(("code", "words"), [("pass", "Cannot use"), ("import sys; sys.stdin.read()", "within 1 s")])
def test_a_server_that_does_not_answer(code, words):
    with pytest.raises(SetupError, match=words), MCPTools(child("-c", code), connect_timeout=1):
        pass
