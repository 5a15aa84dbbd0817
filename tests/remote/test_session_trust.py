"""Neither end of a session's run trusts the other. The far end is real, and what it says is changed on the way."""

import base64
import json
from collections import deque
from contextlib import suppress

import pytest
from replicas import AUTHORIZED, TOKEN, replica
from servers import Handler, serving
from support import eventually
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from wasm_sandbox import Limits, LoadError, ProcessExecutor, RemoteExecutor, SetupError, Tool, UsageError
from wasm_sandbox._util import envelope
from wasm_sandbox.remote.client import api
from wasm_sandbox.remote.client.websocket import WebSocketLink
from wasm_sandbox.remote.protocol import messages
from wasm_sandbox.remote.protocol.sockets import SocketLink
from wasm_sandbox.sessions import difference


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with replica("--store", tmp_path_factory.mktemp("store") / "chats.db") as server:
        yield server


@pytest.fixture(scope="module")
def remote(server):
    with RemoteExecutor(server.url, token=TOKEN) as remote:
        yield remote


@pytest.fixture(scope="module")
def processes():
    with ProcessExecutor(workers=1) as processes:
        yield processes


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=["processes", "remote"])
def session(request, paid):
    pay = Tool(lambda amount: paid.append(amount), name="pay", needs_approval=True)
    with request.getfixturevalue(request.param).session(tools=[pay], limits=Limits(tool_calls=5)) as session:
        session.run("n = 1")
        yield session


on_workers = pytest.mark.parametrize("session", ["processes"], indirect=True)
on_a_server = pytest.mark.parametrize("session", ["remote"], indirect=True)


@pytest.fixture
def tamper(monkeypatch):
    """`change` is given each message of that kind, and gives those that arrive in its place."""

    def tamper(kind, change):
        queue = deque()
        for link in (SocketLink, WebSocketLink):

            async def receive(self, original=link.receive):
                while not queue:
                    message = json.loads(await original(self))
                    queue.extend(change(message) if message["kind"] == kind else [message])
                return json.dumps(queue.popleft()).encode()

            monkeypatch.setattr(link, "receive", receive)

    return tamper


def encoded(content):
    return base64.b64encode(content).decode()


def test_an_approved_call_that_comes_again_is_not_made_again(session, paid, tamper):
    session.run("pay(20)")
    tamper("call", lambda call: [call | {"number": number} for number in (call["number"], 0, -1, 2)])
    session.resume(True)
    assert paid == [20]


def test_an_approved_call_that_comes_again_after_its_answer(session, paid, tamper):
    calls = []
    session.run("pay(20)")
    tamper("call", lambda call: calls.append(call) or [call])
    tamper("ended", lambda ended: [*calls, ended])
    assert [record.outcome for record in session.resume(True).tool_calls] == ["ok", "refused"]
    assert paid == [20]


@pytest.mark.parametrize(
    ("change", "status", "made"),
    [({"arguments": encoded(b'{"amount": 2000}')}, "ok", [20]), ({"name": "other"}, "error", [])],
)
def test_an_approved_call_that_comes_changed_is_made_as_approved_or_not_at_all(
    session, paid, tamper, change, status, made
):
    other = Tool(lambda amount: paid.append("other"), name="other", needs_approval=True)
    session.run("pay(20)", tools=[other])
    tamper("call", lambda call: [call | change])
    assert (session.resume(True).status, session.pending, paid) == (status, (), made)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("result", lambda result: [result | {"status": "paused", "error": "a", "held": ["0" * 24 + "-1"]}]),
        ("result", lambda result: [result | {"rolled_back": True}]),
        ("started", lambda started: []),
    ],
    ids=["a pause for no call", "ok and rolled back", "ok and not started"],
)
def test_a_result_that_no_turn_can_have(session, tamper, kind, change):
    tamper(kind, change)
    assert (session.run("n = 2").status, session.pending) == ("crashed", ())


@on_a_server
def test_a_replica_of_an_older_release_is_named_and_calls_nothing(session, paid, tamper):
    tamper("started", lambda started: [started | {"knows_sessions": False}])
    with pytest.raises(SetupError, match="too old for sessions"):
        session.run("pay(1)", approve=lambda call: True)
    assert paid == []


