"""The released commit, taken from git's history and built once for each cache."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from support import ROOT

from wasm_sandbox.engine import cache

RELEASE = "8a97dab"
NO_HISTORY = f"The released commit {RELEASE} is not in git's history. In a shallow clone, run git fetch --unshallow"
STORE = ROOT / "tests" / "release" / "released_store.py"
SURFACE = STORE.with_name("released_surface.py")
# The release's guests run little code here, so they are compiled without optimisation, in half the time.
COMPILE_QUICKLY = """
import wasmtime._ffi
from wasm_sandbox.engine.engine import Engine

def compiling_quickly(self, usual=Engine._config, **extra):
    config = usual(self, **extra)
    config.cranelift_opt_level = "none"
    wasmtime._ffi.wasmtime_config_cranelift_regalloc_algorithm_set(config.ptr(), 1)
    return config

Engine._config = compiling_quickly
"""
_PREPARE = """
import wasm_sandbox
for language in ("python", "js"):
    assert wasm_sandbox.Sandbox().run("1", language=language).is_success
"""


def is_in_history():
    command = ["git", "cat-file", "-e", f"{RELEASE}^{{commit}}"]
    return bool(shutil.which("git")) and subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


def export(commit, folder):
    """Its guest is built when it is first used."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


def checkout():
    """The release's source, with its guest built."""

    def build(folder):
        export(RELEASE, folder)
        build_guest = "import python_wasm; python_wasm.guest_files()"
        subprocess.run([sys.executable, "-c", build_guest], cwd=folder, check=True)

    return _made_once("source", build)


def environment():
    """For a process that is to import the release. Its cache is its own, so that today's code gains nothing from it."""
    source = str(checkout())

    def variables(folder):
        return os.environ | {"PYTHONPATH": source, "WASM_SANDBOX_CACHE": str(folder)}

    def prepare(folder):
        subprocess.run([sys.executable, "-P", "-c", COMPILE_QUICKLY + _PREPARE], env=variables(folder), check=True)

    return variables(_made_once("cache", prepare))


def files_written_by(script):
    """Runs a script under the release, once, and gives the folder in which it ran. Copy a file before you change it."""

    def run(folder):
        subprocess.run([sys.executable, script], cwd=folder, env=environment(), check=True)

    digest = hashlib.sha256(script.read_bytes() + sys.version.encode()).hexdigest()[:16]
    return _made_once(f"{script.stem}-{digest}", run)


def _made_once(name, make):
    cache.folder().mkdir(0o700, parents=True, exist_ok=True)
    (home := cache.folder() / f"release-{RELEASE}").mkdir(0o700, exist_ok=True)
    folder, done = home / name, Path(home, f"{name}.done")
    with FileLock(home / f"{name}.lock"):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(0o700)
            make(folder)
            done.touch()
    return folder
