"""Threads that the library owns, with a stack that it sized."""

from __future__ import annotations

import atexit
import contextvars
import math
import sys
import threading
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Generic, ParamSpec, TypeVar

from . import forking, real
from .logs import logger
from .waiting import TaskSignal, new_signal

P = ParamSpec("P")
T = TypeVar("T")
Task = Callable[[], object]
HOST_STACK_BYTES = 8 << 20
IDLE_SECONDS = 10.0
_stack_size_lock = forking.Lock()
# Taken for good at exit: a thread that is in a greenlet when the interpreter ends crashes the process.
_until_exit = real.Lock()
atexit.register(_until_exit.acquire, timeout=1)


def start_thread(task: Task, stack_bytes: int = HOST_STACK_BYTES) -> None:
    """The interpreter does not wait for it at exit. Raises RuntimeError if the system has no thread to give."""
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("_thread"):
        from .import_locks import replace_green_import_locks

        replace_green_import_locks()
    while True:
        go_ahead: real.SimpleQueue[bool] = real.SimpleQueue()
        with _stack_size_lock:
            previous = real.stack_size(stack_bytes)
            try:
                real.start_new_thread(_live, (task, go_ahead))
            finally:
                # The size is process-wide, so other code may have changed it meanwhile.
                has_right_size = real.stack_size(previous) == stack_bytes
                go_ahead.put(has_right_size)
        if has_right_size:
            return


def _live(task: Task, go_ahead: real.SimpleQueue[bool]) -> None:
    try:
        if go_ahead.get():
            # As on any other thread, so that debuggers and coverage see the caller's tools.
            sys.settrace(threading.gettrace())
            sys.setprofile(threading.getprofile())
            task()
    finally:
        _destroy_gevent_hub()
        # `threading` lists a thread once something asks for its name, as logging does. Before 3.13 it never forgets it.
        if sys.version_info < (3, 13):
            vars(threading)["_active"].pop(real.get_ident(), None)


def _destroy_gevent_hub() -> None:
    """A tool that waits under gevent gives its thread a hub, whose descriptors would outlive the thread."""
    hubs = sys.modules.get("gevent._hub_local")
    if hubs and (hub := hubs.get_hub_if_exists()) is not None and _until_exit.acquire(timeout=1):
        try:
            hub.destroy(destroy_loop=True)
        finally:
            _until_exit.release()


class Pool:
    """Starts each task at once, on an idle thread or a new one. Its users bound how many run."""

    def __init__(self, *, stack_bytes: int, retire_after: float = math.inf) -> None:
        """A thread ends after a task that took more than `retire_after` seconds."""
        self._stack_bytes = stack_bytes
        self._retire_after = retire_after
        # The inbox of each idle thread. Whoever takes one out of the list decides what its thread does next.
        self._idle: list[real.SimpleQueue[Task]] = []
        self._chores: set[Task] = set()
        forking.in_child(self._idle.clear)

    def when_idle(self, chore: Task) -> None:
        """Called from a task. Its thread does the chore once it counts as idle, so the next task waits for that."""
        self._chores.add(chore)

    def _do_chores(self) -> None:
        while self._chores:
            try:
                chore = self._chores.pop()
            except KeyError:  # another thread was quicker
                return
            try:
                chore()
            except Exception:
                logger().exception("Tidying up after a run failed")

    def submit(self, task: Task) -> None:
        """The task must not raise. Raises RuntimeError if there is no thread for it."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = real.SimpleQueue()
            start_thread(partial(self._work, inbox), self._stack_bytes)
        inbox.put(task)

    def _work(self, inbox: real.SimpleQueue[Task]) -> None:
        task: Task | None = inbox.get()
        while task is not None:
            started = monotonic()
            task()
            task = None
            if monotonic() - started <= self._retire_after:
                task = self._next_task(inbox)
        self._do_chores()

    def _next_task(self, inbox: real.SimpleQueue[Task]) -> Task | None:
        self._idle.append(inbox)
        self._do_chores()
        try:
            return inbox.get(timeout=IDLE_SECONDS)
        except real.Empty:
            try:
                self._idle.remove(inbox)
            except ValueError:  # a task is on its way
                return inbox.get()
            return None

    def call(self, function: Callable[[], T]) -> T:
        """Calls the function on one of these threads, and waits for it."""
        signal = new_signal()
        errand = _Errand(function, signal.notify)
        self.submit(errand.run)
        signal.wait()
        return errand.result()


class _Errand(Generic[T]):
    """A function to call on another thread, in its caller's context, and what came of it."""

    _value: T

    def __init__(self, function: Callable[[], T], on_done: Task) -> None:
        self._function = function
        self._context = contextvars.copy_context()
        self._on_done = on_done
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error
        self._on_done()

    def result(self) -> T:
        try:
            if self._error is not None:
                raise self._error
        finally:
            self._error = None
        return self._value


# For the caller's tools and hooks, and for anything else that may block.
tool_threads = Pool(stack_bytes=HOST_STACK_BYTES)


async def off_loop(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Unlike `asyncio.to_thread`, it never waits for a thread that another tenant holds."""
    signal = TaskSignal()
    errand = _Errand(partial(function, *args, **kwargs), signal.notify)
    tool_threads.submit(errand.run)
    await signal.wait()
    return errand.result()
