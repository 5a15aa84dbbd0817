import asyncio
import base64
import json
import os
import socket
import struct
import sys
import time
from contextlib import ExitStack, suppress
from uuid import uuid4

import httpx
import pytest
from replicas import AUTHORIZED, TOKEN
from slow_clients import (
    HTTP2_OFFER,
    PATIENCE,
    TIMEOUT,
    WITH_TOKEN,
    all_at_once,
    answer_of,
    assert_all_are_cut_off,
    connect,
    is_cut_off,
    read_slowly,
    request,
    resident_mib,
    send_slowly,
    stalling_requests,
    started,
    status_of,
    wait_until_cut_off,
)
from support import cli, eventually
from websockets import Frame, Opcode

from wasm_sandbox import RemoteExecutor
from wasm_sandbox.remote.protocol.messages import Start, encode
from wasm_sandbox.remote.server.guard.exchange import EXCHANGE
from wasm_sandbox.remote.server.guard.pace import Pace
from wasm_sandbox.remote.server.guard.server import GuardedServer, listen

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's state of a socket")

SIZE = 3 << 20
LARGE = f"open('f', 'wb').write(bytes({SIZE}))"
FILE = "/v1/sessions/chat/files/f"
HANDSHAKE = request(
    "GET /v1/connect",
    WITH_TOKEN,
    "connection: upgrade",
    "upgrade: websocket",
    "sec-websocket-version: 13",
    f"sec-websocket-key: {base64.b64encode(bytes(16)).decode()}",
)


def run(code, *headers, path="/v1/run", **fields):
    return request(f"POST {path}", WITH_TOKEN, *headers, body={"code": code, **fields})


def frame(content, opcode=Opcode.BINARY):
    return Frame(opcode, content).serialize(mask=True)


def start(code, **fields):
    empty = dict.fromkeys(["language", "user", "timeout_ms", "seed"]) | {"files": {}, "limits": {}, "mounts": []}
    empty |= {"inputs": b"{}", "helpers": b"", "stdin": b""}
    empty |= dict.fromkeys(["has_tools", "wants_output", "wants_recording"], False)
    return frame(encode(Start(id="0" * 24, code=code.encode(), **empty | fields)))


def websocket(server, content=b""):
    client = connect(server, HANDSHAKE)
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += client.recv(1) or pytest.fail(f"closed after {head}")
    if not head.startswith(b"HTTP/1.1 101"):
        client.close()
        raise AssertionError(head)
    client.sendall(content)
    return client


def serving(folder, *flags, **options):
    return started(
        "serve", "--port", 0, "--store", folder / "chats.db", "--timeout", "none", "--fuel", "1e15", *flags, **options
    )


def store_a_file(server):
    httpx.put(server.url + FILE, content=bytes(SIZE), headers=AUTHORIZED, timeout=PATIENCE).raise_for_status()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("store"), "--client-timeout", TIMEOUT) as server:
        store_a_file(server)
        yield server


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """It has two places and few descriptors, and no timeout comes to its help."""
    flags = ("--client-timeout", "none", "--max-concurrency", 2)
    with serving(tmp_path_factory.mktemp("store"), *flags, descriptors=128) as server:
        store_a_file(server)
        yield server


def wait_for_places(server, taken):
    eventually(lambda: server.metric("runs_in_flight") == taken)


def test_a_client_that_stalls_in_sending_is_cut_off(server):
    cases = stalling_requests("POST /v1/run") | {"half a handshake": (HANDSHAKE[:-9], b"", b"")}
    cases["too many headers, unfinished"] = (HANDSHAKE[:-2] + b"a: b\r\n" * 300, b"", b"HTTP/1.1 400")
    for line in (f"PUT {FILE}", "POST /v1/sessions/new/blob", "POST /v1/sessions/chat/fork"):
        cases[line] = stalling_requests(line)["fast start, then nothing"]
    assert_all_are_cut_off(server, cases)
    wait_for_places(server, 0)
    assert server.metric('dropped_clients_total{reason="slow_request"}') >= 8
    assert httpx.get(server.url + FILE, headers=AUTHORIZED, timeout=PATIENCE).content == bytes(SIZE)


def test_a_client_that_does_not_read_or_whose_websocket_stalls_is_cut_off(server):
    forever, schema = start("import time\ntime.sleep(1000)"), request("GET /openapi.json")
    unread = {
        "run": run(LARGE),
        "run after offering HTTP/2": run(LARGE, *HTTP2_OFFER),
        "run, then close": run(LARGE, "connection: close"),
        "turn": run(LARGE, path="/v1/sessions/other/run"),
        "file": request(f"GET {FILE}", WITH_TOKEN),
        "pipeline with no token": schema * 100,
    }
    sockets = {
        "silent": (b"", b""),
        "half a frame": (forever[:20], b""),
        "dripping frame": (frame(bytes(100_000))[:20], b"a"),
        "only pings": (b"", frame(b"", Opcode.PING)),
        "silent during its run": (forever, b""),
        "half a frame during its run": (forever + forever[:20], b""),
        "unread result": (start(LARGE), frame(b"", Opcode.PONG)),
    }

    def end_with_result_unread(last_words):
        with websocket(server, start(LARGE)) as client:
            eventually(lambda: len(client.recv(4096)) == 4096)
            client.sendall(last_words)
            wait_until_cut_off(client)

    all_at_once(
        {name: lambda sent=sent: wait_until_cut_off(connect(server, sent)) for name, sent in unread.items()}
        | {
            name: lambda sent=sent, drip=drip: wait_until_cut_off(websocket(server, sent), drip)
            for name, (sent, drip) in sockets.items()
        }
        | {
            "unread result, then close": lambda: end_with_result_unread(frame(b"", Opcode.CLOSE)),
            "unread result, then nonsense": lambda: end_with_result_unread(frame(b"nonsense")),
        }
    )
    wait_for_places(server, 0)
    assert server.metric('dropped_clients_total{reason="silent"}') == 2


