"""The bytes under the messages: a worker's frames, and a server's WebSocket frames, arriving in any pieces.

Oracle: the messages that were sent arrive whole and in order, up to the first that is too large. Any other bytes give
messages within the limit, the same however they are cut up, and then Lost.
"""

import struct

from choices import Choices, random_inputs

from targets._documents import damaged, in_pieces
from targets._loop import run
from wasm_sandbox.remote.client.websocket import WebSocketLink
from wasm_sandbox.remote.protocol.connection import Lost
from wasm_sandbox.remote.protocol.sockets import SocketLink

SOCKETS, WEBSOCKET = COVERS = ["wasm_sandbox/remote/protocol/sockets.py", "wasm_sandbox/remote/client/websocket.py"]
FAULTS = [
    (SOCKETS, "if size > self.max_bytes:", "if False:"),
    (SOCKETS, "while len(self._buffer) < size:", "if len(self._buffer) < size:"),
    (WEBSOCKET, "self._pieces.clear()", "pass"),
]
LONGEST, MAX_BYTES = 64, 10
TEXT, BINARY, MORE, PING, PONG, LAST = 1, 2, 0, 9, 10, 0x80


class Arriving:
    """Stands in for a socket, and for httpx's stream."""

    def __init__(self, pieces):
        self._left = pieces[::-1]

    def setblocking(self, flag):
        pass

    def gettimeout(self):
        return 0

    def recv(self, size):
        return self._left.pop() if self._left else b""

    async def read(self, size, timeout):
        return self.recv(size)

    async def write(self, content):
        pass


def worker_link(pieces):
    link = SocketLink(Arriving(pieces))
    link.max_bytes = MAX_BYTES
    return link


def worker_frames(message, choices):
    return struct.pack("<Q", len(message)) + message


def server_link(pieces):
    link = WebSocketLink(MAX_BYTES)
    link._stream = Arriving(pieces)
    return link


def server_frames(message, choices):
    parts, frames = in_pieces(Choices(choices.chunk(2)), message) or [b""], []
    for number, part in enumerate(parts, 1):
        kind = (choices.pick([BINARY, TEXT]) if number == 1 else MORE) | LAST * (number == len(parts))
        frames += [bytes([kind, len(part)]), part]
        if choices.one_in(4):
            frames.append(bytes([choices.pick([PING, PONG]) | LAST, 0]))
    return b"".join(frames)


def seeds():
    return random_inputs(60, LONGEST)


async def received(link):
    messages = []
    try:
        while True:
            messages.append(await link.receive())
    except Lost:
        return messages


def check(data):
    choices = Choices(data)
    make_link, as_frames = choices.pick([(worker_link, worker_frames), (server_link, server_frames)])
    messages = [choices.chunk(MAX_BYTES + 1) for _ in range(1 + choices.below(3))]
    content = b"".join(as_frames(message, choices) for message in messages)
    if choices.flag():
        content = damaged(choices, content)
        expected = run(received(make_link([content])))
        assert all(len(message) <= MAX_BYTES for message in expected)
    else:
        expected = messages[: next((n for n, message in enumerate(messages) if len(message) > MAX_BYTES), None)]
    assert run(received(make_link(in_pieces(choices, content)))) == expected
