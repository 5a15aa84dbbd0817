import itertools
import json
import os
import signal

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import MCPServer
from mcp_shop import PICTURE, calls, entry, http_shop
from replicas import free_port
from support import eventually

from wasm_sandbox import SetupError, Toolbox, ToolError
from wasm_sandbox.integrations.mcp import MCPTools
from wasm_sandbox.integrations.mcp.upstream.answers import answer_of
from wasm_sandbox.integrations.mcp.upstream.config import Config, ServerEntry, read_config
from wasm_sandbox.integrations.mcp.upstream.rules import Rules
from wasm_sandbox.integrations.mcp.upstream.servers import Servers

ERAS = pytest.mark.parametrize("era", ["legacy", "both"])


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


def names(tools):
    return [tool.name for tool in tools]


def servers_of(tmp_path, entries, **options):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    return Servers(read_config(tmp_path / "mcp.json"), **options)


@ERAS
def test_a_process_that_ends_is_started_again_and_no_call_is_repeated(ledger, era, caplog):
    connection = MCPTools(StdioServerParameters(**entry(ledger, "--era", era)), needs_approval=["pay"])
    with connection as tools:
        toolbox = Toolbox(tools)
        os.kill(toolbox.call("pid")["pid"], signal.SIGKILL)
        eventually(lambda: "not connected" in caplog.text)
        assert toolbox.call("echo", {"not in the schema": 1}) == {"not in the schema": 1}
        with pytest.raises(ToolError, match="may have happened"):
            toolbox.call("die")
        before = connection.tools
        assert before == tools  # the same objects, since the listing is the same
        toolbox.call("grow", {"name": "new"})
        eventually(lambda: "new" in names(connection.tools))
        assert "new" not in names(tools)
        assert names(tool for tool in connection.tools if tool.needs_approval) == ["pay"]
    assert calls(ledger) == ["pid", "echo", "die", "grow"]


@ERAS
def test_an_http_server_that_restarts(ledger, era, value):
    port = free_port()
    connection = MCPTools(Client(f"http://127.0.0.1:{port}/mcp"))
    with http_shop(ledger, port, "--era", era, "--more", "old") as first, connection as tools:
        toolbox = Toolbox(tools)
        code = (
            "import base64\nanswer = picture()\nanswer['width'], len(base64.b64decode(answer['_content'][0]['data']))"
        )
        assert value(code, tools=tools) == [1, len(PICTURE)]
        first.kill()
        first.wait()
        with http_shop(ledger, port, "--era", era, "--more", "new") as second:
            assert toolbox.call("echo", {"a": 1}) == {"a": 1}
            eventually(lambda: "new" in names(connection.tools))
            with pytest.raises(ToolError, match="no longer offers old"):
                toolbox.call("old")
            with pytest.raises(ToolError, match="may have happened"):
                toolbox.call("die")
            second.wait()
        with pytest.raises(ToolError, match="The call was not made"):
            toolbox.call("pay")
    assert calls(ledger) == ["picture", "echo", "die"]


