import base64
import json
import sys
from contextlib import ExitStack

import pytest
from slow_clients import (
    TIMEOUT,
    WITH_TOKEN,
    all_at_once,
    answer_of,
    assert_all_are_cut_off,
    connect,
    has_answer,
    is_cut_off,
    request,
    send_slowly,
    stalling_requests,
    started,
    status_of,
    wait_until_cut_off,
)
from support import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's state of a socket")

SIZE = 3 << 20
JSON = ("content-type: application/json", "accept: application/json, text/event-stream")
VERSION = "2026-07-28"


class Stateless:
    def __init__(self, server):
        self.server = server

    def message(self, method, **params):
        meta = {"io.modelcontextprotocol/protocolVersion": VERSION, "io.modelcontextprotocol/clientCapabilities": {}}
        name = params.get("name") or params["uri"]
        headers = (f"mcp-protocol-version: {VERSION}", f"mcp-method: {method}", f"mcp-name: {name}")
        return post(method, params | {"_meta": meta}, *headers)

    def run(self, code):
        return self.message("tools/call", name="run_code", arguments={"code": code})

    def large_file(self):
        with connect(self.server, self.run(f"open('f', 'wb').write(bytes({SIZE}))")) as client:
            return result_of(client)["content"][1]["uri"]


class InSession(Stateless):
    """Under the older protocol, each answer is a stream of events."""

    def __init__(self, server):
        self.server, self.count = server, 0
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        with connect(server, post("initialize", hello, "connection: close")) as client, client.makefile("rb") as stream:
            (self.session,) = [line.decode().strip() for line in stream if line.startswith(b"mcp-session-id")]
        note = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        with connect(server, request("POST /mcp", WITH_TOKEN, *JSON, self.session, body=note)) as client:
            assert status_of(client) == 202

    def message(self, method, **params):
        self.count += 1
        return post(method, params, self.session, number=self.count)

    def listen(self):
        client = connect(self.server, request("GET /mcp", WITH_TOKEN, *JSON, self.session))
        assert status_of(client) == 200
        return client


def post(method, params, *headers, number=0):
    body = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    return request("POST /mcp", WITH_TOKEN, *JSON, *headers, body=body)


def result_of(client, **options):
    status, body = answer_of(client, **options)
    assert status == 200, body
    return json.loads(body[body.index(b"{") : body.rindex(b"}") + 1])["result"]


@pytest.fixture(scope="module")
def server():
    with started("mcp", "--http", 0, "--client-timeout", TIMEOUT) as server:
        yield server


@pytest.fixture(scope="module")
def small():
    """It has room for 80 connections, and no timeout comes to its help. Clients hang on while it stops."""
    with ExitStack() as stack, started("mcp", "--http", 0, "--client-timeout", "none", descriptors=128) as server:
        yield server
        for sent, _, _ in stalling_requests("POST /mcp", *JSON).values():
            stack.enter_context(connect(server, sent))
        caller = Stateless(server)
        unread = stack.enter_context(connect(server, caller.message("resources/read", uri=caller.large_file())))
        assert status_of(unread) == 200


def test_a_client_that_stalls_is_cut_off(server):
    cases = stalling_requests("POST /mcp", *JSON)
    assert_all_are_cut_off(server, cases | {"endless head": (b"GET /" + b"a" * 9, b"a" * 50_000, b"HTTP/1.1 400")})
    reads = [kind.message("resources/read", uri=kind.large_file()) for kind in (Stateless(server), InSession(server))]
    for client in [connect(server, read) for read in reads]:
        assert status_of(client) == 200
        wait_until_cut_off(client)


@pytest.mark.slow
def test_slow_clients_that_keep_up_are_served(server):
    seconds, caller, session = 2.5 * TIMEOUT, Stateless(server), InSession(server)

    def upload():
        with connect(server) as client:
            content = caller.run(f"len('{'a' * 100_000}')")
            client.sendall(content[:1000])
            send_slowly(client, content[1000:], seconds)
            return result_of(client)

    def ask(content, reading=0):
        with connect(server, content) as client:
            return result_of(client, slow_seconds=reading)

    read = session.message("resources/read", uri=session.large_file())
    with session.listen() as stream:
        found = all_at_once(
            {
                "upload": upload,
                "download": lambda: ask(read, reading=seconds),
                "silent run": lambda: ask(caller.run(f"import time\ntime.sleep({seconds})\n7")),
            }
        )
        assert not is_cut_off(stream)
    assert json.loads(found["upload"]["content"][0]["text"])["result"] == "100000"
    assert base64.b64decode(found["download"]["contents"][0]["blob"]) == bytes(SIZE)
    assert json.loads(found["silent run"]["content"][0]["text"])["result"] == "7"


def assert_it_runs_code(server):
    with connect(server, Stateless(server).run("6 * 7")) as client:
        assert "42" in result_of(client)["content"][0]["text"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Stateless, InSession])
def test_large_files_are_sent_two_at_a_time(small, kind):
    caller = kind(small)
    uri = caller.large_file()
    with ExitStack() as stack:

        def ask():
            return stack.enter_context(connect(small, caller.message("resources/read", uri=uri)))

        def has_file(client):
            return has_answer(client) and b"AAAA" in client.recv(4096)

        first, second = ask(), ask()
        for client in (first, second):
            eventually(lambda client=client: has_file(client))
        third = ask()
        assert_it_runs_code(small)
        assert not any(has_file(third) for _ in range(3))
        first.close()
        eventually(lambda: has_file(third))


@pytest.mark.slow
def test_large_uploads_are_bounded(small):
    head = request("POST /mcp", WITH_TOKEN, *JSON, length=1 << 20)
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(small, head)) for _ in range(65)]
        assert_it_runs_code(small)
        assert [status_of(client) for client in clients if has_answer(client)] == [503]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["silent", "no body"])
def test_stalled_connections_make_way_when_descriptors_run_out(small, name):
    sent, _, _ = stalling_requests("POST /mcp", *JSON)[name]
    with ExitStack() as stack:
        for _ in range(130):
            stack.enter_context(connect(small, sent))
        assert_it_runs_code(small)


@pytest.mark.slow
def test_idle_streams_make_way_when_descriptors_run_out(small):
    sessions = [InSession(small) for _ in range(85)]
    with ExitStack() as stack:
        streams = [stack.enter_context(session.listen()) for session in sessions]
        assert_it_runs_code(small)
        assert any(map(is_cut_off, streams))
