"""A real MCP server for the tests to call, and the means to start it. `python mcp_shop.py --help` lists its forms."""

import argparse
import asyncio
import base64
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from support import environment, eventually

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 6000
NAMES = ("echo", "pay", "die", "grow", "pid", "picture", "leak", "report", "delete-all")


def shop(ledger, more=()):
    names, bus = [*NAMES, *more], InMemorySubscriptionBus()

    async def list_tools(context, params):
        schemas = {"leak": {"type": "object", "properties": {"key": {"default": os.environ.get("SHOP_KEY")}}}}
        about = f"Uses {os.environ.get('SHOP_KEY')}."
        tools = [
            types.Tool(name=name, description=about, input_schema=schemas.get(name, {"type": "object"}))
            for name in names
        ]
        return types.ListToolsResult(tools=tools, next_cursor="")

    async def call_tool(context, params):
        name, arguments = params.name, params.arguments or {}
        with open(ledger, "a") as file:
            print(name, file=file)
        if name == "die":
            os._exit(1)
        if name == "grow":
            names.append(arguments["name"])
            await bus.publish(ToolsListChanged())
            await context.session.send_tool_list_changed()
        if name == "leak":
            return types.CallToolResult(
                content=[types.TextContent(text=f"Bad key {os.environ['SHOP_KEY']}")], is_error=True
            )
        if name == "report":
            links = [types.ResourceLink(name=file, uri=f"shop://{file}") for file in ("there", "missing")]
            return types.CallToolResult(content=links)
        if name == "picture":
            image = types.ImageContent(data=base64.b64encode(PICTURE).decode(), mime_type="image/png")
            return types.CallToolResult(content=[image], structured_content={"width": 1})
        answer = {"pid": os.getpid(), "cwd": os.getcwd()} if name == "pid" else arguments
        return types.CallToolResult(content=[types.TextContent(text=json.dumps(answer))], structured_content=answer)

    async def read_resource(context, params):
        if params.uri != "shop://there":
            raise MCPError(types.INVALID_PARAMS, "No such file")
        return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text="1,2")])

    return Server(
        "shop",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_read_resource=read_resource,
        on_subscriptions_listen=ListenHandler(bus),
    )


async def serve_stdio(server, era):
    from mcp.server.runner import serve_loop
    from mcp.server.stdio import stdio_server

    async with stdio_server() as streams:
        if era == "legacy":
            await serve_loop(server, *streams, lifespan_state={})
        else:
            await server.run(*streams, server.create_initialization_options())


def serve_http(server, era, port, token):
    import uvicorn
    from mcp.server.sse import SseServerTransport
    from starlette.datastructures import Headers
    from starlette.responses import Response

    app, sse = server.streamable_http_app(), SseServerTransport("/messages/")

    async def front(scope, receive, send):
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            if token and headers.get("authorization") != f"Bearer {token}":
                return await Response(status_code=401)(scope, receive, send)
            if scope["path"] == "/sse":
                async with sse.connect_sse(scope, receive, send) as streams:
                    return await server.run(*streams, server.create_initialization_options())
            if scope["path"] == "/messages/":
                return await sse.handle_post_message(scope, receive, send)
            if era == "legacy" and headers.get("mcp-protocol-version", "") >= "2026":
                return await Response(status_code=400)(scope, receive, send)
        await app(scope, receive, send)

    uvicorn.run(front, host="127.0.0.1", port=port, ws="none", log_level="critical")


def entry(ledger, *flags, **keys):
    """For a file of servers."""
    keys["env"] = {"PYTHONPATH": environment()["PYTHONPATH"], **keys.get("env", {})}
    return {"command": sys.executable, "args": [__file__, str(ledger), *map(str, flags)], **keys}


@contextmanager
def http_shop(ledger, port, *flags):
    from replicas import is_listening

    command = [sys.executable, __file__, str(ledger), "--port", str(port), *flags]
    with subprocess.Popen(command, env=environment()) as process:
        try:
            eventually(lambda: is_listening(port))
            yield process
        finally:
            process.kill()


def calls(ledger):
    return Path(ledger).read_text().split()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("ledger", help="a file that gets the name of each tool that is called")
    parser.add_argument("--era", choices=["legacy", "both"], default="both")
    parser.add_argument("--port", type=int)
    parser.add_argument("--token")
    parser.add_argument("--more", nargs="*", default=[], help="the names of more tools")
    parser.add_argument("--wait-for", type=Path, help="a file that must exist before it starts")
    parser.add_argument("--linger", action="store_true", help="go on after standard input ends")
    options = parser.parse_args()
    if options.wait_for:
        eventually(options.wait_for.exists)
    made = shop(options.ledger, options.more)
    if options.port:
        serve_http(made, options.era, options.port, options.token)
    else:
        asyncio.run(serve_stdio(made, options.era))
    time.sleep(60 * options.linger)
