import threading

import pytest
from support import FOREVER

from wasm_sandbox import CodeExecutionRequest, Limits, Tool
from wasm_sandbox._util.deadline import Deadline
from wasm_sandbox.engine.cores import cores
from wasm_sandbox.run import run


@pytest.fixture
def one_core(monkeypatch):
    monkeypatch.setattr(cores, "_count", 1)


def test_runs_that_compute_take_turns_and_their_waits_do_not_count(sandbox, one_core, monkeypatch):
    deadlines = []
    monkeypatch.setattr(run, "Deadline", lambda cancel: deadlines.append(Deadline(cancel)) or deadlines[-1])
    results = list(sandbox.run_many([CodeExecutionRequest(FOREVER, limits=Limits(timeout=0.3))] * 6))
    assert [result.status for result in results] == ["timeout"] * 6
    assert sum(deadline.suspended_seconds > 0 for deadline in deadlines) >= 5
    assert all(
        result.usage.seconds >= 0.29 + each.suspended_seconds for result, each in zip(results, deadlines, strict=True)
    )
    assert not (cores.running or cores._holders or cores._waiting)


def test_runs_that_call_the_host_take_turns_too(sandbox, one_core, monkeypatch):
    deadlines = []
    monkeypatch.setattr(run, "Deadline", lambda cancel: deadlines.append(Deadline(cancel)) or deadlines[-1])
    request = CodeExecutionRequest("import time\nwhile True: time.time()", limits=Limits(timeout=0.3))
    assert [result.status for result in sandbox.run_many([request] * 6)] == ["timeout"] * 6
    assert sum(deadline.suspended_seconds > 0 for deadline in deadlines) >= 5


def test_a_run_that_waits_for_a_tool_gives_up_its_core(sandbox, one_core):
    together = threading.Barrier(4)
    code = "for _ in range(2):\n    sum(i for i in range(10**6))\n    meet()"
    request = CodeExecutionRequest(code, tools=[Tool(lambda: together.wait(60), name="meet")])
    assert [result.error for result in sandbox.run_many([request] * 4)] == [None] * 4


def test_a_run_that_waits_for_a_core_can_be_cancelled(sandbox, one_core, monkeypatch):
    monkeypatch.setattr("wasm_sandbox.engine.cores.SLICE_SECONDS", 1e6)
    cancel, wait = threading.Event(), cores._wait
    monkeypatch.setattr(cores, "_wait", lambda *arguments: cancel.set() or wait(*arguments))
    request = CodeExecutionRequest(FOREVER, cancel=cancel, limits=Limits(timeout=None, fuel=2**62))
    assert [result.status for result in sandbox.run_many([request] * 3)] == ["cancelled"] * 3
