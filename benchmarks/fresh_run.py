"""The time of one fresh run, through the public API with default limits."""

import statistics
import time

from wasm_sandbox import Sandbox

with Sandbox() as sandbox:
    sandbox.run("")
    for label, gap in (("10 ms apart", 0.01), ("back to back", 0)):
        times = []
        for _ in range(500):
            if gap:
                time.sleep(gap)
            started = time.perf_counter()
            result = sandbox.run("1+1")
            times.append((time.perf_counter() - started) * 1000)
            assert result.value == 2
        print(
            f"{label:14} median {statistics.median(times):.2f} ms   p99 {statistics.quantiles(times, n=100)[98]:.2f} ms"
        )