@pytest.mark.slow
def test_slow_clients_that_keep_up_are_served(server):
    seconds = 2.5 * TIMEOUT

    def over_http(content, *, sending=0.05, reading=0):
        with connect(server, content[:300]) as client:
            if content[300:]:
                send_slowly(client, content[300:], sending)
            return answer_of(client, slow_seconds=reading)

    def over_websocket():
        with websocket(server) as client, client.makefile("rb") as stream:
            send_slowly(client, start(LARGE, stdin=bytes(100_000)), seconds)
            return read_slowly(stream, seconds)

    def wait() -> str:
        time.sleep(seconds)
        return "done"

    with RemoteExecutor(server.url, token=TOKEN, tools=[wait], max_retries=0) as remote:
        found = all_at_once(
            {
                "upload": lambda: over_http(run("len(input())", stdin="a" * 100_000), sending=seconds),
                "refused": lambda: over_http(request("PUT /nowhere", WITH_TOKEN, body=bytes(100_000)), sending=seconds),
                "download": lambda: over_http(request(f"GET {FILE}", WITH_TOKEN), reading=seconds),
                "silent run": lambda: over_http(run(f"import time\ntime.sleep({seconds})\n7")),
                "websocket": over_websocket,
                "long tool": lambda: remote.run("wait()").value,
            }
        )
    assert json.loads(found["upload"][1])["value"] == 100_000
    assert found["refused"][0] == 404
    assert found["download"] == (200, bytes(SIZE))
    assert json.loads(found["silent run"][1])["value"] == 7
    assert base64.b64encode(bytes(SIZE)) + b'"' in found["websocket"]
    assert found["long tool"] == "done"


@pytest.mark.parametrize(
    "ask",
    [
        lambda server: connect(server, run(LARGE)),
        # A turn's answer has only the files that changed.
        lambda server: connect(server, run(f"{LARGE}\nopen('f', 'a').write('{uuid4()}')", path="/v1/sessions/b/run")),
        lambda server: connect(server, request(f"GET {FILE}", WITH_TOKEN)),
        lambda server: connect(server, request("GET /v1/sessions/chat/blob", WITH_TOKEN)),
        lambda server: websocket(server, start(LARGE)),
    ],
    ids=["run", "turn", "file", "blob", "websocket"],
)
def test_an_unread_answer_keeps_its_place(small, ask):
    wait_for_places(small, 0)
    with ask(small) as first, ask(small) as second:
        for client in (first, second):
            eventually(lambda client=client: len(client.recv(4096)) == 4096)
        with connect(small, run("1")) as third:
            assert status_of(third) == 429
    wait_for_places(small, 0)


def test_connections_that_are_reset_at_once_leave_nothing_behind(small):
    def open_files():
        with os.scandir(f"/proc/{small.process.pid}/fd") as descriptors:
            return len(list(descriptors))

    before = open_files()
    for sent in (b"", request("GET /health"), HANDSHAKE) * 100:
        with connect(small, sent) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_for_places(small, 0)
    eventually(lambda: open_files() <= before)


def test_uploads_that_have_sent_little_hold_no_place(small):
    wait_for_places(small, 0)
    uploads = [
        run("1"),
        run("1", path="/v1/sessions/little/run"),
        request("PUT /v1/sessions/little/files/a", WITH_TOKEN, body=bytes(16_000)),
        request("POST /v1/sessions/little/fork", WITH_TOKEN, body={"id": "copy"}),
    ]
    with ExitStack() as stack:
        stalled = [stack.enter_context(connect(small, upload[:-1])) for upload in uploads]
        with connect(small, run("1")) as ready:
            assert status_of(ready) == 200
        wait_for_places(small, 0)
        with websocket(small), websocket(small):
            stalled[0].sendall(uploads[0][-1:])
            assert status_of(stalled[0]) == 429
        wait_for_places(small, 0)
        for client, upload, status in zip(stalled[1:], uploads[1:], (200, 204, 200), strict=True):
            client.sendall(upload[-1:])
            assert status_of(client) == status


