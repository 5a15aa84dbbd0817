"""Makes the changes to one session take turns, within this process."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable

from .._util.deadline import Deadline


class Lane:
    """A lock that any thread may give back, and that is free again in a forked child."""

    def __init__(self) -> None:
        self._holders: dict[int, object] = {}

    def try_to_take(self) -> bool:
        token = object()
        return self._holders.setdefault(os.getpid(), token) is token

    def give_back(self) -> None:
        self._holders.pop(os.getpid(), None)


def keep_trying(attempt: Callable[[], bool], deadline: Deadline | None, until: float = math.inf) -> bool:
    """False if `time.monotonic()` passes `until` first. It polls, so that it suits threads and greenlets alike."""
    pause = 0.0005
    while not attempt():
        if deadline is not None:
            deadline.check()
        if time.monotonic() > until:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.04)
    return True
