"""How RemoteExecutor opens its WebSocket, and what it says of servers that refuse or misbehave."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from replicas import TOKEN
from servers import serving
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from wasm_sandbox import RemoteExecutor, SetupError
from wasm_sandbox.remote.protocol import connection
from wasm_sandbox.remote.protocol.messages import MAX_REQUEST_HEADER


@contextmanager
def websocket_server(act, headers=()):
    """Calls `act` once a client has asked for a run. `headers` replace those of its answer to the handshake."""

    def handle(peer):
        with suppress(ConnectionClosed):
            peer.recv()
            act(peer)
            peer.recv()

    def set_headers(peer, request, response):
        for name, value in [(MAX_REQUEST_HEADER, "1000000"), *headers]:
            response.headers.pop(name, None)
            response.headers[name] = value

    with serve(handle, "127.0.0.1", 0, process_response=set_headers, close_timeout=0.1) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"


def assert_unusable(url, words):
    with RemoteExecutor(url, token=TOKEN, max_retries=0) as remote, pytest.raises(SetupError, match=words):
        remote.run("1")


@pytest.mark.parametrize(
    ("status", "words"), [(307, "answered 307"), (404, "Check the URL"), (502, "proxy answered 502")]
)
def test_a_plain_answer_is_reported_and_no_redirect_followed(status, words):
    with serving(lambda request: request.reply(status, "no", location="/elsewhere")) as server:
        assert_unusable(f"{server.url}/base", words)
        (request,) = server.requests
    assert request.path == "/base/v1/connect"
    assert (request.headers["host"], request.headers["authorization"]) == (server.host, f"Bearer {TOKEN}")


def test_a_wait_past_the_queue_timeout_is_not_begun():
    with (
        serving(lambda request: request.reply(429, retry_after="3600")) as server,
        RemoteExecutor(server.url, token=TOKEN) as remote,
    ):
        assert (remote.run("1").status, len(server.requests)) == ("rejected", 1)


def test_no_code_is_sent_after_a_wrong_handshake():
    asked = []
    with websocket_server(asked.append, [("Sec-WebSocket-Accept", "wrong")]) as url:
        assert_unusable(url, "handshake is wrong")
    assert not asked


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda peer: peer.close(), "closed the connection"),
        (lambda peer: peer.socket.shutdown(socket.SHUT_RDWR), "connection broke"),
    ],
)
def test_a_loss_says_what_the_server_did(act, words):
    with websocket_server(act) as url:
        assert_unusable(url, words)


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 0.01)
    with websocket_server(lambda peer: None) as url:
        assert_unusable(url, "stopped answering")
