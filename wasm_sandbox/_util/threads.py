"""Threads that the library owns, with a stack that it sized."""

from __future__ import annotations

import contextvars
import math
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from . import forking

if TYPE_CHECKING:
    from concurrent.futures import Future

P = ParamSpec("P")
T = TypeVar("T")
Job = Callable[[], object]
IDLE_SECONDS = 10.0


class Pool:
    """Starts each job at once, on an idle thread or a new one. Its users bound how many run."""

    def __init__(self, name: str, *, stack_bytes: int, retire_after: float = math.inf) -> None:
        self._name = name
        self._stack_bytes = stack_bytes
        self._retire_after = retire_after
        self._reset()
        forking.in_child(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[Job]] = []

    def submit(self, job: Job) -> None:
        """The job must not raise."""
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        (inbox or self._start_thread()).put(job)

    def _start_thread(self) -> SimpleQueue[Job]:
        while True:
            inbox: SimpleQueue[Job] = SimpleQueue()
            thread = threading.Thread(target=self._work, args=(inbox,), name=self._name, daemon=True)
            with _stack_size_lock:
                previous = threading.stack_size(self._stack_bytes)
                try:
                    thread.start()
                finally:
                    used = threading.stack_size(previous)
            # The size is process-wide. If other code changed it meanwhile, that thread is left to time out.
            if used == self._stack_bytes:
                return inbox

    def _work(self, inbox: SimpleQueue[Job]) -> None:
        try:
            job = inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            return
        while True:
            started = time.monotonic()
            job()
            del job
            if time.monotonic() - started > self._retire_after:
                return
            with self._lock:
                self._idle.append(inbox)
            try:
                job = inbox.get(timeout=IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        return
                job = inbox.get()


_stack_size_lock = forking.Lock()

WASM_STACK_BYTES = 32 << 20
_HOST_STACK_BYTES = 8 << 20
# A long run may have touched its whole stack. Outcome the thread gives that memory back.
guest_threads = Pool("wasm-sandbox-guest", stack_bytes=WASM_STACK_BYTES + _HOST_STACK_BYTES, retire_after=0.05)
tool_threads = Pool("wasm-sandbox-tool", stack_bytes=_HOST_STACK_BYTES)


def _started(pool: Pool, function: Callable[[], T]) -> Future[T]:
    from concurrent.futures import Future

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def job() -> None:
        try:
            future.set_result(context.run(function))
        except BaseException as error:
            future.set_exception(error)

    pool.submit(job)
    return future


def on_guest_thread(function: Callable[[], T]) -> T:
    return _started(guest_threads, function).result()


async def off_loop(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Unlike `asyncio.to_thread`, it never waits for a thread that another tenant holds."""
    import asyncio

    return await asyncio.wrap_future(_started(tool_threads, lambda: function(*args, **kwargs)))
