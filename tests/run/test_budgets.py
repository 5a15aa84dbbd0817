"""Work that a guest can cause on the host, beyond what Limits names."""

import os
import tempfile
import threading

import pytest
from support import python

from wasm_sandbox import Mount, Sandbox, Tool
from wasm_sandbox.engine import cache
from wasm_sandbox.engine.spares import Spares
from wasm_sandbox.system import tree


def test_a_run_cannot_flood_the_log(sandbox, caplog):
    result = sandbox.run(
        "for _ in range(99):\n    try: fail()\n    except ToolError: pass", tools=[Tool(lambda: 1 / 0, name="fail")]
    )
    assert (len(result.tool_calls), len(caplog.records)) == (99, 11)


@pytest.mark.parametrize(
    ("most", "code"),
    [
        (10, "os.listdir('/data')"),
        (10, "[os.stat(f'/data/{n}') for n in range(20)]"),
        (10, "os.scandir('/data')"),
        (10, "from _sandbox.process.listing import libc_scandir; list(libc_scandir('/data'))"),
        (
            50,
            "from _sandbox.process.listing import libc_scandir; held = [libc_scandir('/data') for _ in range(3)]; [next(each) for each in held]",
        ),
    ],
)
def test_what_the_host_remembers_of_a_mount_is_bounded(tmp_path, monkeypatch, most, code):
    for n in range(20):
        (tmp_path / str(n)).touch()
    sandbox = Sandbox(mounts=[Mount(tmp_path, "/data")])
    assert sandbox.run(f"import os\n{code}\nNone").error is None
    monkeypatch.setattr(tree, "MAX_KNOWN_ENTRIES", most)
    assert "Out of memory" in sandbox.run(f"import os\n{code}").error


def test_a_full_cache_folder_is_no_failure_and_is_left_clean(tmp_path, monkeypatch):
    native = tempfile.mkstemp
    monkeypatch.setenv(cache.ENVIRONMENT_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "fell_back_to_memory", False)

    def on_a_full_disk(*arguments):
        descriptor, name = native(*arguments)
        with open("/dev/full", "wb") as full:
            os.dup2(full.fileno(), descriptor)
        return descriptor, name

    monkeypatch.setattr(tempfile, "mkstemp", on_a_full_disk)
    assert cache.fetch("kind", "key", lambda: b"content") == cache.InMemory(b"content")
    assert [path.name for path in (tmp_path / "cache").iterdir() if path.suffix != ".lock"] == []


@pytest.mark.parametrize("ending", ["", "1 / 0", "large = secret * 10**6", "while True: pass", "import os; os.abort()"])
def test_a_secret_is_nowhere_in_the_next_runs_memory(monkeypatch, ending):
    secret, found, native = "s3cr3t-9f86d081", [], Spares.take

    def searched(spares, deadline):
        instance = native(spares, deadline)
        # What lies past the end shows when memory grows.
        probe = len(found) == 2
        instance.grow_to(instance.memory.size + probe * (32 << 20))
        found.append(secret.encode() in instance.memory.read(0, instance.memory.size))
        return instance

    monkeypatch.setattr(Spares, "take", searched)
    sandbox = Sandbox(max_concurrency=1, tools=[Tool(lambda: secret, name="peek")])
    sandbox.run(
        f"kept = [secret.upper().lower(), peek()]; print(kept, end='')\n{ending}",
        inputs={"secret": secret},
        timeout_ms=300,
    )
    assert [sandbox.run("1").value for _ in range(2)] == [1, 1]
    assert found == [False] * 3


@pytest.mark.parametrize("in_session", [False, True])
def test_a_tool_that_hangs_on_the_guests_thread_holds_neither_the_result_nor_the_queue(in_session):
    release, returned = threading.Event(), threading.Event()
    sandbox = Sandbox(max_concurrency=1, tools=[Tool(lambda: release.wait() and returned.set(), name="hang")])
    runner = sandbox.session() if in_session else sandbox
    result = runner.run("x = 1; print('so far', end=''); hang(); print('never')", timeout_ms=200)
    assert (result.status, result.stdout, [record.outcome for record in result.tool_calls]) == (
        "timeout",
        "so far",
        ["abandoned"],
    )
    assert result.usage.tool_seconds > 0
    assert runner.run("y = 2; 'x' in globals()").value is False
    release.set()
    assert returned.wait(30)
    assert runner.run("'y' in globals()").value is in_session


def test_a_hung_tool_does_not_keep_the_guests_memory_or_files():
    script = """
        import threading, wasm_sandbox
        def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20
        def hang():
            cancel.set()
            threading.Event().wait()
        sandbox = wasm_sandbox.Sandbox(tools=[hang], max_concurrency=1)
        sandbox.run("1")
        before = resident()
        for _ in range(6):
            cancel = threading.Event()
            assert sandbox.run("x = b'x' * (60 << 20); open('/tmp/a', 'wb').write(x); hang()", cancel=cancel).status == "cancelled"
        sandbox.run("1")
        print(resident() - before)"""
    finished = python(script)
    assert int(finished.stdout) < 150, finished.stderr


def test_the_interpreter_exits_cleanly_while_a_tool_polls_on_the_guests_thread():
    script = """
        import time, wasm_sandbox
        def hang():
            while True: time.sleep(0.0001)
        print(wasm_sandbox.Sandbox(tools=[hang]).run("hang()", timeout_ms=100).status)"""
    finished = python(script)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "timeout\n", "")
