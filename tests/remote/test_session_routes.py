"""The routes under /v1/sessions, as a client with plain HTTP meets them."""

import gc
import gzip
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import httpx
import pytest
from replicas import AUTHORIZED, TOKEN, replica
from support import FOREVER, eventually, need

from wasm_sandbox import Limits, LoadError, Mount, RemoteExecutor, Sandbox, SetupError, StoreError, Tool, UsageError
from wasm_sandbox.remote.client import relayed

MIB = 1 << 20


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store") / "chats.db"


@pytest.fixture(scope="module")
def server(store):
    limits = ["--max-request", "100KB", "--file-bytes", "4MB", "--timeout", "20", "--max-concurrency", 3]
    with replica("--store", store, "--quota", "6MB", "--history", 5, "--expire-after", "30d", *limits) as server:
        yield server


@pytest.fixture
def user():
    return os.urandom(8).hex()


@pytest.fixture
def client(server, user):
    with httpx.Client(base_url=f"{server.url}/v1", headers=AUTHORIZED, params={"user": user}, timeout=60) as client:
        yield client
    eventually(lambda: server.metric("runs_in_flight") == 0)


@pytest.fixture
def remote(server):
    with RemoteExecutor(server.url, token=TOKEN) as remote:
        yield remote


def run(client, code, id="chat"):
    return client.post(f"sessions/{quote(id, safe='')}/run", json={"code": code}).json()


def failure(response):
    assert response.json()["detail"]
    return response.status_code, response.json().get("error")


def test_a_conversation(client):
    assert client.put("sessions/chat/files/in/a.txt", content=b"20").status_code == 204
    assert run(client, "n = int(open('in/a.txt').read()); n")["value"] == 20
    run(client, "n += 1; open('out.html', 'w').write(str(n))")
    download = client.get("sessions/chat/files/out.html")
    assert (download.content, download.headers["x-content-type-options"]) == (b"21", "nosniff")
    assert client.get("sessions/chat/files").json() == {"in/a.txt": 2, "out.html": 2}
    assert [turn["kind"] for turn in client.get("sessions/chat/history").json()] == ["start", "write", "run", "run"]
    assert client.post("sessions/chat/fork", json={"id": "twin"}).json()["turn"] == 3
    assert client.post("sessions/chat/rewind", json={"turn": 2}).json()["turn"] == 2
    assert client.post("sessions/copy/blob", content=client.get("sessions/twin/blob").content).status_code == 200
    assert [run(client, "n", id)["value"] for id in ("chat", "twin", "copy")] == [20, 21, 21]
    assert client.delete("sessions/chat/files/in/a.txt").status_code == 204
    assert [client.delete("sessions/twin").status_code for _ in range(2)] == [204, 204]
    assert [(each["id"], bool(each["expires"])) for each in client.get("sessions").json()] == [
        ("chat", True),
        ("copy", True),
    ]
    run(client, "1")
    assert len(client.get("sessions/chat/history").json()) == 5


