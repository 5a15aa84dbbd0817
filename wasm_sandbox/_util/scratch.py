"""Temporary folders that do not outlast a killed process for ever: the next process that needs one removes them."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from . import real
from .file_locks import try_lock

_PREFIX = "wasm-sandbox-scratch-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder that only this user can enter. It is removed when the block ends."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX))
        if sys.platform != "win32":
            _remove_abandoned(os.path.dirname(folder))
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(real.close, descriptor)
            try_lock(descriptor)
        yield Path(folder)


@cache
def _remove_abandoned(place: str) -> None:
    """Once for each process, since the place may hold many files."""
    for folder in Path(place).glob(_PREFIX + "*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                # An empty one may be so new that its owner has not locked it yet.
                is_used_and_ours = os.fstat(descriptor).st_uid == os.geteuid() and os.listdir(descriptor)
                if is_used_and_ours and try_lock(descriptor) == "taken":
                    shutil.rmtree(folder)
            finally:
                real.close(descriptor)
