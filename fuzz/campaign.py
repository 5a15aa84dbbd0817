"""Runs the fuzz targets under atheris: `python fuzz/campaign.py --minutes 10 [TARGET ...]`.

Each target is a hypothesis test, whose choices atheris guides by the coverage of the host's code. A finding is printed,
and its input is kept in the corpus folder. Afterwards each corpus is run again to measure its coverage.
"""

import argparse
import importlib
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Each target's boundary code.
TARGETS = {
    "imports": "wasm_sandbox/abi/* wasm_sandbox/system/files.py wasm_sandbox/system/tree.py wasm_sandbox/system/handles.py",
    "guest_replies": "wasm_sandbox/guests/channel.py wasm_sandbox/guests/results.py wasm_sandbox/guests/data.py",
    "gate": " ".join(
        f"wasm_sandbox/tools/{name}.py"
        for name in ("gate", "catalogue", "names", "validation/schemas", "validation/shapes")
    ),
    "paths": " ".join(f"wasm_sandbox/system/{name}.py" for name in ("host_folder", "commit", "tree")),
    "saved": "wasm_sandbox/sessions/blob.py wasm_sandbox/sessions/saved.py wasm_sandbox/sessions/checks.py wasm_sandbox/system/frozen.py "
    "wasm_sandbox/run/journal.py wasm_sandbox/system/copies.py wasm_sandbox/sessions/replay.py runtimes/paused.py",
    "model_replies": "runtimes/codeact/replies.py runtimes/models/openai.py runtimes/models/anthropic.py",
    "fuser": " ".join(
        f"python_wasm/build/wasm/{name}.py" for name in ("binary", "component", "fuse", "link", "module")
    ),
    "programs": "",
}
# A trap is a signal, which is wasmtime's to handle.
_FLAGS = "-handle_segv=0 -handle_ill=0 -handle_fpe=0 -len_control=0 -max_len=2000 -timeout=120 -rss_limit_mb=4000"


def entry_point(name):
    sys.path[:0] = [str(ROOT), str(ROOT / "tests")]
    from hypothesis import settings

    settings.register_profile("campaign", database=None, deadline=None)
    settings.load_profile("campaign")
    return getattr(importlib.import_module(f"test_{name}"), f"test_{name}").hypothesis.fuzz_one_input


def fuzz(name, corpus, seconds):
    import atheris
    from harness import executions

    with atheris.instrument_imports(include=["wasm_sandbox", "runtimes", "python_wasm"]):
        check = entry_point(name)
        for module in ("tools.validation.schemas", "tools.validation.signatures", "guests.foreign"):
            importlib.import_module(f"wasm_sandbox.{module}")
    for seed in range(200):
        (corpus / f"seed-{seed}").write_bytes(random.Random(seed).randbytes(2000))
    end = time.monotonic() + seconds

    def one(data):
        check(data)
        if time.monotonic() > end:
            print(executions[0], flush=True)
            os._exit(0)

    atheris.Setup([name, str(corpus), f"-artifact_prefix={corpus}-", *_FLAGS.split()], one)
    atheris.Fuzz()


def measure(name, corpus):
    import coverage

    meter = coverage.Coverage(data_file=None, include=[str(ROOT / pattern) for pattern in TARGETS[name].split()])
    meter.start()
    check = entry_point(name)
    for path in corpus.iterdir():
        check(path.read_bytes())
    meter.stop()
    with open(os.devnull, "w") as nowhere:
        print(f"{meter.report(file=nowhere):.0f}")


def campaign(name, options):
    (options.corpus / name).mkdir(parents=True, exist_ok=True)
    command = [sys.executable, __file__, name, "--minutes", str(options.minutes), "--corpus", options.corpus, "--child"]
    fuzzed = subprocess.run([*command, "fuzz"], capture_output=True, text=True, errors="replace")
    if fuzzed.returncode:
        print(f"{name}: FINDING\n{fuzzed.stdout[-5000:]}\n{fuzzed.stderr[-1000:]}", flush=True)
        return False
    covered = TARGETS[name] and subprocess.check_output([*command, "measure"], text=True).strip()
    print(f"{name}: {int(fuzzed.stdout):,} executions, no finding" + (covered and f", {covered}% of lines"), flush=True)
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--minutes", type=float, default=10, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--corpus", type=Path, default=ROOT / "fuzz" / "corpus")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        (target,) = options.targets
        folder = options.corpus / target
        fuzz(target, folder, options.minutes * 60) if options.child == "fuzz" else measure(target, folder)
    else:
        with ThreadPoolExecutor(options.jobs) as pool:
            sys.exit(not all(list(pool.map(lambda name: campaign(name, options), options.targets or TARGETS))))
