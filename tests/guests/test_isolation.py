import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import RAW

from wasm_sandbox import Sandbox, Tool, ToolCall, ToolError
from wasm_sandbox.engine.spares import Spares
from wasm_sandbox.guests import cpython


def test_nothing_outlives_a_run(value):
    for _ in range(3):
        assert value("import json, os\n[hasattr(json, 'mark'), 'mine' in globals(), os.listdir()]") == [
            False,
            False,
            [],
        ]
        value("import json\njson.mark = mine = 1\nopen('a', 'w')\nNone")


def test_a_restored_instance_equals_the_image_byte_for_byte(sandbox, monkeypatch):
    guest = cpython.DRIVER.load()
    spares = Spares(guest.program, guest.image)
    monkeypatch.setattr(guest, "spares", spares)
    code = "import tomllib\nkept = secret * 9999\nprint(secret, end='')\nopen('a', 'w').write(secret)"
    assert sandbox.run(code, inputs={"secret": "hunter2"}).is_success
    sandbox.close()
    instance = spares.take()
    if not instance.fuel_used:
        pytest.skip("this system cannot tell which pages were written, so it never reuses an instance")
    assert instance.memory.read(0, instance.memory.size) == guest.image.memory
    assert instance.get_globals() == guest.image.globals
    instance.close()


def test_the_hosts_environment_is_not_there(value):
    assert value("import os\n[dict(os.environ), os.listdir('/')]") == [
        {"HOME": "/work", "TMPDIR": "/tmp", "USER": "sandbox"},
        ["dev", "python", "runner", "tmp", "work"],
    ]


def test_there_is_no_network(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            code = f"import _socket\n_socket.socket(type=_socket.{kind.name}).connect({server.getsockname()})"
            assert "PermissionError" in sandbox.run(code).error
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "message",
    [
        "b''",
        "b'\\x63'",
        "b'\\x02'",
        "struct.pack('<BHII', 0, 1, 0, 0)",
        "b'\\x01\\x07text'",
        "struct.pack('<BIqH', 2, 1, -1, 500)",
        "struct.pack('<Bq', 3, -1)",
        "struct.pack('<BB?i', 5, 0, True, 0) + b'[' * 100000",
        "struct.pack('<BB?i', 5, 0, True, 0) + b'1e999'",
        "struct.pack('<BB?i', 5, 0, True, 0) + b'\"\\\\ud800\"'",
        "struct.pack('<BB?i', 5, 0, True, 0) + b'1'",
    ],
)
def test_a_message_outside_the_protocol_ends_only_that_run(sandbox, caplog, message):
    result = sandbox.run(f"{RAW}\ntry: wit_world.call({message})\nexcept BaseException: print('caught')")
    assert (result.status, result.stdout, caplog.records) == ("crashed", "", [])
    assert sandbox.run("1").value == 1


def test_a_guest_cannot_flood_the_host_with_calls_in_flight(sandbox):
    release = threading.Event()

    def hold():
        release.wait()

    code = f"{RAW}\nfor n in range(999): wit_world.call(struct.pack('<BIqH', 2, n, 0, 4) + b'hold{{}}')"
    result = sandbox.run(code, tools=[hold], user="flooder")
    release.set()
    assert (result.status, len(result.tool_calls)) == ("crashed", 32)


def test_eight_threads_see_only_their_own_answers_and_errors():
    def fail(n: int, call: ToolCall):
        raise ToolError(f"{call.user} {n}")

    def crash():
        raise KeyError

    users = [f"user{number}" for number in range(8)]
    tools = [fail, crash, *(Tool(lambda n, user=user: f"{user} {n}", name="mine", user=user) for user in users)]
    code = "print(mine(n))\ntry: crash() if n % 50 == 0 else None\nexcept ToolError: pass\nfail(n)"

    def work(user):
        for n in range(500):
            result = sandbox.run(code, user=user, inputs={"n": n})
            assert result.stdout == f"{user} {n}\n"
            assert result.error.endswith(f"ToolError: {user} {n}")
            assert {record.call.user for record in result.tool_calls} == {user}

    with Sandbox(tools=tools) as sandbox, ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, users))) == 8
