"""An asyncio event loop with no sockets and no threads. It waits on the host, for tool answers and for time."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ..library import missing
from ..protocol import FOREVER
from ..tools import calls, helpers
from . import threads

_native_run = asyncio.run
_private: Any = asyncio


class _Selector:
    def select(self, timeout: float | None) -> list[object]:
        if timeout != 0 and threads.run_next(time.monotonic()):
            return []
        if (due := threads.next_due()) != math.inf:
            timeout = min(math.inf if timeout is None else timeout, max(0, due - time.monotonic()))
            if not timeout:
                threads.run_next(due)
        if calls.any_in_flight():
            calls.wait(FOREVER if timeout is None else math.ceil(timeout * 1e9))
        elif timeout is None and not threads.run_next():
            raise RuntimeError("deadlock: every task is waiting, and no timer or tool call is left to wake one")
        elif timeout:
            time.sleep(timeout)
        return []


class EventLoop(asyncio.BaseEventLoop):
    _selector = _Selector()
    _make_subprocess_transport = missing.no_processes

    def _process_events(self, events: object) -> None:
        """There are no descriptors to watch."""

    def _write_to_self(self) -> None:
        """There is no other thread to be woken by."""

    def create_task(self, coro: Any, **options: Any) -> Any:
        return super().create_task(_as_coroutine(coro), **options)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        if executor is None or helpers.deferred(func) is not func:
            return self.create_task(_to_thread(func, *args))
        job = executor.submit(func, *args)
        return self.create_task(_to_thread(job.result))


class _Policy(_private.events._BaseDefaultEventLoopPolicy):  # type: ignore[misc]
    _loop_factory = EventLoop

    def get_event_loop(self) -> Any:
        # Python 3.14 raises instead, but `get_event_loop().run_until_complete(...)` is still widely written.
        if self._local._loop is None:
            self.set_event_loop(self.new_event_loop())
        return self._local._loop


def awaitable(value: Any) -> Any:
    """A tool that was called without `await` has already given its answer. This lets that answer be awaited."""
    return _ready(value) if helpers.available and _may_be_an_answer(value) else value


def _may_be_an_answer(value: Any) -> bool:
    """So that `run(main)` and `gather([a(), b()])` still fail as they do natively."""
    if isinstance(value, list | tuple | set):
        return not any(map(inspect.isawaitable, value))
    return not (inspect.isawaitable(value) or callable(value) or isinstance(value, Iterator | AsyncIterator))


async def _ready(value: Any) -> Any:
    return value


async def _awaiting(value: Any) -> Any:
    return await value


def _as_coroutine(value: Any) -> Any:
    return _awaiting(value) if isinstance(value, calls.Call) else awaitable(value)


async def _to_thread(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs the function here and now. A tool's helper does run concurrently, on the host."""
    twin = helpers.deferred(func)
    return contextvars.copy_context().run(func, *args, **kwargs) if twin is func else await twin(*args, **kwargs)


@functools.wraps(_native_run)
def _run(main: Any, **options: Any) -> Any:
    outer = asyncio._get_running_loop()
    if outer is None:
        return _native_run(_as_coroutine(main), **options)
    # The outer loop may be top-level await's, or that of another thread, which the code cannot know to be in its way.
    task = _private.tasks._swap_current_task(outer, None)
    asyncio._set_running_loop(None)
    try:
        return _native_run(_as_coroutine(main), **options)
    finally:
        asyncio.set_event_loop(outer)
        asyncio._set_running_loop(outer)
        _private.tasks._swap_current_task(outer, task)


def _accept_answers(name: str, adapt: Callable[..., tuple[Any, ...]]) -> None:
    native = getattr(asyncio, name)

    @functools.wraps(native)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        return native(*(adapt(*args) if args and helpers.available else args), **kwargs)

    setattr(asyncio, name, adapted)
    setattr(asyncio.tasks, name, adapted)


def _each_as_task(items: Any, *rest: Any) -> tuple[Any, ...]:
    return [asyncio.ensure_future(item) for item in items], *rest


def install() -> None:
    _private.events._set_event_loop_policy(_Policy())
    vars(asyncio).update(run=_run, to_thread=_to_thread, EventLoop=EventLoop, SelectorEventLoop=EventLoop)
    _accept_answers("gather", lambda *items: tuple(map(awaitable, items)))
    _accept_answers("wait", _each_as_task)
    _accept_answers("as_completed", lambda items, *rest: (list(map(awaitable, items)), *rest))
    for name in ("ensure_future", "wait_for"):
        _accept_answers(name, lambda first, *rest: (awaitable(first), *rest))
