"""Finds out what this machine allows, by confining a process that is then thrown away.

Only asking the kernel would not do: a container's own filter may refuse these calls, or kill whoever makes them.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache

from ..._util import forking, real
from ...errors import SetupError

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from wasm_sandbox.remote.confinement.trial import main; main()"
_THREAD_EXIT_SECONDS = 2.0
_lock = forking.Lock()


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What is in force on each worker."""

    # Whether its system calls are filtered.
    seccomp: bool = False
    # The version of Landlock's ABI that limits its files, or 0.
    landlock: int = 0
    # What is missing, and why. Empty if nothing is.
    gaps: tuple[str, ...] = ()


def on_this_machine() -> Confinement:
    with _lock:
        return _try_both()


@cache
def _try_both() -> Confinement:
    if sys.platform != "linux":
        return Confinement(gaps=("seccomp and Landlock are only on Linux",))
    if not os.path.isdir("/proc/self/task"):
        return Confinement(gaps=("/proc is not mounted",))
    trials = {name: _start(name) for name in ("seccomp", "Landlock")}
    # Each is waited for before any can raise.
    said = {name: trial.communicate() for name, trial in trials.items()}
    answers = {name: _answer(trials[name].returncode, *said[name]) for name in trials}
    working = {name: answer for name, answer in answers.items() if isinstance(answer, int)}
    gaps = tuple(f"{name} cannot be used: {answer}" for name, answer in answers.items() if name not in working)
    return Confinement(seccomp="seccomp" in working, landlock=working.get("Landlock", 0), gaps=gaps)


def _start(name: str) -> subprocess.Popen[bytes]:
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:
        command = [sys.executable, "-I", "-c", _BOOT, name, *map(os.path.abspath, sys.path)]
        return real.subprocess().Popen(command, env={}, start_new_session=True, **streams)  # type: ignore[no-any-return]
    except OSError as error:
        raise SetupError(f"Cannot start a worker: {error}") from error


def _answer(status: int, output: bytes, errors: bytes) -> int | str:
    """A number if it works, or else the cause. Any other failure raises, and is not taken for a refusal."""
    if status == -signal.SIGSYS:
        return "a filter around this process kills whoever tries it"
    if not output:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise SetupError(f"Cannot start a worker: a trial of its confinement ended with status {status}. {cause}")
    return json.loads(output)  # type: ignore[no-any-return]


def _require_one_thread() -> None:
    """A monitoring agent or an emulator may give every process a thread, which the walls would leave free."""
    give_up_at = time.monotonic() + _THREAD_EXIT_SECONDS
    while len(os.listdir("/proc/self/task")) > 1:
        if time.monotonic() > give_up_at:
            raise OSError("something starts a thread in each new Python process, as a .pth file can")
        time.sleep(0.01)


def main() -> None:
    answer: int | str = 1
    try:
        from . import walls

        _require_one_thread()
        if sys.argv[1] == "seccomp":
            walls.prepare_seccomp()
            walls.limit_system_calls(may_save=True)
        else:
            answer = walls.limit_files([], [])
    except (OSError, ModuleNotFoundError) as error:
        answer = str(error)
    os.write(1, json.dumps(answer).encode())
    os._exit(0)
