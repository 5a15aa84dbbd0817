"""A forked child has none of the parent's threads, so whatever they were in the middle of stays half done."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import real


def in_child(reset: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class Lock:
    """A lock for a module's own state, which is free again in a child."""

    def __init__(self) -> None:
        self._renew()
        in_child(self._renew)

    def _renew(self) -> None:
        self._lock = real.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_forking = real.RLock()
# A thread's id, once for each `postponed` block that it is in.
_busy_threads: list[int] = []
_preparations: list[Callable[[], object]] = []


@contextmanager
def postponed() -> Iterator[None]:
    """Makes `fork()` on another thread wait for the block's end, so a child sees all of its work or none."""
    thread = real.get_ident()
    if thread in _busy_threads:
        _busy_threads.append(thread)
    else:
        with _forking:
            _busy_threads.append(thread)
    try:
        yield
    finally:
        _busy_threads.remove(thread)


def before_each(prepare: Callable[[], object]) -> None:
    """It is called just before a fork, when no other thread is in a `postponed` block."""
    _preparations.append(prepare)


def _wait_for_busy_threads() -> None:
    _forking.acquire()
    while set(_busy_threads) - {real.get_ident()}:
        real.sleep(0.0002)
    for prepare in _preparations:
        prepare()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_busy_threads, after_in_parent=_forking.release, after_in_child=_forking.release
    )
