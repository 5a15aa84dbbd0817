"""What a session costs: runs, saving, loading, forking, and memory while it is idle."""

import gc
import statistics
import time
from pathlib import Path

from wasm_sandbox import Sandbox

STATE = "rows = [{'id': n, 'name': f'row {n}', 'price': n / 7} for n in range(%d)]; n = 0"


def median_ms(work, *, times=100, pause=0.0):
    taken = []
    for _ in range(times):
        time.sleep(pause)
        started = time.perf_counter()
        work()
        taken.append(time.perf_counter() - started)
    return f"{statistics.median(taken) * 1000:.2f} ms"


def proportional_mib():
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) // 1024


def measure(sandbox, rows):
    session = sandbox.session()
    session.run(STATE % rows)
    blob = session.save(compact=True)
    print(f"{rows:,} rows: compact blob {len(blob) / 1e3:.0f} KB, whole blob {len(session.save()) / 1e6:.1f} MB")
    print("  a run, 10 ms apart       ", median_ms(lambda: session.run("n += 1; n"), pause=0.01))
    print("  a run, back to back      ", median_ms(lambda: session.run("n += 1; n")))
    print("  compact save             ", median_ms(lambda: session.save(compact=True), times=20))
    print("  whole save               ", median_ms(session.save, times=10))
    print("  load, and its first run  ", median_ms(lambda: sandbox.load(blob).run("n"), times=20))
    print("  fork, and its first run  ", median_ms(lambda: session.fork().run("n"), times=20))


with Sandbox() as sandbox:
    for rows in (1000, 10_000):
        measure(sandbox, rows)
    for ending in ("closed", "dropped"):
        before = proportional_mib()
        sessions = [sandbox.session() for _ in range(200)]
        assert all(session.run(STATE % 1000).is_success for session in sessions)
        time.sleep(0.1)
        held = proportional_mib()
        for session in sessions if ending == "closed" else ():
            session.close()
        sessions = sessions if ending == "closed" else []
        gc.collect()
        print(f"200 idle sessions: the process goes from {before} to {held} MiB, and {ending} to {proportional_mib()}")