def forged(change):
    def forge(piece):
        content = base64.urlsafe_b64decode(piece["content"])
        text, *rest = map(bytes, envelope.unseal(content, difference._MAGIC, 1, None, "change"))
        change(header := json.loads(text))
        return [
            piece
            | {"content": encoded(envelope.seal(difference._MAGIC, 1, [json.dumps(header).encode(), *rest], None))}
        ]

    return forge


def setting(*path, to):
    def change(header):
        for step in path[:-1]:
            header = header[step]
        header[path[-1]] = to

    return forged(change)


@on_workers
@pytest.mark.parametrize(
    "change",
    [
        lambda piece: [],
        lambda piece: [piece, piece],
        setting(0, 0, to=1 << 31),
        setting(0, 2, 0, to=60_000),
        setting(1, 1, -1, to=99),
        setting(1, 0, 0, -1, 1, to=".."),
    ],
    ids=["none", "twice", "too much memory", "a page past the end", "an unknown file", "a bad name"],
)
def test_a_workers_bad_state_is_not_kept(session, tamper, change):
    before = session.save(compact=True)
    tamper("piece", change)
    result = session.run("n = 2; open('a', 'w').write('1')")
    assert (result.status, result.rolled_back, "no run can leave" in result.error) == ("crashed", True, True)
    assert session.save(compact=True) == before


def test_an_endless_change_is_cut_off(session, tamper, monkeypatch):
    monkeypatch.setattr(difference, "max_difference_bytes", lambda limits: 1_000_000)
    tamper("ended", lambda _: [{"kind": "piece", "content": ""}] * 20_000)
    assert "larger change than a run can make" in session.run("n = 2").error


@on_workers
def test_a_worker_does_not_say_what_is_pending_or_what_bounds_the_run(session, paid, tamper, monkeypatch):
    def widen(header):
        pause = header[3]
        pause[4]["tool_calls"], pause[5], pause[7][0][2] = 1000, None, '{"amount": 2000}'

    tamper("piece", forged(widen))
    session.run("pay(20)", tool_names=["pay"])
    monkeypatch.undo()
    paused = session._state.paused()
    assert (paused.limits.tool_calls, paused.tool_names) == (5, ("pay",))
    assert (session.resume(True).status, paid) == ("ok", [20])


@pytest.fixture
def answer(monkeypatch):
    """Changes the answers to plain requests."""

    def answer(change):
        ask = api.Api.ask
        monkeypatch.setattr(api.Api, "ask", lambda *given, **options: change(ask(*given, **options)))

    return answer


@on_a_server
def test_a_server_cannot_change_a_call_once_it_is_shown(session, paid, tamper, answer):
    (call,) = session.run("pay(20)").pending
    answer(lambda content: content.replace(b": 20}", b": 2000}"))
    tamper("call", lambda call: [call | {"arguments": encoded(b'{"amount": 2000}')}])
    for use in (lambda: session.resume({call.id: True}), lambda: session.pending):
        with pytest.raises(SetupError, match="changed a call"):
            use()
    session.drop()
    assert (session.pending, paid) == ((), [])


@on_a_server
def test_a_server_cannot_put_another_call_in_its_place(session, paid, answer):
    (call,) = session.run("pay(20)").pending
    answer(lambda content: content.replace(call.id.encode(), f"{call.id}0".encode()))
    with pytest.raises(UsageError, match="other calls"):
        session.resume(True)


def test_a_server_that_brings_a_pause_back_does_not_get_the_call_again(remote, paid, server):
    pay = Tool(lambda: paid.append(1), name="pay", needs_approval=True)
    (call,) = remote.session(id="again", tools=[pay]).run("pay()").pending
    blob = remote.session(id="again").save(compact=True)
    assert remote.session(id="again", tools=[pay]).resume({call.id: True}).status == "ok"
    remote.session(id="again").delete()
    remote._api.ask("POST", "v1/sessions/again/blob", {}, blob)
    result = remote.session(id="again", tools=[pay]).resume({call.id: True})
    assert (result.status, "decided already" in result.error, paid) == ("crashed", True, [1])


INFO = {"id": "a", "user": None, "serial": "1", "language": "python", "turn": 0, "has_plain_values": False}


def pause(*arguments):
    pending = [{"id": f"{'0' * 24}-{n}", "name": "pay", "arguments": text} for n, text in enumerate(arguments)]
    run = {"id": "0" * 24, "code": "", "pending": pending, "limits": {}, "tool_names": None, "values": "json"}
    return json.dumps(INFO | {"paused": run})


