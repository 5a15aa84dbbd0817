import asyncio
import json
import os
import signal
import subprocess
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager

import httpx
import httpx2
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp_shop import calls, entry, http_shop
from replicas import AUTHORIZED, COMMAND, TOKEN, free_port
from support import cli, environment, eventually

KEY = "a-key-that-must-stay-hidden"


def over_stdio(log, *flags, **variables):
    arguments = [*COMMAND[1:], "mcp", *map(str, flags)]
    return stdio_client(StdioServerParameters(command=COMMAND[0], args=arguments, env=environment(variables)), log)


@asynccontextmanager
async def over_http(url):
    async with (
        httpx2.AsyncClient(headers=AUTHORIZED, timeout=60) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams


@contextmanager
def serving(log, *flags, **variables):
    command = [*COMMAND, "mcp", "--http", "0", *map(str, flags)]
    start = len(read(log))
    with subprocess.Popen(command, env=environment({"WASM_SANDBOX_TOKEN": TOKEN, **variables}), stderr=log) as process:
        try:
            eventually(lambda: "/mcp\n" in read(log)[start:])
            yield read(log)[start:].partition("Serving on ")[2].split()[0]
        finally:
            process.terminate()
    assert process.returncode == 0


def read(log):
    with open(log.name) as file:
        return file.read()


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture
def log(tmp_path):
    with open(tmp_path / "stderr", "a") as file:
        yield file
    assert "Traceback" not in read(file), read(file)


async def run(client, code, **arguments):
    return json.loads((await client.call_tool("run_code", {"code": code, **arguments})).content[0].text)


async def described(client, condition):
    async with asyncio.timeout(60):
        while not condition(text := (await client.list_tools(cache_mode="bypass")).tools[0].description):
            await asyncio.sleep(0.05)
    return text


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_code_mode_over_two_servers_of_which_one_restarts(tmp_path, log, transport, mode):
    near, far, port = tmp_path / "near", tmp_path / "far", free_port()
    flags = ["--config", tmp_path / "mcp.json", "--stateful", "--file", tmp_path / "sales.csv"]
    entries = {
        "near": entry(
            near, env={"SHOP_KEY": "${KEY}"}, allow=["echo", "pay", "pid", "leak", "grow", "new"], approval=["pay"]
        ),
        "far": {
            "url": f"http://127.0.0.1:{port}/mcp",
            "headers": {"Authorization": "Bearer ${KEY}"},
            "allow": ["echo", "die"],
        },
        "unset": {"command": "${NOT_SET_ANYWHERE}"},
        "itself": {"command": "wasm-sandbox", "args": ["mcp", *map(str, flags)]},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    (tmp_path / "sales.csv").write_text("3,4")
    far_flags = ["--token", KEY, "--era", "legacy" if mode == "auto" else "both"]
    asked, changed = [], asyncio.Event()

    async def ask(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"approve": True})

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async def converse(client):
        text = await described(client, lambda text: "near_echo" in text and "far_echo" in text)
        assert "unset (the environment variable NOT_SET_ANYWHERE is not set)" in text
        assert len(text) < 2000 and KEY not in text and "itself" not in text
        report = await run(client, "sales = open('sales.csv').read(); near_pid()['pid']")
        pid = int(report["result"])
        handle = {"conversation": report["conversation"]} if (transport, mode) == ("http", "auto") else {}
        assert (await run(client, "far_echo(a=1); near_pay(to=sales)['to']", **handle))["result"] == "3,4"
        assert len(asked) == 1 and "near_pay" in asked[0] and '"to": "3,4"' in asked[0]
        assert "Bad key ***" in (await run(client, "near_leak()", **handle))["error"]

        assert "may have happened" in (await run(client, "far_die()", **handle))["error"]
        await described(client, lambda text: "far (" in text)
        with http_shop(far, port, *far_flags):
            assert (await run(client, "far_echo(a=sales)['a']", **handle))["result"] == "3,4"
            await described(client, lambda text: "far (" not in text)
            async with AsyncExitStack() as stack:
                if mode == "auto":
                    await stack.enter_async_context(client.listen(tools_list_changed=True))
                changed.clear()
                await run(client, "near_grow(name='new')", **handle)
                await asyncio.wait_for(changed.wait(), 60)
            await described(client, lambda text: "near_new" in text)
            code = "open('out.txt', 'w').write(near_new(a=sales)['a'])"
            _, link = (await client.call_tool("run_code", {"code": code, **handle})).content
            assert (await client.read_resource(link.uri)).contents[0].text == "3,4"
        return pid

    async def main(streams):
        async with Client(streams, mode=mode, elicitation_callback=ask, message_handler=on_message) as client:
            assert client.server_capabilities.tools.list_changed
            return await converse(client)

    with ExitStack() as stack:
        stack.enter_context(http_shop(far, port, *far_flags))
        if transport == "http":
            pid = asyncio.run(main(over_http(stack.enter_context(serving(log, *flags, KEY=KEY)))))
        else:
            pid = asyncio.run(main(over_stdio(log, *flags, KEY=KEY)))
    assert not is_alive(pid)
    assert calls(far) == ["echo", "die", "echo"] and calls(near) == ["pid", "pay", "leak", "grow", "new"]
    assert "'unset' is left out" in read(log) and "'far' is not connected" in read(log) and KEY not in read(log)


def test_a_store_keeps_conversations_apart_and_across_a_restart(tmp_path, log):
    flags = ["--store", tmp_path / "chats.db"]

    async def main():
        async with Client(over_stdio(log, *flags)) as first:
            assert "conversation" in (await first.list_tools()).tools[0].input_schema["properties"]
            handle = (await run(first, "x = 41"))["conversation"]
            assert await run(first, "x += 1; x") == {"result": "42", "conversation": handle}
        with serving(log, *flags) as url:
            async with Client(over_stdio(log, *flags), mode="legacy") as second, Client(over_http(url)) as third:
                for client in (second, third):
                    assert "NameError" in (await run(client, "x"))["error"]
                    assert (await run(client, "x", conversation=f" {handle.upper()}"))["result"] == "42"
                    assert "not known" in (await run(client, "x", conversation="default"))["error"]

    asyncio.run(main())


def test_the_stores_variable_alone_turns_no_state_on(tmp_path, log):
    async def main():
        async with Client(over_stdio(log, WASM_SANDBOX_STORE=str(tmp_path / "chats.db"))) as client:
            await run(client, "x = 1")
            assert "NameError" in (await run(client, "x"))["error"]

    asyncio.run(main())
    assert not (tmp_path / "chats.db").exists()


def test_http_keeps_conversations_apart_and_checks_each_request(log):
    async def converse(url):
        for mode in ("legacy", "auto"):
            async with Client(over_http(url), mode=mode) as first, Client(over_http(url), mode=mode) as second:
                handle = (await run(first, "x = 1"))["conversation"]
                assert "NameError" in (await run(second, "x"))["error"]
                assert ("result" in await run(first, "x")) == (mode == "legacy")
                assert (await run(first, "x", conversation=handle))["result"] == "1"

    hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}

    def status(headers, **extra):
        body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello | extra}
        return httpx.post(
            url, json=body, headers={"accept": "application/json, text/event-stream"} | headers
        ).status_code

    with serving(log, "--stateful", "--max-request", "4KB") as url:
        assert url.startswith("http://127.0.0.1:")
        asyncio.run(converse(url))
        assert status(AUTHORIZED) == 200
        assert (
            status({}) == status({"authorization": "Bearer wrong"}) == status({"authorization": b"Bearer \xff"}) == 401
        )
        assert status(AUTHORIZED | {"origin": "http://site.example"}) == 403
        assert status(AUTHORIZED | {"host": "site.example"}) == 421
        assert status(AUTHORIZED, padding="x" * 5000) == 413


