"""multiprocessing's ThreadPool. Its `map`, `imap` and results stay; the threads that would pass its tasks on go."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import polling, threads
from .workers import Workers

# The call that it belongs to, its place in that call, the function, and the function's arguments.
Task = tuple[int, int, Callable[..., Any], Any, Any]


class _Tasks:
    """Takes the place of the pool's task queue. It draws one task at a time, as `imap`'s input may have no end."""

    def __init__(self, workers: Workers, results: dict[int, Any]) -> None:
        self._workers = workers
        self._results = results
        self._calls: deque[Iterator[Task]] = deque()

    def put(self, call: tuple[Iterable[Task], Callable[[int], None] | None]) -> None:
        self._calls.append(_counted(*call))
        if len(self._calls) == 1:
            self._workers.add(self._do_next)

    def drop_all(self) -> None:
        self._calls.clear()
        self._workers.take_all_jobs()

    def _do_next(self) -> None:
        task = next(self._calls[0], None)
        if task is None and self._calls:
            self._calls.popleft()
        if self._calls:
            self._workers.add(self._do_next)
        if task is None:
            return
        call, place, function, args, kwargs = task
        try:
            outcome = True, function(*args, **kwargs)
        except Exception as error:
            outcome = False, error
        if call in self._results:
            self._results[call]._set(place, outcome)


def _counted(tasks: Iterable[Task], set_length: Callable[[int], None] | None) -> Iterator[Task]:
    count = 0
    for task in tasks:
        count += 1
        yield task
    if set_length:
        set_length(count)


def _init(pool: Any, processes: int | None = None, initializer: Any = None, initargs: Any = ()) -> None:
    pool._state = "INIT"
    processes = (os.cpu_count() or 1) if processes is None else processes
    if processes < 1:
        raise ValueError("Number of processes must be at least 1")
    if initializer is not None and not callable(initializer):
        raise TypeError("initializer must be a callable")
    pool._workers = Workers(processes, "ThreadPool", lambda: initializer and initializer(*initargs), daemon=True)
    pool._processes = processes
    pool._pool = range(processes)  # only its length is used
    pool._cache = {}
    pool._taskqueue = _Tasks(pool._workers, pool._cache)
    pool._state = "RUN"


def _close(pool: Any) -> None:
    if pool._state == "RUN":
        pool._state = "CLOSE"


def _terminate(pool: Any) -> None:
    pool._state = "TERMINATE"
    pool._taskqueue.drop_all()


def _join(pool: Any) -> None:
    if pool._state == "RUN":
        raise ValueError("Pool is still running")
    pool._workers.wait_until_idle()


def _ready(result: Any) -> bool:
    if not result._event._flag:
        polling.polled(result, lambda: result._event._flag)
    return bool(result._event._flag)


def adapt(module: Any) -> None:
    threads.replace_methods(module.ThreadPool, __init__=_init, close=_close, terminate=_terminate, join=_join)
    threads.replace_methods(module.ApplyResult, ready=_ready)
