"""An asyncio event loop with no sockets and no threads. It waits on the host, for tool answers and for time."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import math
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ..library import missing
from ..protocol import FOREVER
from ..tools import calls, helpers
from ..values import PLAIN, incoming
from . import scheduler, threads

_native_run, _native_close = asyncio.run, asyncio.Runner.close
_private: Any = asyncio
_BasePolicy = _private.events._BaseDefaultEventLoopPolicy


class _Selector:
    def select(self, timeout: float | None) -> list[object]:
        if not (scheduler.ready or scheduler.delayed):
            if timeout != 0 and incoming.keep == PLAIN:
                # Only a replay of the first release's audit record is plain. Its journal has two readings here.
                time.monotonic()
                time.monotonic()
            return self._wait(timeout)
        with scheduler.giving_way(math.inf if timeout is None else time.monotonic() + timeout):
            return [] if timeout != 0 and scheduler.run_next(time.monotonic()) else self._wait(timeout)

    def _wait(self, timeout: float | None) -> list[object]:
        if (due := scheduler.next_due()) != math.inf:
            timeout = min(math.inf if timeout is None else timeout, max(0, due - time.monotonic()))
            if not timeout:
                scheduler.run_next(due)
        if calls.any_in_flight():
            calls.wait(FOREVER if timeout is None else math.ceil(timeout * 1e9))
        elif timeout is None and not scheduler.run_next():
            raise RuntimeError("deadlock: every task is waiting, and no timer or tool call is left to wake one")
        elif timeout:
            time.sleep(timeout)
        return []


class EventLoop(asyncio.BaseEventLoop):
    _selector = _Selector()
    _make_subprocess_transport = missing.no_processes

    def __init__(self, selector: object = None) -> None:
        """It takes a selector as the stock loop does, and has no use for it."""
        super().__init__()
        self._signals: set[int] = set()

    def add_signal_handler(self, sig: int, callback: Any, *args: Any) -> None:  # type: ignore[override]
        if inspect.iscoroutine(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError("coroutines cannot be used with add_signal_handler()")
        signal.signal(sig, lambda *_: self.call_soon_threadsafe(callback, *args))
        self._signals.add(sig)

    def remove_signal_handler(self, sig: int) -> bool:
        if sig not in self._signals:
            return False
        self._signals.remove(sig)
        signal.signal(sig, signal.default_int_handler if sig == signal.SIGINT else signal.SIG_DFL)
        return True

    def close(self) -> None:
        super().close()
        for sig in list(self._signals):
            self.remove_signal_handler(sig)

    def _process_events(self, events: object) -> None:
        """There are no descriptors to watch."""

    def _write_to_self(self) -> None:
        """There is no other thread to be woken by."""

    def create_task(self, coro: Any, **options: Any) -> Any:
        return super().create_task(_as_coroutine(coro), **options)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        executor = executor or vars(self)["_default_executor"]
        if executor is None or helpers.deferred(func) is not func:
            return self.create_task(_to_thread(func, *args))
        job = executor.submit(func, *args)
        return self.create_task(_to_thread(job.result))


def _get_event_loop(policy: Any) -> Any:
    # Python 3.14 raises instead, but `get_event_loop().run_until_complete(...)` is still widely written.
    if policy._local._loop is None and not policy._local.is_cleared:
        policy.set_event_loop(policy.new_event_loop())
    return _BasePolicy.get_event_loop(policy)


def _set_event_loop(policy: Any, loop: Any) -> None:
    _BasePolicy.set_event_loop(policy, loop)
    policy._local.is_cleared = loop is None


def _close_runner(runner: asyncio.Runner) -> None:
    """`asyncio.run` clears the loop at its end. Only code that does so itself is left without one."""
    try:
        _native_close(runner)
    finally:
        if local := getattr(_private.events._get_event_loop_policy(), "_local", None):
            local.is_cleared = False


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


def _replace_stock_loop() -> None:
    """Under each of its names, and in the default policy itself, which the code can always return to."""
    stock = _private.unix_events
    for module in (asyncio, stock):
        vars(module).update(EventLoop=EventLoop, SelectorEventLoop=EventLoop)
    stock._UnixSelectorEventLoop = _private.selector_events.BaseSelectorEventLoop = EventLoop

    # Defined here, as `threading.local` has been replaced by now.
    class PerThread(threading.local):
        _loop = None
        is_cleared = False

    threads.replace_methods(
        stock._DefaultEventLoopPolicy,
        _loop_factory=EventLoop,
        _Local=PerThread,
        get_event_loop=_get_event_loop,
        set_event_loop=_set_event_loop,
    )
    threads.replace_methods(asyncio.Runner, close=_close_runner)
    _private.events._set_event_loop_policy(stock._DefaultEventLoopPolicy())


def install() -> None:
    _replace_stock_loop()
    vars(asyncio).update(run=_run, to_thread=_to_thread)
    vars(asyncio.runners)["run"] = _run
    _accept_answers("gather", lambda *items: tuple(map(awaitable, items)))
    _accept_answers("wait", _each_as_task)
    _accept_answers("as_completed", lambda items, *rest: (list(map(awaitable, items)), *rest))
    for name in ("ensure_future", "wait_for"):
        _accept_answers(name, lambda first, *rest: (awaitable(first), *rest))
