"""Clients that stall, drip or never read, on plain sockets, and the servers that they are tried on."""

import http.client
import json
import select
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from replicas import TOKEN, Replica
from support import environment, eventually

TIMEOUT = 1.5
# Far longer than any wait should be.
PATIENCE = 60
WITH_TOKEN = f"authorization: Bearer {TOKEN}"
HTTP2_OFFER = ("connection: upgrade", "upgrade: h2c")


@contextmanager
def started(*arguments, descriptors=1024):
    """The command must end cleanly at SIGTERM, having logged no fault."""
    program = (
        f"import resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, ({descriptors}, {descriptors}));"
        "from wasm_sandbox.cli.main import main; sys.exit(main())"
    )
    command, env = [sys.executable, "-c", program, *map(str, arguments)], environment({"WASM_SANDBOX_TOKEN": TOKEN})
    with tempfile.NamedTemporaryFile() as file, subprocess.Popen(command, env=env, stderr=file) as process:
        log = Path(file.name).read_text
        try:
            while "\n" not in log().partition("Serving on ")[2]:
                assert process.poll() is None, log()
                time.sleep(0.02)
            yield Replica(process, log().partition("Serving on ")[2].split()[0])
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
        assert "Traceback" not in log() and "ASGI" not in log(), log()


def connect(server, content=b""):
    client = socket.socket()
    # So that the kernel does not read an answer in the client's stead.
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
    client.settimeout(PATIENCE)
    client.connect(("127.0.0.1", httpx.URL(server.url).port))
    client.sendall(content)
    return client


def request(line, *headers, body=b"", length=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = [f"{line} HTTP/1.1", "host: localhost", f"content-length: {length or len(body)}", *headers]
    return "\r\n".join([*head, "", ""]).encode() + body


def is_cut_off(client):
    """Whether the server has closed or reset the connection. It reads nothing."""
    return client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != b"\x01"


def wait_until_cut_off(client, drip=b""):
    """Gives what the client could still read."""

    def has_ended():
        time.sleep(0.1)
        with suppress(ConnectionError):
            client.sendall(drip)
        return is_cut_off(client)

    with client:
        eventually(has_ended)
        with suppress(ConnectionError):
            return client.recv(1 << 16)
        return b""


def status_of(client):
    """Waits for the answer to begin, and reads none of it."""
    return int(client.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)[9:])


def has_answer(client):
    return bool(select.select([client], [], [], 0)[0])


def send_slowly(client, content, seconds):
    step = len(content) // int(seconds / 0.05) + 1
    for start in range(0, len(content), step):
        client.sendall(content[start : start + step])
        time.sleep(0.05)


def read_slowly(stream, seconds):
    """Reads some 300 KiB a second for that long, and then the rest."""
    pieces = []
    for _ in range(int(seconds / 0.05)):
        pieces.append(stream.read(16 << 10))
        time.sleep(0.05)
    return b"".join(pieces) + stream.read()


def answer_of(client, *, slow_seconds=0):
    with http.client.HTTPResponse(client) as response:
        response.begin()
        return response.status, read_slowly(response, slow_seconds)


def all_at_once(jobs):
    """Each of these mostly waits. Gives each one's result, by its name."""
    with ThreadPoolExecutor(len(jobs)) as threads:
        futures = {name: threads.submit(job) for name, job in jobs.items()}
    for name, future in futures.items():
        if error := future.exception():
            error.add_note(f"in: {name}")
    return {name: future.result() for name, future in futures.items()}


def stalling_requests(line, *headers):
    """What each sends at first, what it then drips, and how the server's last words begin."""
    head = request(line, WITH_TOKEN, *headers, length=100_000)
    chunked = head.replace(b"content-length: 100000", b"transfer-encoding: chunked")
    stranger = request(line, *headers, length=100_000)
    late, refused = b"HTTP/1.1 408", b"HTTP/1.1 401"
    return {
        "silent": (b"", b"", b""),
        "half a head": (head[:30], b"", b""),
        "dripping head": (head[:-2] + b"a: ", b"a", b""),
        "idle after an answer": (request(line), b"", refused),
        "half a second head": (request(line) + head[:30], b"", refused),
        "dripping second head": (request(line) + head[:-2] + b"a: ", b"a", refused),
        "too many headers": (request(line, *["a: b"] * 300), b"", b"HTTP/1.1 400"),
        "no body": (head, b"", late),
        "fast start, then nothing": (head + b" " * 90_000, b"", late),
        "dripping body": (head, b" ", late),
        "dripping chunks": (chunked, b"1\r\n \r\n", late),
        "stalled after offering HTTP/2": (request(line, WITH_TOKEN, *headers, *HTTP2_OFFER, length=9), b"", late),
        "no token, stalled": (stranger + b" ", b"", refused),
        "no token, dripping": (stranger, b" " * 200, refused),
    }


def assert_all_are_cut_off(server, cases):
    def job(first, drip):
        return lambda: wait_until_cut_off(connect(server, first), drip)[:12]

    found = all_at_once({name: job(first, drip) for name, (first, drip, _) in cases.items()})
    # A reset, which follows a drip to a closed socket, may take the last words with it.
    assert [name for name, (_, drip, last) in cases.items() if found[name] not in (last, b"" if drip else last)] == []


def resident_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) >> 10