@pytest.mark.slow
def test_a_stalled_upload_gives_its_place_to_a_ready_request(tmp_path):
    """Only a new request can end a stall here, since `eventually` gives up before the timeout."""
    upload = request(f"PUT {FILE}", WITH_TOKEN, body=bytes(100_000))[:-1]
    with serving(tmp_path, "--client-timeout", 40, "--max-concurrency", 3) as server, ExitStack() as stack:

        def takes_a_place():
            with suppress(AssertionError):
                return stack.enter_context(websocket(server, start("import time\ntime.sleep(1000)")))

        running = takes_a_place()
        stalled = [stack.enter_context(client) for client in (connect(server, upload), websocket(server))]
        wait_for_places(server, 3)
        eventually(takes_a_place)
        eventually(takes_a_place)
        assert status_of(stalled[0]) == 408
        eventually(lambda: is_cut_off(stalled[1]))
        assert not takes_a_place()
        assert not is_cut_off(running)
        assert server.metric("runs_in_flight") == 3


def test_a_request_whose_end_arrives_as_it_is_refused_does_not_run():
    async def race():
        answering = asyncio.get_running_loop().create_future()

        async def app(scope, receive, send):
            answering.set_result(scope[EXCHANGE])
            seen.append((await receive())["type"])

        with listen("127.0.0.1", 0) as listener:
            server = GuardedServer(app, listener, has_token=bool, client_timeout=None, lifespan="off", log_config=None)
            serving = asyncio.create_task(server._serve([]))
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(request("POST /", length=1))
            client = (await answering).peer
            client.data_received(b"a")
            client.drop_upload()
            seen.append((await reader.read())[:12])
            writer.close()
            server.should_exit = True
            await serving

    seen = []
    asyncio.run(race())
    assert seen == ["http.disconnect", b"HTTP/1.1 408"]


def test_pipelined_requests_share_one_place(small):
    wait_for_places(small, 0)
    requests = run("'a' * 100_000") * 3 + run("1", "connection: close")
    with websocket(small), connect(small, requests) as client, client.makefile("rb") as stream:
        assert stream.read().count(b"HTTP/1.1 200 ") == 4


@pytest.mark.parametrize("offer", [(), HTTP2_OFFER], ids=["httptools", "h11"])
def test_pipelined_requests_do_not_pile_up(small, offer):
    first, flood = request("GET /health", *offer), run("1", "a: " + "a" * 1000) * 1000
    with connect(small, run("'so that the first run costs nothing below'")) as client:
        assert status_of(client) == 200
    before = resident_mib(small)
    with connect(small, first) as client, suppress(TimeoutError):
        client.settimeout(0.5)
        for _ in range(200):
            client.sendall(flood)
        pytest.fail("the server took 200 MB of requests whose answers nobody read")
    assert resident_mib(small) - before < 30


def test_only_a_few_connections_may_have_a_long_pipeline(small):
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(small, request("GET /openapi.json") * 200)) for _ in range(20)]
        assert sorted(map(status_of, clients)) == [200] * 16 + [400] * 4


def test_pings_whose_answers_nobody_reads_do_not_pile_up(small):
    with websocket(small) as client, pytest.raises(ConnectionError):
        for _ in range(500):
            client.sendall(frame(bytes(125), Opcode.PING) * 1000)


@pytest.mark.parametrize(
    "sent", [b"", b"GET /hea", request("POST /v1/run", length=9)], ids=["silent", "half a head", "half a body"]
)
def test_idle_connections_make_way_when_descriptors_run_out(small, sent):
    wait_for_places(small, 0)
    content = run("7", stdin="a" * 100_000)
    with connect(small, content[:-1]) as honest, ExitStack() as stack:
        wait_for_places(small, 1)
        idle = [stack.enter_context(connect(small, sent)) for _ in range(300)]
        assert httpx.get(f"{small.url}/health", timeout=PATIENCE).status_code == 200
        assert httpx.get(small.url + FILE, headers=AUTHORIZED, timeout=PATIENCE).content == bytes(SIZE)
        assert is_cut_off(idle[0])
        honest.sendall(content[-1:])
        assert json.loads(answer_of(honest)[1])["value"] == 7


@pytest.mark.slow
def test_it_stops_cleanly_while_clients_hang_on(tmp_path):
    with ExitStack() as stack, serving(tmp_path, "--client-timeout", "none", "--drain", 0.1) as server:
        for sent, _, _ in stalling_requests(f"PUT {FILE}").values():
            stack.enter_context(connect(server, sent))
        stack.enter_context(websocket(server))
        for client in (connect(server, run(LARGE)), websocket(server, start(LARGE))):
            stack.enter_context(client)
            eventually(lambda client=client: len(client.recv(4096)) == 4096)


@pytest.mark.parametrize(("rate", "lasts"), [(0, 21), (512, 41), (1024, 129), (8192, 241), (16384, None)])
def test_how_long_a_transfer_may_last_at_each_rate(rate, lasts):
    pace = Pace(20)

    def is_dropped():
        pace.count(1, rate)
        return pace.is_too_slow

    assert next((second for second in range(1, 10_000) if is_dropped()), None) == lasts


def test_the_timeout_must_be_positive():
    finished = cli("serve", "--client-timeout", "0")
    assert finished.returncode == 2
    assert "--client-timeout must be a positive number" in finished.stderr
