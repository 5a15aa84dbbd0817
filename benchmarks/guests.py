"""A fresh run in each optional guest, 10 ms apart. First: wasm-sandbox prepare --guest science"""

import statistics
import time

from wasm_sandbox import Sandbox

GROUP = "import pandas as pd; pd.DataFrame({'k': list('aba'), 'v': [1, 2, 3]}).groupby('k').v.sum()"
for label, sandbox, code, language in (
    ("JavaScript, console.log(1+1)", Sandbox(), "console.log(1+1)", "js"),
    ("preloaded pandas, a groupby", Sandbox(guest="science", preload=["pandas"]), GROUP, "python"),
):
    times = []
    for _ in range(101):
        time.sleep(0.01)
        started = time.perf_counter()
        assert sandbox.run(code, language=language).is_success
        times.append((time.perf_counter() - started) * 1000)
    print(f"{label:30} median {statistics.median(times[1:]):.2f} ms, slowest {max(times[1:]):.2f} ms")