def test_every_route_is_in_the_schema_and_needs_the_token(server):
    paths = httpx.get(f"{server.url}/openapi.json").json()["paths"]
    routes = [(method, path, route) for path in paths if "sessions" in path for method, route in paths[path].items()]
    assert len(routes) == 16
    with httpx.Client(base_url=server.url) as stranger:
        for method, path, route in routes:
            assert route["security"] and route["description"] and "401" in route["responses"]
            for headers in ({}, {"authorization": "Bearer wrong"}):
                assert stranger.request(method, re.sub(r"\{\w+\}", "a", path), headers=headers).status_code == 401
        assert stranger.get("/v1/sessions/a", headers=AUTHORIZED).status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        *[("GET", f"none{rest}", b"", (404, "no_such_session")) for rest in ("", "/history", "/files/a", "/blob")],
        ("POST", "none/fork", b'{"id": "a"}', (404, "no_such_session")),
        ("GET", "chat/files/a", b"", (404, "no_such_file")),
        ("DELETE", "chat/files/a", b"", (404, "no_such_file")),
        *[("PUT", id, b"", (400, "usage")) for id in ("a%00", "a%0A", "%2E%2E", "%FF", "a" * 2000)],
        *[("PUT", f"new/files/{name}", b"", (400, "usage")) for name in ("..%2Fa", "%2Fetc", "a%00", "%E9", "%2E")],
        *[(method, "chat%2Ffiles%2fa", b"", (400, "usage")) for method in ("PUT", "DELETE")],
        ("PUT", "chat/files/" + "a" * 300, b"", (400, "usage")),
        ("POST", "chat/run", b"{", (400, "usage")),
        ("POST", "new/run", b'{"code": "1", "user": "another"}', (400, "usage")),
        ("POST", "new/run", b'{"code": "1", "language": "cobol"}', (400, "usage")),
        ("POST", "chat/run", b'{"code": "1", "language": "js"}', (400, "usage")),
        *[("POST", "chat/rewind", b'{"turn": %b}' % n, (400, "usage")) for n in (b"7", b"-1", b'"0"', b"9" * 30)],
        *[("POST", "chat/fork", b'{"id": "%b"}' % id, (400, "usage")) for id in (b"chat", b"", b"a/b", b"\\ud800")],
        ("POST", "chat/fork", b" " * 200_000, (413, "usage")),
        ("POST", "chat/drop", b"", (400, "usage")),
        ("POST", "new/blob", b"nonsense", (422, "load")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_why_and_changes_nothing(client, method, path, body, expected):
    client.put("sessions/chat")
    assert failure(client.request(method, f"sessions/{path}", content=body)) == expected
    assert [(each["id"], each["turn"]) for each in client.get("sessions").json()] == [("chat", 0)]


def test_a_form_or_an_encoded_body_is_not_taken_for_the_file(client):
    encoded = {"content": gzip.compress(b"1,2"), "headers": {"content-encoding": "gzip"}}
    for body in ({"files": {"file": ("a.csv", b"1,2")}}, encoded):
        assert failure(client.post("sessions/chat/files/a.csv", **body)) == (400, "usage")
    assert client.get("sessions").json() == []


@pytest.mark.parametrize("name", ["50% ü?#&+", "%2F", "'; DROP TABLE a; --", "run", "...", " ", "北京" * 20])
def test_odd_ids_and_file_names(client, name):
    path = f"sessions/{quote(name, safe='')}/files/{quote(name)}/files/a%0A"
    assert client.put(path, content=b"1").status_code == 204
    assert run(client, f"open({name + '/files/a' + chr(10)!r}).read()", name)["value"] == "1"
    assert (client.get(path).content, client.get("sessions").json()[0]["id"]) == (b"1", name)


def test_no_request_reaches_another_users_session(server, client, user):
    run(client, "open('secret', 'w').close()")
    serial, blob = client.get("sessions/chat").json()["serial"], client.get("sessions/chat/blob").content
    with httpx.Client(base_url=f"{server.url}/v1/sessions", headers=AUTHORIZED) as other:
        for query in ("", "user=", f"user={user}+", f"user={user.upper()}x", f"user=bob&serial={serial}", "user=%25"):
            assert failure(other.get(f"chat/files/secret?{query}")) == (404, "no_such_session")
            assert other.delete(f"chat?{query}").status_code == 204
        for query in (f"usr={user}", f"user=bob&user={user}", "user=Jos%E9", f"user={user}%00"):
            assert failure(other.post(f"chat/run?{query}", json={"code": "1"})) == (400, "usage")
        assert failure(other.post("chat/blob?user=bob", content=blob)) == (422, "load")
    assert client.get("sessions/chat/files").json() == {"secret": 0}


def test_an_upload_is_bounded_by_file_bytes_and_not_by_max_request(client):
    assert client.put("sessions/chat/files/a", content=iter([bytes(MIB)] * 3)).status_code == 204
    assert failure(client.put("sessions/chat/files/b", content=bytes(2 * MIB))) == (400, "usage")
    for content in (bytes(5 * MIB), iter([bytes(MIB)] * 5)):
        response = client.put("sessions/new/files/a", content=content)
        assert (failure(response), "file_bytes" in response.text) == ((413, "usage"), True)
    assert (client.get("sessions/chat/files").json(), len(client.get("sessions").json())) == ({"a": 3 * MIB}, 1)


def test_the_quota(client, remote, user):
    assert client.put("sessions/chat/files/a", content=os.urandom(4_000_000)).status_code == 204
    assert failure(client.put("sessions/more/files/a", content=os.urandom(3 * MIB))) == (413, "over_quota")
    with pytest.raises(StoreError, match="quota"):
        remote.session(id="more", user=user).files.write("a", os.urandom(3 * MIB))
    code = "import os; big = [os.urandom(10_000) for _ in range(300)]"
    for result in (run(client, code), vars(remote.session(id="chat", user=user).run(code))):
        assert (result["status"], result["rolled_back"], "quota" in result["error"]) == ("error", True, True)
    client.delete("sessions/chat")
    assert run(client, code)["status"] == "ok"


def raw(server, user, method, path, body, length):
    head = f"{method} /v1/sessions/chat/{path}?user={user} HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n"
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", httpx.URL(server.url).port))
    connection.sendall(f"{head}authorization: Bearer {TOKEN}\r\n\r\n{body}".encode())
    return connection


def test_clients_that_leave_give_their_places_back_and_change_nothing(server, client, user):
    run(client, "n = 1")
    body = '{"code": "n = 2\\n%s"}' % FOREVER  # noqa: UP031
    eventually(lambda: server.metric("runs_in_flight") == 0)
    with (
        raw(server, user, "PUT", "files/a", "half" * 20_000, 160_000),
        raw(server, user, "POST", "run", body, len(body)),
        raw(server, user, "POST", "run", body, len(body)),
    ):
        eventually(lambda: server.metric("runs_in_flight") == 3)
        refused = client.get("sessions/chat/files")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    eventually(lambda: server.metric("runs_in_flight") == 0)
    assert (len(client.get("sessions/chat/history").json()), run(client, "n")["value"]) == (2, 1)
    client.put("sessions/chat/files/a", content=bytes(4_000_000))
    with raw(server, user, "GET", "files/a", "", 0) as reader:
        assert reader.recv(12) == b"HTTP/1.1 200"


def test_a_paused_run_can_be_seen_and_dropped(client, remote, user):
    pay = Tool(lambda amount: None, name="pay", needs_approval=True)
    remote.session(id="chat", user=user, tools=[pay]).run("pay(5)")
    (call,) = client.get("sessions/chat").json()["paused"]["pending"]
    assert (call["name"], call["arguments"]) == ("pay", '{"amount": 5}')
    assert "paused" in run(client, "1")["detail"]
    assert (client.post("sessions/chat/drop").status_code, run(client, "1")["value"]) == (204, 1)


def test_a_session_that_another_holder_takes_over_is_busy(client, store, user):
    def take_over():
        with closing(sqlite3.connect(store, timeout=60)) as database, database:
            statement = "UPDATE sandbox_sessions SET lease = 'other' WHERE owner = ? AND lease IS NOT NULL"
            return database.execute(statement, [user]).rowcount

    with ThreadPoolExecutor() as threads:
        response = threads.submit(client.post, "sessions/chat/run", json={"code": "import time; time.sleep(15)"})
        eventually(take_over)
        assert failure(response.result()) == (409, "busy")
    assert len(client.get("sessions/chat/history").json()) == 1


def test_a_turn_that_is_cancelled_while_it_is_stored_says_that_it_may_be_kept(remote, store, user, monkeypatch):
    def lock_the_store():
        database.execute("BEGIN IMMEDIATE")

    monkeypatch.setattr(relayed, "GRACE_SECONDS", 0.1)
    session, cancel = remote.session(id="chat", user=user), threading.Event()
    with closing(sqlite3.connect(store, check_same_thread=False)) as database, ThreadPoolExecutor() as threads:
        running = threads.submit(session.run, "n = 1; lock_the_store()", tools=[lock_the_store], cancel=cancel)
        eventually(lambda: any(getattr(each, "_is_ending", False) for each in list(remote._runs)))
        cancel.set()
        assert (running.result().status, "history() tells" in running.result().error) == ("cancelled", True)
    assert session.run("n").value == 1


def test_sessions_with_no_id_are_deleted_once_nobody_can_use_them(client, remote, user):
    def stored():
        return len(client.get("sessions").json())

    first = remote.session(user=user)
    twin, loaded = first.fork(), remote.load(first.save(compact=True), user=user)
    assert (stored(), twin.id) == (3, None)
    first.close()
    assert stored() == 2
    del twin
    gc.collect()
    named = loaded.fork(id="kept")
    with loaded.fork():
        assert stored() == 3
    remote.close()
    assert [each["id"] for each in client.get("sessions").json()] == [named.id]


def test_what_a_server_does_not_take_or_a_client_accept(remote, tmp_path, user):
    (tmp_path / "mine.py").write_text("")
    with pytest.raises(LoadError, match="takes no guest"):
        remote.load(Sandbox(packages=[tmp_path / "mine.py"]).session().save(), trusted=True)
    with pytest.raises(UsageError, match="no mounts"):
        remote.session(user=user, mounts=[Mount(tmp_path, "/data")]).run("1")
    remote.session(id="chat", user=user).files.write("a", bytes(2000))
    with pytest.raises(SetupError, match="over the 1,000 bytes"):
        remote.session(id="chat", user=user, limits=Limits(file_bytes=1000)).files.read("a")


def test_a_server_with_no_store_says_so():
    with replica() as server, RemoteExecutor(server.url, token=TOKEN) as remote:
        assert remote.describe().sessions == "none"
        with pytest.raises(UsageError, match="--store"):
            remote.session()
        response = httpx.post(f"{server.url}/v1/sessions/a/run", headers=AUTHORIZED, json={"code": "1"})
        assert (response.status_code, "--store" in response.json()["detail"]) == (404, True)


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_schema(server, client, tmp_path, user):
    need(shutil.which("schemathesis"), "it needs schemathesis on the PATH: pipx install schemathesis")
    """Most of its requests go to a session that exists."""
    run(client, "open('a', 'w').close()")
    settings = f'[[operations]]\ninclude-path-regex = "id./"\nparameters = {{ "path.id" = "chat", user = "{user}" }}'
    (tmp_path / "schemathesis.toml").write_text(settings)
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = f"schemathesis run {server.url}/openapi.json --checks {checks} --max-examples 15 --seed 1"
    options = ["--include-path-regex", "sessions", "--phases", "fuzzing", "-H", f"Authorization: Bearer {TOKEN}"]
    finished = subprocess.run([*command.split(), *options], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout
    assert client.get("sessions/chat").json()["turn"] > 1
