import base64
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from replicas import AUTHORIZED, COMMAND, TOKEN, replica
from support import FOREVER, environment, eventually, need

from wasm_sandbox import Limits, Mount, RemoteExecutor, UsageError


@pytest.fixture(scope="module")
def server():
    with replica("--max-request", "100KB", "--timeout", "2", "--memory", "64MB", "--tool-calls", "5") as server:
        yield server


def post(server, headers=AUTHORIZED, **options):
    return httpx.post(f"{server.url}/v1/run", headers=headers, timeout=60, **options)


def test_it_listens_on_loopback_and_runs_code_for_any_client(server):
    assert server.url.startswith("http://127.0.0.1:")
    code = "open('b', 'w').write(open('a').read() * n)\nprint('北京')\nn"
    result = post(server, json={"code": code, "inputs": {"n": 2}, "files": {"a": "aGk="}}).json()
    assert (result["status"], result["value"], result["stdout"]) == ("ok", 2, "北京\n")
    assert base64.b64decode(result["files"]["b"]) == b"hihi"
    assert post(server, content=b'\xef\xbb\xbf{"code":\r\n"1"}\r\n').json()["value"] == 1


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"headers": {}, "json": {"code": "1"}}, 401, "A token is needed"),
        ({"headers": {"authorization": "Bearer wrong"}, "json": {"code": "1"}}, 401, "The token is wrong"),
        ({"headers": {"authorization": b"Bearer \xff"}, "content": b"{"}, 401, "The token is wrong"),
        ({"json": {"code": "1" * 200_000}}, 413, "limit of 102,400 bytes"),
        ({"content": iter([b" " * 60_000] * 2)}, 413, "limit of 102,400 bytes"),
        ({"content": b'{"code": '}, 400, "Invalid JSON"),
        ({"content": b"[" * 50_000}, 400, "Invalid JSON"),
        ({"content": b"\xff"}, 400, "Invalid JSON"),
        ({"json": {}}, 400, "code: Field required"),
        ({"json": {"code": "1", "mounts": [["/", "/host"]]}}, 400, "mounts: Extra inputs"),
        ({"json": {"code": "1", "files": {"../a": ""}}}, 400, "../a"),
        ({"json": {"code": "1", "limits": {"fuel": -1}}}, 400, "fuel"),
    ],
)
def test_bad_requests_get_clear_answers(server, options, status, words):
    response = post(server, **options)
    assert response.status_code == status
    assert words in response.json()["detail"]


def exchange(server, content):
    """Sends raw bytes, and gives all that comes back until the server closes the connection."""
    answer = b""
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=60) as client:
        with suppress(ConnectionError):
            client.sendall(content)
        with suppress(ConnectionError):
            while piece := client.recv(1 << 16):
                answer += piece
    return answer


@pytest.mark.parametrize(
    "content",
    [
        b"GET /health HTTP/1.1\r\nhost: a\r\nlong: " + b"a" * 70_000,
        b"GET /health HTTP/1.1\r\nhost: a\r\n" + b"a: b\r\n" * 20_000,
        b"GET /" + b"a" * 70_000,
        b"POST /v1/run HTTP/1.1\r\nhost: a\r\nauthorization: Bearer %b\r\ntransfer-encoding: chunked\r\n\r\n0\r\n"
        % TOKEN.encode()
        + b"a: b\r\n" * 100_000,
        b"GET /health HTTP/1.1\r\nhost: a\r\n\r\n" * 1100,
        b"nonsense\r\n\r\n",
    ],
    ids=["long header", "many headers", "long path", "many trailers", "long pipeline", "not HTTP"],
)
def test_endless_or_malformed_http_is_refused(server, content):
    assert b"HTTP/1.1 400 " in exchange(server, content)


@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_client_that_offers_http2_is_served_over_http1(server, in_chunks):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": ""}
    with httpx.Client(headers=AUTHORIZED | offer, timeout=60) as client:
        for number in range(2):
            body = b'{"code": "%d"}' % number + b" " * 80_000
            response = client.post(f"{server.url}/v1/run", content=iter([body]) if in_chunks else body)
            assert response.json()["value"] == number


def test_the_schema_says_which_routes_need_the_token(server):
    paths = httpx.get(f"{server.url}/openapi.json").json()["paths"]
    assert {path for path, methods in paths.items() for route in methods.values() if route.get("security")} == {
        "/v1/info",
        "/v1/run",
    }


def test_its_limits_are_the_most_that_a_client_gets(server):
    greedy = {"timeout": 1000, "memory_bytes": 1 << 30}
    assert post(server, json={"code": "bytearray(99 << 20)"}).json()["status"] == "out_of_memory"
    assert post(server, json={"code": "bytearray(99 << 20)", "limits": greedy}).json()["status"] == "out_of_memory"
    with RemoteExecutor(server.url, token=TOKEN, limits=Limits(**greedy), tools=[os.getpid]) as remote:
        assert remote.describe().limits.timeout == 2
        assert remote.run("bytearray(99 << 20)").status == "out_of_memory"
        assert "time limit of 2 s" in remote.run("import time\ntime.sleep(9)", timeout_ms=1e6).error
        records = remote.run("while True: getpid()").tool_calls
        assert [record.outcome for record in records] == ["ok"] * 5 + ["refused"]
        assert "limit of 102,400 bytes" in remote.run("1", files={"a": bytes(200_000)}).error
        with pytest.raises(UsageError, match="no mounts"):
            remote.run("1", mounts=[Mount(".", "/host")])


