"""Whatever fails or hangs around a run, its caller gets an answer, and other runs keep their deadlines."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import FOREVER, eventually

from wasm_sandbox import AuditLog, Sandbox, SetupError, Tool
from wasm_sandbox.engine import instance
from wasm_sandbox.engine.spares import Spares
from wasm_sandbox.engine.threads import guest_threads
from wasm_sandbox.executors import observe_calls
from wasm_sandbox.run import scheduler
from wasm_sandbox.run.execution import Execution


def fail(*_, **__):
    raise MemoryError("planted")


@pytest.mark.parametrize(("owner", "name"), [(Spares, "take"), (Execution, "__init__"), (Execution, "_result")])
def test_queued_runs_answer_when_each_fails_to_start_or_end(monkeypatch, owner, name):
    with Sandbox(max_concurrency=1) as sandbox, ThreadPoolExecutor(4) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, fail)
            runs = [pool.submit(sandbox.run, "1") for _ in range(4)]
            assert [type(run.exception()) for run in runs] == [MemoryError] * 4
        assert sandbox.run("2").value == 2


def test_queued_runs_answer_when_putting_an_instance_away_fails(monkeypatch, caplog):
    monkeypatch.setattr(Spares, "give_back", lambda _, used: used.close() or fail())
    with Sandbox(max_concurrency=1) as sandbox:
        assert [result.value for result in sandbox.run_many(["1", "2", "3"], concurrency=3)] == [1, 2, 3]
    assert len(caplog.records) == 3


def test_a_run_with_no_thread_answers(sandbox, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch, pytest.raises(SetupError, match="no thread"):
        patch.setattr(guest_threads, "submit", refuse)
        sandbox.run("1")
    assert sandbox.run("2").value == 2


def test_close_waits_for_a_run_that_is_held_up_and_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(scheduler, "PATIENCE_SECONDS", 0.01)
    is_held, may_go_on = threading.Event(), threading.Event()
    log = AuditLog(tmp_path / "log", redact=lambda record: is_held.set() or (may_go_on.wait() and record))
    with ThreadPoolExecutor() as pool:
        sandbox = Sandbox(audit=log)
        pool.submit(sandbox.run, "1")
        is_held.wait()
        closing = pool.submit(sandbox.close)
        eventually(lambda: "still waiting" in caplog.text)
        assert not closing.done()
        may_go_on.set()
        closing.result()
        assert (tmp_path / "log").read_text().count("\n") == 1


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_tool_can_close_its_own_sandbox(timeout):
    closed = threading.Event()
    sandbox = Sandbox(tools=[Tool(lambda: sandbox.close() or closed.set(), name="stop", timeout=timeout)])
    assert sandbox.run(f"stop()\n{FOREVER}").status == "cancelled"
    assert closed.wait(30)


@pytest.mark.parametrize("tool_timeout", [None, 0.01])
def test_an_observer_that_hangs_holds_up_no_other_deadline(sandbox, tool_timeout):
    is_held, may_go_on = threading.Event(), threading.Event()

    def watched_run():
        with observe_calls(lambda call: lambda record, answer: is_held.set() or may_go_on.wait()):
            slow = Tool(lambda: may_go_on.wait(), name="slow", timeout=tool_timeout)
            return sandbox.run("slow()", tools=[slow], timeout_ms=300)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(watched_run)
        try:
            is_held.wait()
            assert sandbox.run(FOREVER, timeout_ms=20).status == "timeout"
        finally:
            may_go_on.set()
        assert first.result().tool_calls[0].outcome == "abandoned"


def test_an_observer_that_raises_loses_no_answer(sandbox, caplog):
    with observe_calls(lambda call: fail):
        assert sandbox.run("f()", tools=[Tool(lambda: 1, name="f")]).value == 1
    assert "planted" in caplog.text


def test_a_failure_to_reset_a_spare_costs_no_later_run(sandbox, monkeypatch, caplog):
    monkeypatch.setattr(Spares, "_reset_all", lambda _: 1 / 0)
    monkeypatch.setattr("wasm_sandbox.engine.rewinder.page_faults", fail)
    assert [sandbox.run(f"{n}").value for n in range(3)] == [0, 1, 2]
    eventually(lambda: "ZeroDivisionError" in caplog.text)


def test_ctrl_c_before_a_run_has_its_thread_does_not_block_the_session(sandbox, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    session = sandbox.session()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(guest_threads, "submit", interrupt)
        session.run("1")
    assert session.run("2").value == 2


def test_a_cancelled_run_leaves_the_queue_at_once():
    started, cancel = threading.Event(), threading.Event()
    cancel.set()
    with ThreadPoolExecutor() as pool, Sandbox(max_concurrency=1) as sandbox:
        pool.submit(sandbox.run, f"print()\n{FOREVER}", on_output=lambda *_: started.set())
        started.wait()
        assert sandbox.run("1", cancel=cancel).status == "cancelled"
        eventually(lambda: not sandbox._scheduler._queue)
        assert sandbox._scheduler._active


def test_a_cancel_event_that_hangs_holds_up_no_other_deadline(sandbox):
    is_running, is_held, may_go_on = threading.Event(), threading.Event(), threading.Event()

    class Slow(threading.Event):
        def is_set(self):
            is_on_its_own_thread = getattr(instance._this_thread, "instance", None) is not None
            return is_running.is_set() and not is_on_its_own_thread and (is_held.set() or may_go_on.wait())

    with ThreadPoolExecutor() as pool:
        first = pool.submit(sandbox.run, f"print()\n{FOREVER}", cancel=Slow(), on_output=lambda *_: is_running.set())
        try:
            is_held.wait()
            assert sandbox.run(FOREVER, timeout_ms=20).status == "timeout"
        finally:
            may_go_on.set()
        assert first.result().status == "cancelled"
