"""What confinement adds to a worker's start and to a run. The two kinds take turns, and the cache is warm."""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from wasm_sandbox import Mount, ProcessExecutor

MODES = ("off", "required")
milliseconds = defaultdict(list)


def measure(name, mode, executor, code, **fields):
    started = time.perf_counter()
    result = executor.run(code, **fields)
    milliseconds[name, mode].append(1000 * (time.perf_counter() - started))
    assert result.status == "ok", result.error


def main():
    started = time.perf_counter()
    print(ProcessExecutor(confinement="required").describe().confinement)
    print(f"the trial, once in a process: {1000 * (time.perf_counter() - started):.0f} ms")
    for _ in range(9):
        for mode in MODES:
            with ProcessExecutor(workers=1, confinement=mode) as executor, tempfile.TemporaryDirectory() as folder:
                measure("a worker's start and first run", mode, executor, "1")
                for _ in range(200):
                    measure("a small run", mode, executor, "1")
                Path(folder, "a").touch()
                mounts = [Mount(folder, "/data", "rw")]
                measure("the first run with other mounts", mode, executor, "1", mounts=mounts)
                for _ in range(50):
                    measure("a run that saves a file", mode, executor, "open('/data/a', 'w').write('a')", mounts=mounts)
                # Time for the spare worker to start, as while a model answers.
                time.sleep(1)
                measure("the same, with a spare ready", mode, executor, "1", mounts=[Mount(folder, "/data")])
    for (name, mode), times in sorted(milliseconds.items()):
        print(f"{name:34}{mode:10}median {statistics.median(times):7.2f} ms, least {min(times):7.2f} ms")


if __name__ == "__main__":
    main()
