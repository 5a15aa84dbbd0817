"""How many instances the process has address space for. It matters only under a limit, such as `ulimit -v`."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from .._util import forking, real
from .._util.objects import lazy
from .._util.threads import HOST_STACK_BYTES
from ..limits import MIB
from .threads import WASM_STACK_BYTES

_WHOLE_RESERVATION = 4096 * MIB
_SMALL_RESERVATION = 512 * MIB
_AMPLE_LIMIT = 1 << 40
# Beside its memory, a run has guard pages, its own thread, and a few for its tools.
_OVERHEAD_BYTES = 64 * MIB + WASM_STACK_BYTES + 16 * HOST_STACK_BYTES
# For the compiled guest, its image, and the host's own work.
_KEPT_FREE_BYTES = 768 * MIB
# glibc reserves 64 MiB for each of malloc's arenas, and would give most new threads one.
_M_ARENA_MAX, _MOST_ARENAS = -8, 4


@cache
def _limit() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return limit if 0 <= limit < _AMPLE_LIMIT else None


def reservation_bytes() -> int:
    """The address space that each instance takes, which is also the most memory that it can have."""
    return _WHOLE_RESERVATION if _limit() is None else _SMALL_RESERVATION


@cache
def most_instances() -> float:
    if (limit := _limit()) is None:
        return math.inf
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, _MOST_ARENAS)
    used = 0
    with suppress(OSError), open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * mmap.PAGESIZE
    return max(1, (limit - used - _KEPT_FREE_BYTES) // (_SMALL_RESERVATION + _OVERHEAD_BYTES))


class Places:
    """Lets no more runs start, in all sandboxes together, than there is room for."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = real.Lock()
        self._taken = 0
        self._waiting: deque[Callable[[], object]] = deque()

    @lazy
    def are_limited(self) -> bool:
        return most_instances() < math.inf

    def take(self, on_turn: Callable[[], object], *, may_wait: bool) -> bool:
        """If it returns False, `on_turn` is called once the place is had."""
        with self._lock:
            if may_wait and self._taken >= most_instances():
                self._waiting.append(on_turn)
                return False
            self._taken += 1
            return True

    def give_back(self) -> None:
        with self._lock:
            if not self._waiting or self._taken > most_instances():
                self._taken -= 1
                return
            on_turn = self._waiting.popleft()
        on_turn()


places = Places()
forking.in_child(places.reset)
