"""This checkout against an earlier commit. Each runs in a process of its own, and they take turns."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from service import post_rate
from workloads import TOOL_LOOP, WORKLOADS

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))
import released  # noqa: E402

BASELINE = released.RELEASE
FIRST_RESULT = "import wasm_sandbox; wasm_sandbox.Sandbox().run('print(1+1)')"
LISTING = "import os; print(len(os.listdir('/data')))"


def environment(checkout):
    """An installed package has its bytecode, so a checkout gets to keep it too."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return inherited | {"PYTHONPATH": str(checkout)}


def checkout_of(baseline, scratch):
    """`baseline` is a commit, or the folder of a checkout. The tests keep one of the release, with its guest built."""
    if os.path.isdir(baseline):
        return Path(baseline).resolve()
    return released.checkout() if baseline == BASELINE else released.export(baseline, scratch / "earlier")


@contextmanager
def probe(checkout, mounted):
    command = [sys.executable, HERE / "probe.py", mounted]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(checkout), **pipes) as process:

        def ask(*request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def runs_in_turn(probes, sandbox, code, *, rounds, each=1, gap=0.0):
    """The median time of each, after a first run that is not counted."""
    assert len({ask(sandbox, code, 1, 0)["stdout"] for ask in probes}) == 1, "they disagree"
    times = [[] for _ in probes]
    for _ in range(rounds):
        for ask, taken in zip(probes, times, strict=True):
            taken += ask(sandbox, code, each, gap)["times"]
    return [statistics.median(taken) for taken in times]


def in_turn(checkouts, measure, rounds):
    figures = [[measure(checkout) for checkout in checkouts] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*figures, strict=True)]


def first_result(checkout):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-P", "-c", FIRST_RESULT], env=environment(checkout), check=True)
    return (time.perf_counter() - started) * 1000


def rows(checkouts, scratch):
    """Each is a label, its unit, and a figure for each checkout."""
    (mounted := scratch / "files").mkdir()
    for number in range(100_000):
        (mounted / str(number)).touch()
    with ExitStack() as stack:
        probes = [stack.enter_context(probe(checkout, mounted)) for checkout in checkouts]
        spaced = runs_in_turn(probes, "plain", "print(1+1)", rounds=10, each=40, gap=0.01)
        yield "a fresh `print(1+1)`, 10 ms apart", "ms", spaced
        yield "the same, back to back", "ms", runs_in_turn(probes, "plain", "print(1+1)", rounds=10, each=200)
        yield "500 tool calls", "ms", runs_in_turn(probes, "tools", TOOL_LOOP % "", rounds=30)
        each = [runs_in_turn(probes, "plain", code, rounds=15) for code in WORKLOADS.values()]
        yield "compute, geometric mean", "ms", [statistics.geometric_mean(times) for times in zip(*each, strict=True)]
        yield "a new process, to its first result", "ms", in_turn(checkouts, first_result, 21)
        yield "listing 100,000 mounted files", "ms", runs_in_turn(probes, "mounted", LISTING, rounds=3)
    yield "`POST /v1/run`, 32 clients", "a second", in_turn(checkouts, lambda checkout: post_rate(checkout, 3), 5)


def main(baseline):
    with tempfile.TemporaryDirectory() as scratch:
        earlier = checkout_of(baseline, Path(scratch))
        print(f"| Work | {Path(baseline).name} | This checkout | Ratio |\n|---|---|---|---|", flush=True)
        for label, unit, (before, now) in rows([earlier, HERE.parent], Path(scratch)):
            print(f"| {label} | {shown(before)} {unit} | {shown(now)} {unit} | {now / before:.2f}x |", flush=True)


def shown(figure):
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