@pytest.mark.parametrize("ending", ["end of input", "signal"])
def test_a_child_that_lingers_ends_with_the_command(tmp_path, log, ending):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry(tmp_path / "ledger", "--linger")}}))
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "run_code", "arguments": {"code": "a_pid()['pid']"}, "_meta": meta}
    command = [*COMMAND, "mcp", "--config", tmp_path / "mcp.json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}

    def pid_of_child():
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}),
            file=process.stdin,
            flush=True,
        )
        return json.loads(json.loads(process.stdout.readline())["result"]["content"][0]["text"]).get("result")

    with subprocess.Popen(command, env=environment(), **pipes) as process:
        eventually(pid_of_child)
        pid = int(pid_of_child())
        if ending == "signal":
            process.send_signal(signal.SIGTERM)
        else:
            process.stdin.close()
        assert process.wait(60) == (143 if ending == "signal" else 0)
        assert process.stdout.read() == ""
    assert not is_alive(pid)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--http", "0"], "A token is needed"),
        (["--http", "99999"], "is not a port"),
        (["--config", "missing.json"], "Cannot read"),
        (["--file", "missing.csv"], "Cannot read"),
        (["--file", __file__, "--file", __file__], "two files named"),
        (["--file", __file__, "--file-bytes", "1KB"], "Raise --file-bytes"),
    ],
)
def test_a_mistake_in_the_command(flags, words, monkeypatch):
    monkeypatch.delenv("WASM_SANDBOX_TOKEN", raising=False)
    finished = cli("mcp", *flags, input="")
    assert (finished.returncode, finished.stdout) == (2, "") and words in finished.stderr


def test_a_failure_and_a_search_name_the_servers_that_are_missing(tmp_path, log):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": {"command": "${NOT_SET_ANYWHERE}"}}}))
    missing = "MCP servers that are not connected now: shop (the environment variable NOT_SET_ANYWHERE is not set)."

    async def main():
        async with Client(over_stdio(log, "--config", tmp_path / "mcp.json")) as client:
            assert await run(client, "1") == {"result": "1"}
            for code in ("shop_pay()", "search_tools('pay')"):
                assert (await run(client, code))["servers"] == missing
            assert (await client.call_tool("search_tools", {"query": "pay"})).content[0].text.endswith(missing)

    asyncio.run(main())
