"""One target in a process of its own, since its layer must be instrumented before it is imported.

campaign.py and planted.py start it. All that it keeps is in the target's folder:

inputs/        the corpus
findings/      each input that failed
counts.json    cases and seconds of CPU, over all runs
branches.json  how many branches of the files in COVERS the corpus takes
missed.txt     which it does not
coverage.db    what it reaches in all layers
log.txt        what the last run printed
"""

import atexit
import faulthandler
import hashlib
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import layers
import targets
from choices import NoCase

_HANG_SECONDS = 120
# A guest's trap is a signal, which is wasmtime's to handle.
_FLAGS = "-handle_segv=0 -handle_bus=0 -handle_ill=0 -handle_fpe=0 -len_control=0 -rss_limit_mb=4000"


def start(job, name, folder, *, root=targets.ROOT, **options):
    """Does `fuzz`, `measure` or `replay` in a new process, on the tree at `root`. Tells whether all went well."""
    folder.mkdir(parents=True, exist_ok=True)
    files = targets.files_in(targets.load(name).COVERS)
    order = json.dumps({"name": name, "folder": str(folder), "files": files, **options})
    # One hash seed, so that an input takes the same path each time.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(root), str(root / "tests")]), "PYTHONHASHSEED": "0"}
    with open(folder / "log.txt", "w") as log:
        command = [sys.executable, root / "fuzz/worker.py", job, order]
        return subprocess.run(command, cwd=folder, env=environment, stdout=log, stderr=log).returncode == 0


def counts(folder):
    path = Path(folder, "counts.json")
    return json.loads(path.read_text()) if path.exists() else {"cases": 0, "seconds": 0}


class _Tally:
    """Counts the cases of one run, saves the counts each second, and ends the process when the run is over."""

    def __init__(self, check, folder, *, known, cases, seconds):
        self._check, self._folder, self._before = check, folder, counts(folder)
        self._most_cases, self._most_seconds = cases or float("inf"), seconds or float("inf")
        self._started, self._next_save = time.process_time(), 0
        # libFuzzer begins by trying the corpus again. Those are no new cases.
        self._repeats, self._cases = known, 0

    def try_input(self, data):
        self._repeats -= 1
        try:
            self._check(data)
        except NoCase:
            pass
        except BaseException:
            self._save()
            raise
        else:
            self._cases += self._repeats < 0
        is_done = self._cases >= self._most_cases
        if (is_done or time.monotonic() > self._next_save) and (self._save() >= self._most_seconds or is_done):
            # libFuzzer takes any tidier way out for a crash.
            atexit._run_exitfuncs()
            os._exit(0)

    def _save(self):
        seconds = time.process_time() - self._started
        total = {"cases": self._before["cases"] + self._cases, "seconds": self._before["seconds"] + seconds}
        (self._folder / "counts.new").write_text(json.dumps(total))
        (self._folder / "counts.new").replace(self._folder / "counts.json")
        self._next_save = time.monotonic() + 1
        return seconds


def fuzz(name, folder, files, cases=None, seconds=None, seed=0):
    """Seed 0 has libFuzzer choose one, so that a resumed campaign does not repeat itself."""
    import atheris

    # Only the layer is instrumented, since that makes code several times slower. atheris takes whole packages.
    packages = {file.split("/")[0] for file in files}
    others = {str(path.relative_to(targets.ROOT)) for top in packages for path in (targets.ROOT / top).rglob("*.py")}
    left_out = [file.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in others - set(files)]
    # The hook stays on while fuzzing, for what the layer imports lazily.
    with atheris.instrument_imports(include=list(packages) or ["targets"], exclude=left_out):
        target, inputs, findings = targets.load(name), Path(folder, "inputs"), Path(folder, "findings")
        inputs.mkdir(exist_ok=True)
        findings.mkdir(exist_ok=True)
        seeds = list(target.seeds())
        for data in seeds:
            (inputs / hashlib.sha1(data).hexdigest()).write_bytes(data)
        longest = max(getattr(target, "LONGEST", 256), *map(len, seeds))
        flags = [*_FLAGS.split(), f"-artifact_prefix={findings}/", f"-max_len={longest}", f"-seed={seed}"]
        flags.append(f"-timeout={_HANG_SECONDS}")
        if words := targets.words(target):
            lines = ('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in words if word)
            Path(folder, "words.txt").write_text("".join(lines))
            flags.append(f"-dict={folder}/words.txt")
        tally = _Tally(target.check, Path(folder), known=len(os.listdir(inputs)) + 1, cases=cases, seconds=seconds)
        atheris.Setup([name, str(inputs), *flags], tally.try_input)
        atheris.Fuzz()


def replay(name, folder, files, kind="findings"):
    check = targets.load(name).check
    for path in sorted(Path(folder, kind).iterdir()):
        # A finding may be a hang.
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
        with suppress(NoCase):
            check(path.read_bytes())


def measure(name, folder, files):
    """Tries the corpus again, and writes what it covered."""
    import coverage

    paths = [str(targets.ROOT / file) for file in files]
    watched = paths + [str(targets.ROOT / file) for globs in layers.LAYERS.values() for file in targets.files_in(globs)]
    meter = coverage.Coverage(data_file=f"{folder}/coverage.db", config_file=False, branch=True, include=watched)
    with meter.collect():
        replay(name, folder, files, "inputs")
    meter.save()
    Path(folder, "branches.json").write_text(json.dumps(layers.count_branches(meter, files)))
    with open(Path(folder, "missed.txt"), "w") as report:
        meter.report(paths, file=report, show_missing=True)


if __name__ == "__main__":
    {"fuzz": fuzz, "replay": replay, "measure": measure}[sys.argv[1]](**json.loads(sys.argv[2]))
