"""Concurrent tool calls, a preloaded package, and large mounts. Needs the dev extra."""

import statistics
import tempfile
import time
from pathlib import Path

from wasm_sandbox import Mount, Sandbox


def report(label, sandbox, code, repeats=20):
    times = []
    for _ in range(repeats + 1):
        time.sleep(0.01)
        started = time.perf_counter()
        result = sandbox.run(code)
        times.append(time.perf_counter() - started)
        assert result.is_success, result.error
    print(f"{label:48} median {statistics.median(times[1:]) * 1000:.1f} ms")


def fetch(n: int) -> int:
    time.sleep(0.1)
    return n


report(
    "20 awaited calls to a 100 ms tool",
    Sandbox(tools=[fetch]),
    "import asyncio\nawait asyncio.gather(*(fetch(n) for n in range(20)))",
)
with_sympy = Sandbox(packages=["sympy"], preload=["sympy"])
report("import sympy, preloaded", with_sympy, "import sympy")
report(
    "a derivative with sympy, preloaded", with_sympy, "import sympy\nx = sympy.Symbol('x')\nstr(sympy.diff(x**3, x))"
)
report("import sympy, not preloaded", Sandbox(packages=["sympy"]), "import sympy", 3)

with tempfile.TemporaryDirectory() as folder:
    for number in range(100_000):
        Path(folder, str(number)).touch()
    with Path(folder, "large").open("wb") as file:
        file.truncate(1 << 30)
    mounted = Sandbox(mounts=[Mount(folder, "/data")])
    report("read one file of a mounted 100,000", mounted, "open('/data/777').read()")
    report(
        "stream a mounted 1 GiB file", mounted, "file = open('/data/large', 'rb')\nwhile file.read(1 << 20): pass", 3
    )
