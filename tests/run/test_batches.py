import asyncio
import itertools
import threading
from contextlib import aclosing, closing

import pytest
from support import FOREVER, eventually

from wasm_sandbox import CodeExecutionRequest, Limits, ProcessExecutor, Sandbox, Tool, UsageError


@pytest.fixture(params=["sandbox", "session", "process"])
def executor(request):
    with ProcessExecutor(workers=2) if request.param == "process" else Sandbox() as made:
        yield made.session() if request.param == "session" else made


async def collected(results):
    return [result async for result in results]


def test_results_come_in_order_with_progress(executor):
    requests = ["import time; time.sleep(0.2); 0", CodeExecutionRequest("n", inputs={"n": 1}), "1 / 0", "3"]
    progress = []
    results = executor.run_many(requests, on_progress=lambda *counts: progress.append(counts))
    assert [(each.status, each.value) for each in results] == [("ok", 0), ("ok", 1), ("error", None), ("ok", 3)]
    assert progress == [(1, 4), (2, 4), (3, 4), (4, 4)]


def test_the_async_form_takes_async_requests_and_progress(executor):
    progress = []

    async def requests():
        for n in range(5):
            yield f"{n} * 2"

    async def note(done, total):
        progress.append((done, total))

    results = asyncio.run(collected(executor.arun_many(requests(), on_progress=note)))
    assert [result.value for result in results] == [0, 2, 4, 6, 8]
    assert progress == [(n + 1, None) for n in range(5)]


def test_an_endless_iterable_is_read_only_so_far_ahead(executor):
    numbers = itertools.count()
    with closing(executor.run_many(map(str, numbers), concurrency=3)) as results:
        assert [result.value for result in itertools.islice(results, 20)] == list(range(20))
    assert next(numbers) <= 20 + 2


def test_runs_that_wait_for_tools_overlap(sandbox):
    together = threading.Barrier(32)
    request = CodeExecutionRequest("meet()", tools=[Tool(lambda: together.wait(30), name="meet")])
    assert sorted(result.value for result in sandbox.run_many([request] * 32)) == list(range(32))


def test_a_session_runs_nothing_before_its_result_is_asked_for(sandbox):
    session = sandbox.session()
    results = session.run_many(["n = 1", "n += 1; n", "n = 99"])
    assert [next(results).value for _ in range(2)] == [None, 2]
    assert session.run("n").value == 2


def test_closing_the_iterator_cancels_the_runs_ahead():
    with Sandbox(max_concurrency=2, limits=Limits(timeout=None, fuel=2**62)) as sandbox:
        with closing(sandbox.run_many(["import time; time.sleep(0.1)", *[FOREVER] * 9], concurrency=10)) as results:
            assert next(results).status == "ok"

        async def stop_early():
            async with aclosing(sandbox.arun_many(["import time; time.sleep(0.1)", FOREVER, FOREVER])) as results:
                return (await anext(results)).status

        assert asyncio.run(stop_early()) == "ok"
        eventually(lambda: not sandbox._scheduler._active)


def failing_requests():
    yield from ("1", "2")
    raise OSError("the file is gone")


@pytest.mark.parametrize(("requests", "error"), [(failing_requests, OSError), (lambda: ["1", "2", 3, "4"], UsageError)])
def test_an_exception_comes_after_the_results_before_it(sandbox, requests, error):
    values = []
    with pytest.raises(error):
        values.extend(result.value for result in sandbox.run_many(requests()))
    assert values == [1, 2]


def test_each_request_has_its_own_output(sandbox):
    heard = []
    requests = [CodeExecutionRequest(f"print({n})", on_output=lambda _, text: heard.append(text)) for n in range(3)]
    assert [result.stdout for result in sandbox.run_many(requests)] == heard == ["0\n", "1\n", "2\n"]


@pytest.mark.parametrize(
    ("requests", "options"),
    [("print(1)", {}), (None, {}), (CodeExecutionRequest("1"), {}), ([], {"concurrency": 0}), ([], {"on_progress": True})],
)  # fmt: skip
def test_a_wrong_call_fails_at_once(sandbox, requests, options):
    for method in (sandbox.run_many, sandbox.arun_many):
        with pytest.raises(UsageError):
            method(requests, **options)


def test_a_result_does_not_wait_for_the_next_async_request(sandbox):
    async def main():
        values = asyncio.Queue()

        async def requests():
            yield "1"
            while (value := await values.get()) < 8:
                yield f"{value} * 2"

        return [values.put_nowait(result.value) or result.value async for result in sandbox.arun_many(requests())]

    assert asyncio.run(main()) == [1, 2, 4, 8]


@pytest.mark.parametrize(("requests", "error"), [(failing_requests, OSError), (lambda: ["1", "2", 3, "4"], UsageError)])
def test_the_async_form_raises_in_place_too(sandbox, requests, error):
    async def main():
        async for result in sandbox.arun_many(requests()):
            values.append(result.value)

    values = []
    with pytest.raises(error):
        asyncio.run(main())
    assert values == [1, 2]