def test_sse_linked_files_and_a_wrong_token(tmp_path, ledger):
    port, right = free_port(), {"Authorization": "Bearer right"}
    entries = {
        "old": {"type": "sse", "url": f"http://127.0.0.1:{port}/sse", "headers": right},
        "shut": {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": "Bearer wrong"}},
    }
    with http_shop(ledger, port, "--token", "right"), servers_of(tmp_path, entries) as servers:
        eventually(lambda: list(servers.unavailable) == ["shut"] and "NotAuthorized" in servers.notice())
        assert Toolbox(servers.tools).call("old_echo", {"a": 1}) == {"a": 1}
        there, missing = Toolbox(servers.tools).call("old_report")
        assert there["resource"]["text"] == "1,2" and missing["uri"] == "shop://missing" and "resource" not in missing


def test_lists_names_and_a_server_that_joins_late(tmp_path, ledger, caplog):
    lists = {"allow": ["echo", "g*", "delete*", "pay*"], "deny": ["my_shop_delete_all"], "approval": ["pay*", "tpyo"]}
    entries = {
        "my-shop": entry(ledger, "--more", "get-it", "get_it", **lists),
        "slow": entry(ledger, "--wait-for", tmp_path / "go", allow=["pid"], cwd=str(tmp_path)),
        "missing": {"command": str(tmp_path / "no-such-program")},
    }
    with servers_of(tmp_path, entries, taken=["my_shop_echo"]) as servers:
        eventually(lambda: list(servers.unavailable) == ["slow", "missing"] and "FileNotFound" in servers.notice())
        assert names(servers.tools) == [f"my_shop_{name}" for name in ("echo_2", "pay", "grow", "get_it", "get_it_2")]
        assert {tool.group for tool in servers.tools} == {"my_shop"}
        assert "slow (still starting)" in servers.notice()
        assert "has 'tpyo', which matches none" in caplog.text and caplog.text.count("matches none") == 1
        for name in ("get_it", "get_it_2"):
            Toolbox(servers.tools).call(f"my_shop_{name}")
        assert calls(ledger) == ["get_it", "get-it"]
        for name in ("not_allowed", "pay_more"):
            Toolbox(servers.tools).call("my_shop_grow", {"name": name})
        eventually(lambda: "my_shop_pay_more" in names(servers.tools))
        assert names(tool for tool in servers.tools if tool.needs_approval) == ["my_shop_pay", "my_shop_pay_more"]
        assert "my_shop_not_allowed" not in names(servers.tools)
        (tmp_path / "go").touch()
        eventually(lambda: list(servers.unavailable) == ["missing"])
        assert Toolbox(servers.tools).call("slow_pid")["cwd"] == str(tmp_path)


def paged(cursors):
    async def list_tools(context, params):
        offered = types.Tool(name=f"t{(params and params.cursor) or ''}", input_schema={"type": "object"})
        return types.ListToolsResult(tools=[offered], next_cursor=next(cursors))

    return Server("pages", on_list_tools=list_tools)


def test_cursors_that_loop_or_never_end():
    with MCPTools(paged(itertools.cycle("ab"))) as tools:
        assert names(tools) == ["t", "ta", "tb"]
    with pytest.raises(SetupError, match="past 1,000 pages"), MCPTools(paged(map(str, itertools.count()))):
        pass


@pytest.mark.parametrize("key", ["additionalProperties", "unevaluatedProperties"])
def test_a_schema_that_forbids_more_arguments(key):
    async def list_tools(context, params):
        return types.ListToolsResult(tools=[types.Tool(name="shut", input_schema={"type": "object", key: False})])

    with MCPTools(Server("shut", on_list_tools=list_tools)) as tools, pytest.raises(ToolError, match="Extra inputs"):
        Toolbox(tools).call("shut", {"a": 1})


@pytest.mark.parametrize(
    "sloppy", [{"type": "any"}, {"required": True}, {"pattern": "[\\w-.]("}, {"$ref": "#/components/schemas/Id"}]
)
def test_the_command_offers_a_tool_whose_schema_is_not_valid(sloppy, caplog):
    schema = {"type": "object", "properties": {"id": sloppy | {"description": "The order"}}, "required": ["id"]}

    async def list_tools(context, params):
        return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=schema) for name in ("get", "pay")])

    async def call_tool(context, params):
        return types.CallToolResult(content=[types.TextContent(text=params.arguments["id"])])

    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool, get_tool_input_schema=lambda _: None)
    with Servers(Config({"shop": ServerEntry(server, Rules(approval=["pay"]))})) as servers:
        eventually(lambda: not servers.unavailable)
        toolbox = Toolbox(servers.tools)
        assert toolbox.call("shop_get", {"id": "a7"}) == "a7"
        assert "The order" in toolbox.stubs() and "left to check the arguments of 'get'" in caplog.text
        with pytest.raises(ToolError, match="Invalid arguments"):
            toolbox.call("shop_get")
        with pytest.raises(ToolError, match="approval"):
            toolbox.call("shop_pay", {"id": "a7"})


def test_a_misspelt_optional_argument_is_not_left_for_the_server_to_ignore():
    server = MCPServer("shop")

    @server.tool()
    def count(max_results: int = 10) -> int:
        return max_results

    with MCPTools(server) as tools:
        assert Toolbox(tools).call("count", {"max_results": 2, "verbose": True}) == {"result": 2}
        for name in ("max_result", "maxResults"):
            with pytest.raises(ToolError, match="Did you mean 'max_results'"):
                Toolbox(tools).call("count", {name: 2})


@pytest.mark.parametrize("answer", ["text", "[1]", 1.0, True, [], ["a", "b"], [[1, 2], [3]], [{"a": 1}, {"b": None}]])
def test_the_sdks_own_repeats_are_not_doubled(answer):
    def give():
        return answer

    give.__annotations__["return"] = list[object] if isinstance(answer, list) else type(answer)
    server = MCPServer("repeats")
    server.add_tool(give)
    with MCPTools(server) as tools:
        assert Toolbox(tools).call("give") == {"result": answer}


@pytest.mark.parametrize(
    ("structured", "texts", "expected"),
    [
        ({"a": 1, "b": 2.0}, ['{"b": 2, "a": 1}'], {"a": 1, "b": 2.0}),
        ({"a": 1}, ['{"a": 1}', "3 rows were cut"], {"a": 1, "_content": ["3 rows were cut"]}),
        ({"a": 1}, ['{"a": 1, "b": 2}'], {"a": 1, "_content": ['{"a": 1, "b": 2}']}),
        ({"_content": 1}, ["more"], {"_content": 1, "__content": ["more"]}),
        ({}, ["all of it"], {"_content": ["all of it"]}),
    ],
)
def test_content_beside_structured_content(structured, texts, expected):
    content = [types.TextContent(text=text) for text in texts]
    assert answer_of(types.CallToolResult(content=content, structured_content=structured), {}) == expected
