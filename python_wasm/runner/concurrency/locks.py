"""Locks that give other threads their turn while they wait. Waiting on one of the interpreter's own would abort it."""

from __future__ import annotations

import _thread
import math
import operator
import threading
from typing import Any, NoReturn

from . import scheduler


def seconds_in(timeout: Any) -> float:
    """Checks a length of time as the interpreter does."""
    seconds: float = timeout if isinstance(timeout, float) else operator.index(timeout)
    if math.isnan(seconds):
        raise ValueError("Invalid value NaN (not a number)")
    if abs(seconds) > threading.TIMEOUT_MAX:
        raise OverflowError("timeout value is too large")
    return seconds


def _check_timeout(blocking: bool, timeout: float) -> None:
    seconds = seconds_in(timeout)
    if not blocking:
        raise ValueError("can't specify a timeout for a non-blocking call")
    if seconds < 0:
        raise ValueError("timeout value must be a non-negative number")


class _BaseLock:
    _held = False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if timeout != -1:
            _check_timeout(blocking, timeout)
        if self._held and not (blocking and self._wait(timeout)):
            return False
        self._held = True
        return True

    def _wait(self, timeout: float) -> bool:
        return scheduler.wait_for(lambda: not self._held, None if timeout == -1 else timeout)

    def release(self) -> None:
        if not self._held:
            raise RuntimeError("release unlocked lock")
        self._held = False

    def __exit__(self, *_: object) -> None:
        self.release()

    def locked(self) -> bool:
        return self._held

    def _at_fork_reinit(self) -> None:
        vars(self).clear()

    def _kind(self) -> str:
        return f"{type(self).__module__}.{type(self).__name__}"

    def _state(self) -> str:
        return ""

    def __repr__(self) -> str:
        return f"<{'locked' if self._held else 'unlocked'} {self._kind()} object {self._state()}at {id(self):#x}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle {self._kind()!r} object")


class Lock(_BaseLock):
    __module__ = "_thread"
    __enter__ = acquire_lock = _BaseLock.acquire
    release_lock = _BaseLock.release
    locked_lock = _BaseLock.locked

    def __init_subclass__(cls) -> None:
        raise TypeError("type '_thread.lock' is not an acceptable base type")


Lock.__name__ = Lock.__qualname__ = "lock"


class RLock(_BaseLock):
    __module__ = "_thread"
    _owner = _count = 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        """The interpreter's own ignores any arguments."""

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if timeout != -1:
            _check_timeout(blocking, timeout)
        me = scheduler.running[-1]._ident
        if self._owner != me and not _BaseLock.acquire(self, blocking, timeout):
            return False
        self._owner = me
        self._count += 1
        return True

    __enter__ = acquire

    def release(self) -> None:
        if not self._is_owned():
            raise RuntimeError("cannot release un-acquired lock")
        self._count -= 1
        if not self._count:
            self._owner = 0
            self._held = False

    def _state(self) -> str:
        return f"owner={self._owner} count={self._count} "

    # threading.Condition calls the rest.

    def _is_owned(self) -> bool:
        return bool(self._owner == scheduler.running[-1]._ident)

    def _recursion_count(self) -> int:
        return self._count if self._is_owned() else 0

    def _release_save(self) -> tuple[int, int]:
        if not self._held:
            raise RuntimeError("cannot release un-acquired lock")
        saved = self._count, self._owner
        self._count = self._owner = 0
        self._held = False
        return saved

    def _acquire_restore(self, saved: tuple[int, int]) -> None:
        _BaseLock.acquire(self)
        self._count, self._owner = saved


def install() -> None:
    vars(_thread).update(lock=Lock, LockType=Lock, allocate_lock=Lock, allocate=Lock, RLock=RLock)
    vars(threading).update(Lock=Lock, _LockType=Lock, _allocate_lock=Lock, _CRLock=RLock)
