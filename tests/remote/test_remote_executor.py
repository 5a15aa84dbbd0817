import asyncio
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from replicas import TOKEN, balanced, free_port, nginx, replica
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from runtimes import Agent, ScriptedModel
from wasm_sandbox import Limits, RemoteExecutor, SetupError, Tool, UsageError
from wasm_sandbox.engine.cores import core_count
from wasm_sandbox.remote.client import relayed
from wasm_sandbox.remote.protocol import messages
from wasm_sandbox.remote.protocol.messages import Alive, Call, Output, Started


@pytest.mark.slow
def test_a_replica_is_killed_amid_a_thousand_runs(tmp_path):
    calls, under_way, at_the_kill, lock = [], set(), set(), threading.Lock()

    def charge(order: int, step: int) -> int:
        with lock:
            calls.append((order, step))
            if len(calls) == 1000:
                doomed.process.kill()
                doomed.process.wait()
                at_the_kill.update(under_way)
        return order

    def one(order):
        with lock:
            under_way.add(order)
        code = "import time\nfirst = charge(order, 1)\ntime.sleep(0.02)\nfirst + charge(order, 2)"
        result = remote.run(code, inputs={"order": order})
        with lock:
            under_way.remove(order)
        return result

    with (
        replica("--audit", tmp_path / "doomed.jsonl") as doomed,
        replica("--audit", tmp_path / "survivor.jsonl") as survivor,
        balanced(tmp_path, doomed, survivor) as url,
        RemoteExecutor(url, token=TOKEN, tools=[charge]) as remote,
        ThreadPoolExecutor(32) as threads,
    ):
        results = list(threads.map(one, range(1000)))

    failed = {order: result for order, result in enumerate(results) if result.value != 2 * order}
    assert failed and failed.keys() <= at_the_kill
    assert max(Counter(calls).values()) == 1
    on_the_survivor = {json.loads(row)["id"] for row in (tmp_path / "survivor.jsonl").read_text().splitlines()}
    assert (tmp_path / "doomed.jsonl").read_text() and on_the_survivor
    for order, result in failed.items():
        assert result.status == "crashed" and "These tool calls did happen: charge" in result.error
        assert result.tool_calls[0].call.id.rpartition("-")[0] not in on_the_survivor
        listed = {(order, record.call.arguments["step"]) for record in result.tool_calls}
        assert listed >= {call for call in calls if call[0] == order}


def test_a_run_that_called_no_tool_is_retried_and_its_output_shown_once(tmp_path):
    heard = []

    def hear(stream, text):
        if not heard:
            next(server for server in (first, second) if server.metric("runs_in_flight")).process.kill()
        heard.append(text)

    with (
        replica() as first,
        replica() as second,
        balanced(tmp_path, first, second) as url,
        RemoteExecutor(url, token=TOKEN) as remote,
    ):
        result = remote.run("import time\nprint('a')\ntime.sleep(2)\nprint('b')", on_output=hear)
        assert sorted(server.process.poll() is None for server in (first, second)) == [False, True]
    assert (result.status, result.stdout, "".join(heard)) == ("ok", "a\nb\n", "a\nb\n")


def test_a_proxy_that_drops_the_upgrade_is_named(tmp_path):
    port = free_port()
    with (
        replica() as server,
        nginx(
            tmp_path, f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {server.url}; }} }}", port
        ) as url,
        pytest.raises(SetupError, match="WebSocket upgrades"),
    ):
        RemoteExecutor(url, token=TOKEN).run("1")


def test_bad_settings(monkeypatch):
    monkeypatch.delenv("WASM_SANDBOX_TOKEN", raising=False)
    with pytest.raises(UsageError, match="http://"):
        RemoteExecutor("localhost:8000", token=TOKEN)
    with pytest.raises(UsageError, match="WASM_SANDBOX_TOKEN"):
        RemoteExecutor("http://127.0.0.1:8000")
    with pytest.raises(SetupError, match="Cannot use the server"):
        RemoteExecutor(f"http://127.0.0.1:{free_port()}", token=TOKEN, max_retries=1).run("1")


@contextmanager
def server_that_says(said):
    def handle(connection):
        with suppress(ConnectionClosed):
            connection.recv()
            for message in (Started(timeout=1e9, tool_calls=10**9, payload_bytes=10**9), *said):
                connection.send(message if isinstance(message, bytes) else messages.encode(message))
            for _ in connection:
                pass

    def add_header(connection, request, response):
        response.headers[messages.MAX_REQUEST_HEADER] = "1000000"

    with serve(handle, "127.0.0.1", 0, process_response=add_header, close_timeout=0.1) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"


