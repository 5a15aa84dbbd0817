import asyncio
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import FOREVER

from wasm_sandbox import ClosedError, Limits, Sandbox, Tool, Toolbox, ToolError, UsageError
from wasm_sandbox.run.world import RunWorld


@pytest.mark.parametrize("code", [FOREVER, "import time; time.sleep(999)"])
def test_cancel(sandbox, code):
    cancel = threading.Event()
    result = sandbox.run(f"print(1)\n{code}", cancel=cancel, on_output=lambda *_: cancel.set())
    assert (result.status, result.stdout) == ("cancelled", "1\n")


def test_a_run_that_is_cancelled_already_does_nothing(sandbox):
    cancel = threading.Event()
    cancel.set()
    result = sandbox.run("print(1)", cancel=cancel)
    assert (result.status, result.stdout) == ("cancelled", "")


def test_one_runs_timeout_stops_no_other(sandbox):
    with ThreadPoolExecutor() as pool:
        long = pool.submit(
            sandbox.run, "import time\nend = time.time() + 0.6\nwhile time.time() < end: sum(range(9999))"
        )
        assert [sandbox.run(FOREVER, timeout_ms=30).status for _ in range(5)] == ["timeout"] * 5
        assert long.result().status == "ok"


def test_max_concurrency_queues_and_queueing_is_not_timed():
    inside, most = [], []

    def work():
        inside.append(1)
        most.append(len(inside))
        time.sleep(0.25)
        inside.pop()

    with Sandbox(tools=[work], max_concurrency=2, limits=Limits(timeout=1)) as sandbox, ThreadPoolExecutor(12) as pool:
        assert {result.status for result in pool.map(sandbox.run, ["work()"] * 12)} == {"ok"}
    assert max(most) == 2


def test_a_queued_run_can_be_cancelled_and_close_cancels_the_rest():
    started, cancel = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool, Sandbox(max_concurrency=1) as sandbox:
        running = pool.submit(sandbox.run, f"print(1)\n{FOREVER}", on_output=lambda *_: started.set())
        started.wait()
        queued = pool.submit(sandbox.run, "1", cancel=cancel)
        cancel.set()
        assert (queued.result().status, running.done()) == ("cancelled", False)
    assert running.result().status == "cancelled"
    with pytest.raises(ClosedError):
        sandbox.run("1")


def test_a_finished_run_is_freed_without_the_cycle_collector(sandbox, monkeypatch):
    def refuse():
        raise ToolError("no")

    worlds, original = [], RunWorld.__init__
    monkeypatch.setattr(RunWorld, "__init__", lambda s, *a, **k: worlds.append(weakref.ref(s)) or original(s, *a, **k))
    gc.disable()
    try:
        for code in ("f()", "1 / 0", FOREVER, "import time; time.sleep(9)", "import os; os.abort()", "g()"):
            sandbox.run(code, tools=[Tool(lambda: 1, name="f"), Tool(refuse, name="g")], timeout_ms=100)
        sandbox.close()
        assert [world() for world in worlds] == [None] * 6
    finally:
        gc.enable()


def test_async_tools_and_listeners_run_on_the_callers_loop():
    async def main():
        loop, heard = asyncio.get_running_loop(), []

        async def same_loop():
            return asyncio.get_running_loop() is loop

        async def listen(stream, text):
            heard.append(text)

        async with Sandbox(tools=[same_loop]) as sandbox:
            await sandbox.arun("print(same_loop())", on_output=listen)
        return heard, await Toolbox([same_loop]).acall("same_loop")

    assert asyncio.run(main()) == (["True\n"], True)


def test_an_async_listener_needs_arun(sandbox):
    async def listen(stream, text): ...

    with pytest.raises(UsageError, match="arun"):
        sandbox.run("print(1)", on_output=listen)


def test_the_loop_stays_free_and_cancelling_the_task_stops_the_guest():
    async def main():
        started = asyncio.Event()
        async with Sandbox(max_concurrency=1, limits=Limits(timeout=None, fuel=2**62)) as sandbox:
            task = asyncio.create_task(sandbox.arun(f"print(1)\n{FOREVER}", on_output=lambda *_: started.set()))
            await started.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return await sandbox.arun("'the one slot is free'")

    assert asyncio.run(main()).value == "the one slot is free"


def test_a_queued_run_keeps_the_inputs_it_was_given():
    async def main():
        async with Sandbox(max_concurrency=1) as sandbox:
            inputs = {"n": [0]}
            both = asyncio.gather(sandbox.arun("import time; time.sleep(0.1)"), sandbox.arun("n", inputs=inputs))
            await asyncio.sleep(0)
            inputs["n"][0] = 99
            return (await both)[1].value

    assert asyncio.run(main()) == [0]
