"""Decides which thread runs next.

A started thread waits until the running one would block, and then runs to its end on top of it. So threads that take
turns cannot work, and raise. Only a worker at the top of its loop can step aside.
"""

from __future__ import annotations

import _thread
import asyncio
import math
import signal
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

DEADLOCK = (
    "deadlock: threads run one after another in this sandbox, so they cannot wait on each other. "
    "Use plain loops, ThreadPoolExecutor.map, or asyncio"
)
_asyncio: Any = asyncio
_native_sleep, _native_interrupt = time.sleep, _thread.interrupt_main


class Stuck(BaseException):
    """Unwinds a thread that waits for one underneath it."""


class Wait(NamedTuple):
    is_over: Callable[[], object]
    until: float


class Delayed(NamedTuple):
    turn: Callable[[], None]
    due: float
    # Lets the turn be taken before it is due.
    is_ready: Callable[[], object] | None = None


# The stack of threads, with the one that has its turn on top, and what those underneath wait for.
running: list[Any] = [threading.main_thread()]
waits: list[Wait] = []
# The turns to come. The key is their owner: a thread, a pool's workers or the alarm. Each has a `daemon` attribute.
ready: OrderedDict[Any, Callable[[], None]] = OrderedDict()
delayed: dict[Any, Delayed] = {}
_signal_handlers: list[Callable[[], object]] = []
slept = 0.0


def in_main_thread() -> bool:
    return len(running) == 1


def stuck() -> BaseException:
    """What to raise in a thread whose wait cannot end."""
    if in_main_thread():
        return RuntimeError(DEADLOCK)
    # Noted, as the thread's own `except:` may swallow the exception.
    running[-1]._is_stuck = True
    return Stuck()


def failure_from_above() -> BaseException:
    """What to raise when a thread was stuck during its turn. It has to reach the main thread, even through a daemon."""
    running[-1]._carries_failure = True
    return stuck()


def next_due() -> float:
    return min((entry.due for entry in delayed.values()), default=math.inf)


def run_next(until: float = math.inf, *, even_if_late: bool = False) -> bool:
    """Gives one turn that is ready, or else the first that is due by then."""
    if ready:
        ready.popitem(last=False)[1]()
    elif woken := _first_woken(math.inf if even_if_late else until):
        delayed.pop(woken).turn()
    else:
        return _run_due(until)
    _deliver_signals()
    return True


def run_overdue() -> bool:
    """For a thread that is not waiting, and so wants to go on at once."""
    if not delayed:
        return False
    now = time.monotonic()
    with giving_way(now):
        return _run_due(now)


def _run_due(until: float) -> bool:
    if (due := next_due()) == math.inf or due > until:
        return False
    delayed.pop(next(owner for owner, entry in delayed.items() if entry.due == due)).turn()
    _deliver_signals()
    return True


def _first_woken(until: float) -> Any:
    if not delayed or time.monotonic() >= until:
        return None
    return next((owner for owner, entry in delayed.items() if entry.is_ready and entry.is_ready()), None)


def wait_for(condition: Callable[[], object], timeout: float | None) -> bool:
    until = math.inf if timeout is None else time.monotonic() + timeout
    waits.append(Wait(condition, until))
    # Reading the clock can take longer than a short wait. A loop of those would never give a woken thread its turn.
    is_first = in_main_thread()
    try:
        while not condition():
            if run_next(until, even_if_late=is_first):
                is_first = False
                continue
            if timeout is None:
                raise stuck()
            pause_until(until)
            return False
        return True
    finally:
        waits.pop()


@contextmanager
def giving_way(until: float) -> Iterator[None]:
    """For a thread that hands out turns itself, and wants to go on by then."""
    waits.append(Wait(lambda: False, until))
    try:
        yield
    finally:
        waits.pop()


def is_in_the_way(after: float = 0) -> bool:
    """Whether a thread underneath the running one could go on, now or after so many seconds."""
    moment = time.monotonic() + after
    return any(moment > wait.until or wait.is_over() for wait in waits)


def pause(seconds: float) -> None:
    """Sleeps, and gives no other thread a turn."""
    global slept
    _native_sleep(seconds)
    slept += seconds


def pause_until(moment: float) -> None:
    pause(max(0, moment - time.monotonic()))


def interrupt_main(signum: int = signal.SIGINT, /) -> None:
    if not 0 < signum < signal.NSIG:
        raise ValueError("signal number out of range")
    in_main_thread_soon(lambda: _native_interrupt(signum))  # type: ignore[arg-type]


def in_main_thread_soon(handler: Callable[[], object]) -> None:
    """Only the main thread handles signals, so one that comes during another thread's turn waits for its end."""
    _signal_handlers.append(handler)
    _deliver_signals()


def _deliver_signals() -> None:
    while _signal_handlers and in_main_thread():
        _signal_handlers.pop(0)()


@contextmanager
def switched_to(thread: Any) -> Iterator[None]:
    """The interpreter has one running loop, tracer and profiler, where natively each thread has its own."""
    loop, tracer, profiler = asyncio._get_running_loop(), sys.gettrace(), sys.getprofile()
    task = loop and _asyncio.tasks._swap_current_task(loop, None)
    asyncio._set_running_loop(None)
    running.append(thread)
    _use_hooks(threading.gettrace(), threading.getprofile())
    try:
        yield
    finally:
        _use_hooks(tracer, profiler)
        running.pop()
        asyncio._set_running_loop(loop)
        if loop:
            _asyncio.tasks._swap_current_task(loop, task)


def _use_hooks(tracer: Any, profiler: Any) -> None:
    if tracer is not sys.gettrace():
        sys.settrace(tracer)
    if profiler is not sys.getprofile():
        sys.setprofile(profiler)
