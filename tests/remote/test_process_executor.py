import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from replicas import read, workers
from support import FOREVER, eventually, python

from wasm_sandbox import AuditLog, ClosedError, CodePolicy, Limits, Mount, ProcessExecutor, SetupError, Tool, UsageError
from wasm_sandbox.cli.main import main
from wasm_sandbox.remote.client import relayed
from wasm_sandbox.remote.protocol import connection


@pytest.fixture
def executor():
    with ProcessExecutor(workers=1) as executor:
        assert executor.run("1").value == 1
        yield executor
    assert workers() == []


def test_a_worker_has_os_limits_and_no_environment(monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    with ProcessExecutor(workers=1, tools=[os.getpid]) as executor:
        assert executor.run("getpid()").value == os.getpid()
        (worker,) = workers()
        assert read(f"/proc/{worker}/environ") == ""
        limits = {row[:25].strip(): row[25:].split()[1] for row in read(f"/proc/{worker}/limits").splitlines()}
        assert (limits["Max core file size"], limits["Max open files"]) == ("0", "512")
        assert limits["Max data size"].isdecimal()
        assert "NoNewPrivs:\t1" in read(f"/proc/{worker}/status")


def test_a_worker_that_dies_in_a_run_is_replaced(executor):
    (worker,) = workers()
    result = executor.run("die()\n" + FOREVER, tools=[Tool(lambda: os.kill(worker, signal.SIGKILL), name="die")])
    assert result.status == "crashed"
    assert result.error == "The run was lost with its worker process: it died. These tool calls did happen: die"
    assert executor.run("2").value == 2


def test_a_worker_that_died_while_idle_costs_no_run(executor):
    os.kill(*workers(), signal.SIGKILL)
    eventually(lambda: not workers())
    assert executor.run("2").value == 2


@pytest.mark.parametrize(("timeout", "status"), [(0.5, "timeout"), (None, "crashed")])
def test_a_worker_that_hangs_is_replaced(monkeypatch, timeout, status):
    monkeypatch.setattr(relayed, "GRACE_SECONDS", 0.2)
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 5)
    with ProcessExecutor(workers=1) as executor:
        freeze = Tool(lambda: os.kill(*workers(), signal.SIGSTOP), name="freeze")
        assert executor.run("freeze()\n" + FOREVER, tools=[freeze], limits=Limits(timeout=timeout)).status == status
        assert workers() == []
        assert executor.run("2").value == 2


def test_runs_queue_for_the_workers():
    both = threading.Barrier(2, timeout=60)
    with ProcessExecutor(workers=2, tools=[Tool(lambda: both.wait(), name="meet")]) as executor:
        with ThreadPoolExecutor(6) as threads:
            assert sorted(threads.map(lambda _: executor.run("meet()").value, range(6))) == [0, 0, 0, 1, 1, 1]
        assert len(workers()) == 2


def test_a_run_may_ask_for_more_than_the_workers_have_room_for(executor):
    assert executor.run("len(bytearray(1500 << 20))", limits=Limits(memory_bytes=2000 << 20)).value == 1500 << 20


def test_limits_past_what_the_os_can_count(executor):
    assert executor.run("1", limits=Limits(output_bytes=2**63 - 1)).value == 1


def test_the_sandboxs_options_hold(tmp_path):
    (tmp_path / "data").mkdir()
    options = {"packages": ["python-dateutil"], "precheck": CodePolicy(max_characters=200)}
    log = AuditLog(tmp_path / "audit.jsonl", full=True)
    with ProcessExecutor(mounts=[Mount(tmp_path / "data", "/data", "rw")], **options) as executor:
        assert executor.run("import dateutil\nopen('/data/a', 'w').write('hi')").value == 2
        assert executor.run("1" * 300).status == "rejected"
        assert executor.run("1 + 1", language="js").value == 2
    assert (tmp_path / "data" / "a").read_text() == "hi"
    with ProcessExecutor(audit=log, tools=[os.getpid]) as executor:
        executor.run("import random\ngetpid() + random.random()", user="ann")
    record = json.loads((tmp_path / "audit.jsonl").read_text())
    assert (record["user"], record["status"]) == ("ann", "ok")
    assert main(["replay", str(tmp_path / "audit.jsonl")]) == 0


def test_bad_options_are_raised():
    with pytest.raises(UsageError, match="workers"):
        ProcessExecutor(workers=0)
    with (
        ProcessExecutor(preload=["no_such_module"]) as executor,
        pytest.raises((UsageError, SetupError), match="no_such"),
    ):
        executor.run("1")


def test_closing_cancels_runs(executor):
    started = threading.Event()
    with ThreadPoolExecutor() as threads:
        run = threads.submit(executor.run, "print(1)\n" + FOREVER, on_output=lambda *_: started.set())
        assert started.wait(60)
        executor.close()
        assert run.result().status == "cancelled"
    with pytest.raises(ClosedError):
        executor.run("1")


def test_workers_end_with_a_parent_that_is_killed():
    finished = python(
        """
        import os
        from replicas import workers
        from wasm_sandbox import ProcessExecutor
        def die():
            print(*workers(), flush=True)
            os.kill(os.getpid(), 9)
        ProcessExecutor().run("die()", tools=[die])
        """,
    )
    worker = int(finished.stdout)
    eventually(lambda: not read(f"/proc/{worker}/cmdline"))


def test_a_forked_process_gets_workers_of_its_own():
    finished = python(
        """
        import os, sys
        from wasm_sandbox import ProcessExecutor
        executor = ProcessExecutor(workers=1)
        executor.run("1")
        if not (child := os.fork()):
            print(executor.run("2").value)
            sys.exit()
        os.waitpid(child, 0)
        print(executor.run("3").value)
        """
    )
    assert finished.stdout.split() == ["2", "3"], finished.stderr