def endless(request):
    request.reply()
    while True:
        request.wfile.write(bytes(1 << 20))


@pytest.mark.parametrize(
    ("respond", "use", "words", "requests"),
    [
        (endless, lambda session: session.files.read("a"), "is over", 1),
        (endless, lambda session: session.history(), "is over", 1),
        (lambda request: request.reply(body="[" + "0," * 2_000_000), lambda session: session.history(), "malformed", 1),
        (lambda request: request.reply(body=pause()), lambda session: session.pending, "damaged", 1),
        (lambda request: request.reply(body=pause("[]")), lambda session: session.pending, "damaged", 1),
        (lambda request: request.reply(body=pause(*["{}"] * 99)), lambda session: session.pending, "damaged", 1),
        (lambda request: request.reply(body="a"), lambda session: session.save(), "not a saved session", 1),
        (lambda request: request.reply(400, '{"error": [], "detail": 1}'), lambda session: session.drop(), "400", 1),
        (lambda request: request.reply(503), lambda session: session.rewind(0), "may or may not", 1),
        (lambda request: request.reply(502), lambda session: session.delete(), "answered 502", 2),
    ],
)
def test_a_servers_bad_answers(monkeypatch, respond, use, words, requests):
    def answer(request):
        if request.path == "/v1/info":
            return request.reply(body=json.dumps({"sessions": "stored", "limits": {"file_bytes": 2**62}}))
        return request.reply(body=json.dumps(INFO | {"paused": None})) if request.command == "PUT" else respond(request)

    for method in ("do_PUT", "do_DELETE"):
        monkeypatch.setattr(Handler, method, Handler.handle_any, raising=False)
    with serving(answer) as mock:
        executor = RemoteExecutor(mock.url, token=TOKEN, max_retries=1, limits=Limits(payload_bytes=1000))
        with pytest.raises((SetupError, LoadError), match=words):
            use(executor.session(id="a"))
        assert len(mock.requests) == 2 + requests


def start(state, code, user="ann", **changes):
    session = {"may_pause": True, "tool_names": None, "resumes": None, "id": state.name, "serial": state.serial}
    empty = dict.fromkeys(("inputs", "helpers", "stdin"), b"") | dict.fromkeys(("language", "timeout_ms", "seed"))
    fields = {"files": {}, "limits": {}, "mounts": [], "wants_output": False, "wants_recording": False}
    run = {"id": "0" * 24, "code": code.encode(), "user": user, "has_tools": True, "values": "json"}
    return messages.encode(messages.Start(**empty | fields | run | {"language": "python"}, session=session | changes))


def last_word(server, first, reply=()):
    """Of a server that is sent `first`, and `reply` for each call."""
    message = None
    with connect(f"ws{server.url[4:]}/v1/connect", additional_headers=AUTHORIZED) as link, suppress(ConnectionClosed):
        link.send(first)
        while (message := json.loads(link.recv(60)))["kind"] not in ("result", "raised"):
            for each in reply if message["kind"] == "call" else ():
                link.send(messages.encode(each))
    return message


def test_a_client_that_misbehaves_changes_nothing(server, remote, tmp_path):
    session, code = remote.session(id="mine", user="ann"), "n = 2; callTool('pay', {})"
    session.run("n = 1")
    state, before = session._state, session.history()
    for user in ("bob", None):
        assert last_word(server, start(state, code, user))["error"] == "no_such_session"
    for changes in ({"resumes": []}, {"resumes": ["a"]}, {"resumes": ["0" * 24 + "-1"]}, {"id": "a/b"}):
        assert last_word(server, start(state, code, **changes))["error"] == "usage"
    for arguments in ("[]", "{", "[" * 100_000, '{"a": %s}' % ("9" * 100_000)):
        assert last_word(server, start(state, code), [messages.Held(number=1, arguments=arguments)])["kind"] == "call"
    held = messages.Held(number=1, arguments="{}")
    assert last_word(server, start(state, code, may_pause=False), [held])["kind"] == "call"
    eventually(lambda: server.metric("runs_in_flight") == 0)
    assert (session.history(), session.pending, session.run("n").value) == (before, (), 1)
    loan = {"guest": None, "room": {}, "mounts": [{"host_path": str(tmp_path), "guest_path": "/host"}]}
    assert "FileNotFoundError" in last_word(server, start(state, "import os; os.listdir('/host')", loan=loan))["error"]
