"""Runs the check in a child process. Parsers are native code, and the text that they read is hostile."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import python_wasm

from .._util import forking, real
from .._util.deadline import Deadline
from .._util.logs import logger
from .._util.scratch import scratch_folder
from .child.findings import Finding

SECONDS = 5
# For each of the child and ty.
MEMORY_BYTES = 512 << 20
FILE_BYTES = 8 << 20
AT_ONCE = os.cpu_count() or 1
_POLL_SECONDS = 0.002
_START = "import sys; sys.path += sys.argv[1:]; from child.main import main; main()"
_PATHS = [str(Path(__file__).parent), str(Path(python_wasm.__file__).parent.parent)]


class CheckFailed(Exception):
    """The check has no verdict."""


class _Places:
    """Shared by all sandboxes of the process."""

    def __init__(self) -> None:
        self._renew()
        forking.in_child(self._renew)

    def _renew(self) -> None:
        self._free: real.SimpleQueue[None] = real.SimpleQueue()
        for _ in range(AT_ONCE):
            self._free.put(None)

    @contextmanager
    def take(self, deadline: Deadline) -> Iterator[None]:
        free = self._free
        while True:
            deadline.check()
            with suppress(real.Empty):
                free.get(timeout=0.02)
                break
        try:
            yield
        finally:
            free.put(None)


_places = _Places()


def findings_in(task: dict[str, Any], deadline: Deadline) -> list[Finding]:
    bounds = {"seconds": SECONDS, "memory_bytes": MEMORY_BYTES, "file_bytes": FILE_BYTES}
    with _places.take(deadline), scratch_folder() as folder:
        (folder / "task.json").write_text(json.dumps(task | bounds), encoding="utf-8")
        if status := _run_child(folder, deadline):
            raise CheckFailed(f"the checker ended with status {status}")
        answer = json.loads((folder / "answer.json").read_bytes())
    if answer["failure"]:
        logger().warning("The type check is incomplete: %a", answer["failure"])
    return [Finding(*item) for item in answer["findings"]]


def _run_child(folder: Path, deadline: Deadline) -> int:
    subprocess = real.subprocess()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [sys.executable, "-I", "-S", "-X", "utf8", "-W", "ignore", "-c", _START, *_PATHS]
    child = subprocess.Popen(command, cwd=folder, env={}, start_new_session=True, **streams)

    def kill() -> None:
        """ty is in the child's group."""
        if child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)

    # At once, since a caller that has closed its sandbox may exit before this thread wakes.
    deadline.on_stop(kill)
    try:
        give_up = time.monotonic() + SECONDS
        while child.poll() is None:
            if time.monotonic() > give_up:
                raise CheckFailed(f"the checker took more than {SECONDS} s")
            deadline.sleep(_POLL_SECONDS)
        deadline.check()
        return int(child.returncode)
    finally:
        deadline.forget(kill)
        kill()
        child.wait()
