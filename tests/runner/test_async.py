import asyncio
import threading

import pytest

from wasm_sandbox import ToolError

START = "import asyncio\nitems = [1, 2, 3]\nasync def wrapper(n): return await f(n)\n"


def f(n: int):
    if n < 0:
        raise ToolError("negative")
    return {"n": n}


@pytest.mark.parametrize(
    "code",
    [
        "await asyncio.gather(*(f(n) for n in items))",
        "await asyncio.gather(f(1), callTool('f', n=2), tools.f(3))",
        "await asyncio.gather(*map(f, items))",
        "await asyncio.gather(*[wrapper(n) for n in items])",
        "from asyncio import gather as all_of\nawait all_of(*[f(n) for n in items])",
        "tasks = [f(n) for n in items]\nprint(len(tasks))\nawait asyncio.gather(*tasks)",
        "tasks = []\nfor n in items: tasks.append(f(n))\nawait asyncio.gather(*tasks)",
        "tasks = [f(n) for n in items]\nif tasks: return await asyncio.gather(*tasks)",
        "a = f(1); b = f(2); c = f(3)\nawait asyncio.gather(a, b, c)",
        "d = {n: f(n) for n in items}\nlist(dict(zip(d, await asyncio.gather(*d.values()))).values())",
        "async with asyncio.TaskGroup() as group:\n    tasks = [group.create_task(f(n)) for n in items]\n[t.result() for t in tasks]",
        "sorted([await each for each in asyncio.as_completed([f(n) for n in items])])",
        "done, _ = await asyncio.wait([f(n) for n in items])\nsorted(t.result() for t in done)",
        "await asyncio.gather(*(asyncio.wait_for(f(n), 20) for n in items))",
        "await asyncio.gather(*(asyncio.to_thread(f, n) for n in items))",
        "async def main(): return await asyncio.gather(*(f(n) for n in items))\nasyncio.run(main())",
        "t = asyncio.create_task(f(1)); u = asyncio.create_task(f(2))\nawait asyncio.sleep(0)\nlast = f(3)\n[await t, await u, last]",
    ],
)
def test_calls_that_are_awaited_together_run_together(value, code):
    everyone = threading.Barrier(3, timeout=10)

    def f(n: int):
        everyone.wait()
        return n

    assert value(START + code, tools=[f]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("a = f(1)\n[a['n'], await a, await a]", [1, {"n": 1}, {"n": 1}]),
        ("a = f(1)\n[await a, await a]", [{"n": 1}] * 2),
        ("await f(1)['n']", 1),
        ("await f(f(1)['n'])", {"n": 1}),
        ("tasks = [f(1)]\n[tasks[0]['n'], await asyncio.gather(*tasks)]", [1, [{"n": 1}]]),
        ("def plain(n): return f(n)['n']\nawait asyncio.gather(plain(1), wrapper(2), 3)", [1, {"n": 2}, 3]),
        ("def gather(*answers): return [a['n'] for a in answers]\nawait gather(f(1), f(2))", [1, 2]),
        ("def plain(): return f(1)\nawait asyncio.wait_for(asyncio.create_task(plain()), 5)", {"n": 1}),
        (
            "tasks = [f(-1), f(1)]\n[str(x) for x in await asyncio.gather(*tasks, return_exceptions=True)]",
            ["negative", "{'n': 1}"],
        ),
        (
            "class Board:\n    def create_task(self, x): return x\nawait asyncio.sleep(0)\nBoard().create_task(f(1))",
            {"n": 1},
        ),
        ("def a(): x = f(-1)\nasync def b(x): await x\ntry: a()\nexcept ToolError: return 'called'", "called"),
        ("asyncio.run(f(1))", {"n": 1}),
        ("asyncio.get_event_loop().run_until_complete(f(1))", {"n": 1}),
        ("[await f(1), asyncio.run(wrapper(2)), await f(3)]", [{"n": 1}, {"n": 2}, {"n": 3}]),
        ("from tools import f as g\nawait g(1)", {"n": 1}),
        ("sum(a['n'] for a in await asyncio.gather(*(f(n) for n in range(200))))", 19900),
    ],
)
def test_any_mix_of_plain_and_awaited_calls_gives_the_right_answer(sandbox, code, expected):
    result = sandbox.run(START + code, tools=[f])
    assert (result.error, result.stderr, result.value) == (None, "", expected)


def test_concurrency_is_bounded(value):
    inside, most = [], []

    async def f(n: int):
        inside.append(n)
        most.append(len(inside))
        await asyncio.sleep(0.2)
        inside.pop()

    value(START + "await asyncio.gather(*(f(n) for n in range(80)))", tools=[f])
    assert 1 < max(most) <= 32


def test_a_wait_that_times_out_abandons_the_call(sandbox):
    async def never():
        await asyncio.Event().wait()

    code = START + "try: await asyncio.wait_for(never(), 0.05)\nexcept TimeoutError: return await f(1)"
    result = sandbox.run(code, tools=[f, never])
    assert (result.value, [record.outcome for record in result.tool_calls]) == ({"n": 1}, ["abandoned", "ok"])


def test_without_tools_await_is_as_strict_as_ever(sandbox):
    assert "TypeError" in sandbox.run("await 1").error


def test_a_wait_that_nothing_can_end_raises(sandbox):
    assert "deadlock" in sandbox.run(START + "await asyncio.Event().wait()").error


@pytest.mark.parametrize(
    "code",
    ["asyncio.run(wrapper)", "await asyncio.gather([f(1), f(2)])", "await asyncio.gather(wrapper(n) for n in items)"],
)
def test_with_tools_the_usual_mistakes_still_fail(sandbox, code):
    assert sandbox.run(START + code, tools=[f]).status == "error"


@pytest.mark.parametrize(
    "make_loop",
    [
        "asyncio.set_event_loop_policy(None); loop = asyncio.new_event_loop()",
        "asyncio.set_event_loop_policy(asyncio.DefaultEventLoopPolicy()); loop = asyncio.get_event_loop()",
        "class Mine(asyncio.DefaultEventLoopPolicy): pass\nloop = Mine().new_event_loop()",
        "import selectors; loop = asyncio.SelectorEventLoop(selectors.SelectSelector())",
        "loop = asyncio.unix_events.SelectorEventLoop()",
        "asyncio.run(wrapper(0)); loop = asyncio.get_event_loop()",
    ],
)
def test_every_way_to_a_loop_gives_one_that_works(value, make_loop):
    code = f"{START}{make_loop}\n[loop.run_until_complete(wrapper(1)), asyncio.run(wrapper(2))]"
    assert value(code, tools=[f]) == [{"n": 1}, {"n": 2}]


def test_code_that_clears_the_loop_has_none(sandbox):
    assert (
        "no current event loop" in sandbox.run(START + "asyncio.set_event_loop(None); asyncio.get_event_loop()").error
    )


def test_a_loop_handles_signals(value):
    code = """import signal
stop = asyncio.Event()
asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
signal.raise_signal(signal.SIGTERM)
await stop.wait()"""
    assert value(START + code) is True