def test_a_client_with_the_wrong_token_is_told(server):
    with RemoteExecutor(server.url, token="wrong") as remote:
        for attempt in (remote.describe, lambda: remote.run("1")):
            with pytest.raises(UsageError, match="refused the token"):
                attempt()


@pytest.mark.parametrize(
    ("flags", "token", "words"),
    [
        ([], "", "WASM_SANDBOX_TOKEN"),
        (["--mount", ".:/a:rw"], TOKEN, "ro or overlay"),
        (["--quota", "1MB"], TOKEN, "need --store"),
    ],
)
def test_it_does_not_start_unsafely(flags, token, words):
    env = environment({"WASM_SANDBOX_TOKEN": token})
    finished = subprocess.run(
        [*COMMAND, "serve", "--port", "0", *flags], env=env, capture_output=True, text=True, timeout=60
    )
    assert finished.returncode == 2
    assert words in finished.stderr


def test_overload_metrics_the_audit_log_and_draining(tmp_path):
    entered, released = threading.Event(), threading.Event()

    def hold() -> str:
        entered.set()
        released.wait(60)
        return "done"

    with (
        replica("--max-concurrency", 1, "--audit", tmp_path / "audit.jsonl") as server,
        RemoteExecutor(server.url, token=TOKEN, tools=[hold]) as remote,
        RemoteExecutor(server.url, token=TOKEN, queue_timeout=0.1) as hasty,
        ThreadPoolExecutor() as threads,
    ):
        first = threads.submit(remote.run, "hold()", user="ann")
        assert entered.wait(60)
        refused = post(server, json={"code": "1"})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert hasty.run("1").status == "rejected"
        second = threads.submit(remote.run, "2")
        eventually(lambda: server.metric('refusals_total{code="429"}') >= 3)
        released.set()
        assert (first.result().value, second.result().value) == ("done", 2)
        eventually(lambda: server.metric("runs_in_flight") == 0)
        assert (server.metric('runs_total{status="ok"}'), server.metric("tool_calls_total")) == (2, 1)

        entered.clear()
        released.clear()
        last = threads.submit(remote.run, "hold()")
        assert entered.wait(60)
        assert httpx.get(f"{server.url}/health").json() == {"status": "ok"}
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: httpx.get(f"{server.url}/health").status_code == 503)
        assert post(server, json={"code": "1"}).status_code == 503
        released.set()
        assert last.result().value == "done"
        assert server.process.wait(60) == 0
    records = [json.loads(row) for row in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert [(record["user"], len(record["tool_calls"])) for record in records] == [("ann", 1), (None, 0), (None, 1)]


def test_a_client_that_leaves_frees_its_place():
    with replica("--timeout", "none", "--fuel", "1e15") as server:
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(
                f"{server.url}/v1/run", headers=AUTHORIZED, json={"code": FOREVER}, timeout=httpx.Timeout(9, read=0.5)
            )
        eventually(lambda: server.metric("runs_in_flight") == 0)


def raw_post(code, *headers):
    body = json.dumps({"code": code})
    head = ["POST /v1/run HTTP/1.1", "host: a", f"authorization: Bearer {TOKEN}", f"content-length: {len(body)}"]
    return "\r\n".join([*head, *headers, "", body]).encode()


@pytest.mark.parametrize("offer", [(), ("connection: upgrade", "upgrade: h2c")])
def test_pipelined_requests_are_answered_in_order(server, offer):
    answer = exchange(server, raw_post("0", *offer) + raw_post("1") + raw_post("2", "connection: close"))
    assert re.findall(rb'"value": (.)', answer) == [b"0", b"1", b"2"]


def test_a_length_may_have_leading_zeros(server):
    request = raw_post("1", "connection: close").replace(b"content-length: ", b"content-length: " + b"0" * 5000)
    assert exchange(server, request).startswith(b"HTTP/1.1 200 ")


def test_an_upgrade_cannot_overtake_an_earlier_request(server):
    answer = exchange(server, raw_post(FOREVER) + raw_post("1", "connection: upgrade", "upgrade: h2c"))
    assert re.findall(rb"HTTP/1.1 (...)", answer) == [b"400"]


def test_a_client_that_leaves_with_a_request_pipelined_frees_its_place():
    with replica("--timeout", "none", "--fuel", "1e15") as server:
        with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as client:
            client.sendall(raw_post(FOREVER) + raw_post("1"))
            eventually(lambda: server.metric("runs_in_flight"))
        eventually(lambda: server.metric("runs_in_flight") == 0)


def test_schemathesis_finds_no_server_error(server, tmp_path):
    need(shutil.which("schemathesis"), "it needs schemathesis on the PATH: pipx install schemathesis")
    command = f"schemathesis run {server.url}/openapi.json --checks not_a_server_error --max-examples 300 --seed 1"
    header = ["-H", f"Authorization: Bearer {TOKEN}"]
    before = server.metric("runs_total")
    finished = subprocess.run([*command.split(), *header], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout
    assert server.metric("runs_total") > before + 20


def test_a_request_that_outlasts_the_drain_gets_503():
    with replica("--drain", "0.1", "--tool-calls", 5000) as server, ThreadPoolExecutor() as threads:
        assert RemoteExecutor(server.url, token=TOKEN).describe().limits.tool_calls == 1000
        response = threads.submit(post, server, json={"code": "import time\ntime.sleep(25)"})
        eventually(lambda: server.metric("runs_in_flight"))
        server.process.terminate()
        assert (response.result().status_code, server.process.wait(60)) == (503, 0)
