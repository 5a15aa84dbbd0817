"""How promptly each runaway program ends under a 1 s timeout, and what it costs the host in memory."""

import json
import resource
import time
from pathlib import Path

from wasm_sandbox import Limits, Sandbox

cases = json.loads((Path(__file__).parent.parent / "tests" / "programs.json").read_bytes())
with Sandbox(limits=Limits(timeout=1)) as sandbox:
    sandbox.run("")
    for case in cases:
        if case.get("ends") == "limit":
            started = time.perf_counter()
            status = sandbox.run(case["code"]).status
            elapsed = time.perf_counter() - started
            assert sandbox.run("1").value == 1
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            print(f"{case['id']:24} {status:14} {elapsed * 1000:6.0f} ms   host peak so far {peak} MiB")