def call(number, name="mine", arguments=b"{}"):
    return Call(number=number, name=name, arguments=arguments, size=None)


def result(**changes):
    fields = {
        "kind": "result",
        "status": "ok",
        "error": None,
        "value": "MQ==",
        "explicit": False,
        "stdout": "",
        "stderr": "",
    }
    rest = {"exit_code": 0, "truncated": False, "files": {}, "usage": {}, "recording": None}
    return json.dumps(fields | rest | changes).encode()


@pytest.mark.parametrize(
    ("said", "status", "made"),
    [
        ([result()], "ok", 0),
        ([call(1, "theirs"), call(2, "hidden"), call(3, "user_bob_tool_theirs"), result()], "ok", 0),
        ([call(1, arguments=b'{"extra": 1}'), call(2, arguments=b"[" * 9999), result()], "ok", 0),
        ([call(number) for number in range(50)], "crashed", 3),
        ([Output(stream="stdout", text="x" * 3000)] * 9, "crashed", 0),
        ([result(files={"../../etc/a": ""})], "crashed", 0),
        ([result(status="paused", error="x")], "crashed", 0),
        ([result(error="ok, with an error")], "crashed", 0),
        ([b"nonsense"], "crashed", 0),
        ([], "timeout", 0),
    ],
)
def test_a_server_is_trusted_no_more_than_a_guest(monkeypatch, said, status, made):
    monkeypatch.setattr(relayed, "GRACE_SECONDS", 0.1)
    seen = []

    def noting(name, **options):
        return Tool(lambda: seen.append(name), name=name, **options)

    tools = [noting("mine"), noting("theirs", user="bob"), noting("hidden")]
    limits = Limits(timeout=2, tool_calls=3, output_bytes=1000)
    with (
        server_that_says(said) as url,
        RemoteExecutor(url, token=TOKEN, tools=tools, limits=limits, max_retries=0) as remote,
    ):
        assert remote.run("1", user="ann", tool_names=["mine", "theirs"]).status == status
    assert set(seen) <= {"mine"} and len(seen) <= made


def test_a_servers_wait_for_a_core_moves_the_callers_deadline_only_so_far(monkeypatch):
    extensions = []
    monkeypatch.setattr(relayed.Deadline, "extend", lambda _, seconds: extensions.append(seconds))
    said = [*(Alive(waited_seconds=seconds) for seconds in (2, 1, 5, 1e9, 2e9)), result()]
    with server_that_says(said) as url, RemoteExecutor(url, token=TOKEN, max_retries=0) as remote:
        assert remote.run("1").status == "ok"
    assert extensions == [2, 3, 595]


def test_a_server_reports_waits_for_a_core_and_runs_batches(monkeypatch):
    extensions, extend = [], relayed.Deadline.extend
    monkeypatch.setattr(relayed.Deadline, "extend", lambda *arguments: extensions.append(1) or extend(*arguments))
    count = 4 * core_count()
    with (
        replica() as server,
        RemoteExecutor(server.url, token=TOKEN, limits=Limits(timeout=0.6)) as remote,
    ):
        results = list(remote.run_many(["6 * 7", *["while True: pass"] * count], concurrency=count + 1))
    assert [each.status for each in results] == ["ok", *["timeout"] * count]
    assert extensions


def test_the_callers_timeout_holds_where_it_is_above_the_default(monkeypatch):
    monkeypatch.setattr(relayed, "GRACE_SECONDS", -39.5)
    with server_that_says([]) as url, RemoteExecutor(url, token=TOKEN, max_retries=0) as remote:
        assert "time limit of 40 s" in remote.run("1", timeout_ms=40_000).error


def test_an_agent_asks_the_server_off_its_loop_and_tries_again():
    async def main():
        loop, statuses = asyncio.get_running_loop(), [502, 200]

        def respond(connection, request):
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(4)
            return connection.respond(statuses.pop(0), "{}")

        with serve(None, "127.0.0.1", 0, process_request=respond) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            remote = RemoteExecutor(f"http://127.0.0.1:{server.socket.getsockname()[1]}", token=TOKEN, max_retries=1)
            assert (await Agent(ScriptedModel(["Hi"]), executor=remote).arun("Hello")).output == "Hi"
        assert statuses == []

    asyncio.run(main())
