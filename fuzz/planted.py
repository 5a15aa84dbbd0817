"""Shows that each target can fail: plants one fault at a time in a copy of the tree, and fuzzes that from the seeds.

A fault counts as found only if the input that failed in the copy passes in the real tree.
"""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

import targets
import worker

_FOLDERS = ("python_wasm", "wasm_sandbox", "runtimes", "fuzz", "tests")


def with_fault(file, *texts):
    source = (targets.ROOT / file).read_text()
    for sound, faulty in zip(texts[::2], texts[1::2], strict=True):
        assert sound in source, f"{file} no longer has {sound!r}"
        source = source.replace(sound, faulty)
    return source


def hunt(name, fault, copy, seconds):
    """Whether the fault was found, and a line that says how."""
    file = fault[0]
    (copy / file).write_text(with_fault(*fault))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            passed = worker.start("fuzz", name, folder, root=copy, seconds=seconds, seed=1)
            log, cases = (folder / "log.txt").read_text(errors="replace"), worker.counts(folder)["cases"]
            if passed:
                return False, f"MISSED in {cases:,} cases"
            if not any(folder.glob("findings/*")):
                return False, f"DID NOT START\n{log[-1000:]}"
            if not worker.start("replay", name, folder):
                return False, f"FAILS WITHOUT THE FAULT TOO\n{(folder / 'log.txt').read_text()[-1000:]}"
            error = re.search(r"Uncaught Python exception: ===\n(.{0,70})", log)
            return (
                True,
                f"found {f'after {cases:,} cases' if cases else 'by a seed'}: {error[1] if error else 'a crash'}",
            )
    finally:
        shutil.copy2(targets.ROOT / file, copy / file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"by default all: {', '.join(targets.NAMES)}")
    parser.add_argument("--minutes", type=float, default=2, help="of CPU time, before a fault counts as missed")
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        for folder in _FOLDERS:
            shutil.copytree(targets.ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("corpus"))
        for name in options.targets or targets.NAMES:
            for fault in targets.load(name).FAULTS:
                is_found, how = hunt(name, fault, copy, options.minutes * 60)
                results.append(is_found)
                print(f"{name:14} {fault[0]:44} {how}", flush=True)
    print(f"{sum(results)} of {len(results)} faults were found.")
    return not all(results)


if __name__ == "__main__":
    sys.path[1:1] = [str(targets.ROOT), str(targets.ROOT / "tests")]
    sys.exit(main())
