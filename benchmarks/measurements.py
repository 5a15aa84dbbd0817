"""What compare.py measures beside the peers. Every engine goes through its public API, with its default limits."""

import io
import math
import statistics
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

import eryx
from chart import draw
from probe import add
from pydantic_monty import Monty
from workloads import TOOL_LOOP, WORKLOADS

from wasm_sandbox import Limits, Sandbox

OURS = "wasm-sandbox"


def engines(pool):
    """Each runs code, and gives what it printed."""
    ours, with_tool = Sandbox(), Sandbox(tools=[add])
    plain, calling = eryx.Sandbox(), eryx.Sandbox(callbacks=[{"name": "add", "fn": add}])

    def monty(code):
        printed = []
        with pool.checkout() as session:
            tools = {"external_lookup": {"add": add}} if code == TOOL_LOOP else {}
            session.feed_run(code % "" if tools else code, print_callback=lambda _, text: printed.append(text), **tools)
        return "".join(printed)

    return {
        OURS: lambda code: (with_tool.run(code % "") if code == TOOL_LOOP else ours.run(code)).stdout,
        "Monty": monty,
        "pyeryx": lambda code: (
            calling.execute(code % "await") if code == TOOL_LOOP else plain.execute(code)
        ).stdout.decode(),
    }


def native(code):
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, {})
    return printed.getvalue()


def timed(work):
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def in_turn(runners, code, *, rounds, each=1, gap=0.0):
    assert len({run(code).strip() for run in runners.values()}) == 1, "the engines disagree"
    times = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            for _ in range(each):
                if gap:
                    time.sleep(gap)
                times[name].append(timed(partial(run, code)))
    return times


def summary(times):
    return f"{statistics.median(times):.2f} ms (p99 {sorted(times)[math.ceil(len(times) * 0.99) - 1]:.2f})"


def beside_peers(runners):
    rows = {}
    for label, times in {
        "fresh print(1+1), 10 ms apart": in_turn(runners, "print(1+1)", rounds=6, each=50, gap=0.01),
        "the same, back to back": in_turn(runners, "print(1+1)", rounds=5, each=100),
        "500 tool calls": in_turn(runners, TOOL_LOOP, rounds=15),
    }.items():
        rows[label] = medians = {name: statistics.median(each) for name, each in times.items()}
        print(
            label,
            *(f"{name}: {summary(each)}, ours is {medians[OURS] / medians[name]:.2f}x" for name, each in times.items()),
            sep="\n  ",
        )
    compute = {name: [] for name in ("native", *runners)}
    for label, code in WORKLOADS.items():
        for name, times in in_turn({"native": native, **runners}, code, rounds=7).items():
            compute[name].append(statistics.median(times))
        print(f"{label}:", ", ".join(f"{name} {times[-1]:.0f} ms" for name, times in compute.items()))
    means = {name: statistics.geometric_mean(times) for name, times in compute.items()}
    print("compute against native:", ", ".join(f"{name} {means[name] / means['native']:.2f}x" for name in runners))
    return rows | {"compute, geometric mean": {name: means[name] for name in runners}}


def alone():
    sandbox, fib = Sandbox(), WORKLOADS["calls"].replace("25", "29")

    def on_threads(count):
        with ThreadPoolExecutor(count) as pool:
            return timed(lambda: list(pool.map(sandbox.run, [fib] * 4)))

    print(f"two threads against one: {statistics.median(on_threads(1) / on_threads(2) for _ in range(7)):.2f}x")
    for label, sizes, make in (("tool answer", (1, 10), _answer), ("file read", (10, 100), _file)):
        taken = (min(timed(work) for _ in range(5)) for work in map(make, sizes))
        print(f"{label}:", ", ".join(f"{size} MB {ms:.1f} ms" for size, ms in zip(sizes, taken, strict=True)))
    # In a new process, which has no freed memory to use again.
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        print(f"memory for each of 50 runs in flight: {fresh.submit(_memory_in_flight, 50).result():.1f} MiB")
    stop = threading.Event()
    busy = threading.Thread(target=lambda: any(iter(stop.is_set, True)))
    busy.start()
    print("beside a busy host thread:", summary([timed(partial(sandbox.run, "print(1+1)")) for _ in range(50)]))
    stop.set()


def _checked(expected, code, **fields):
    assert Sandbox().run(code, **fields).value == expected


def _answer(megabytes):
    text = "x" * megabytes * 10**6

    def large():
        return text

    return partial(_checked, len(text), "len(large())", tools=[large])


def _file(megabytes):
    fields = {"files": {"a": bytes(megabytes * 10**6)}, "limits": Limits(file_bytes=200 << 20)}
    return partial(_checked, megabytes * 10**6, "len(open('a', 'rb').read())", **fields)


def _proportional_mib():
    return int(Path("/proc/self/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


def _memory_in_flight(count):
    during = []
    everyone = threading.Barrier(count, lambda: during.append(_proportional_mib()))

    def meet():
        everyone.wait()

    Sandbox(tools=[add]).run("add(1, 2)")
    before = _proportional_mib()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(Sandbox(tools=[meet]).run, ["meet()"] * count))
    return (during[0] - before) / count


def main(chart):
    print(
        sys.version.split()[0],
        *(f"{name} {version(name)}" for name in ("wasmtime", "pydantic-monty", "pyeryx")),
        sep=", ",
    )
    with Monty() as pool:
        rows = beside_peers(engines(pool))
    alone()
    if chart:
        chart.write_text(draw(rows))
