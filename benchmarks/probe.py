"""Times runs in whichever wasm-sandbox is on its path. release.py starts one for each checkout, and takes them in turn.

A line on stdin is a request, as JSON. A line on stdout is its times, in milliseconds.
"""

import json
import sys
import time

from wasm_sandbox import Limits, Mount, Sandbox


def add(a: int, b: int) -> int:
    return a + b


def measure(sandbox, code, count, gap):
    times = []
    for _ in range(count):
        if gap:
            time.sleep(gap)
        started = time.perf_counter()
        result = sandbox.run(code)
        times.append((time.perf_counter() - started) * 1000)
        assert result.status == "ok", result.error
    return {"times": times, "stdout": result.stdout}


if __name__ == "__main__":
    sandboxes = {
        "plain": Sandbox(),
        "tools": Sandbox(tools=[add]),
        # A slow machine needs more than the default time for the release's listing.
        "mounted": Sandbox(mounts=[Mount(sys.argv[1], "/data")], limits=Limits(timeout=300)),
    }
    for line in sys.stdin:
        name, *request = json.loads(line)
        print(json.dumps(measure(sandboxes[name], *request)), flush=True)
