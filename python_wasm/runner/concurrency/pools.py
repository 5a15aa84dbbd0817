"""ThreadPoolExecutor, over threads that run one after another."""

from __future__ import annotations

import logging
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.thread import BrokenThreadPool
from typing import Any

from . import polling, scheduler, threads
from .late_binding import Variable, as_they_were, loop_variables
from .workers import Workers

# Natively workers keep up with a loop that submits. Here jobs pile up, so past these bounds `submit` does some.
_MAX_WAITING_BYTES = 16 << 20
_MAX_UNWATCHED_JOBS = 5000
_native_done = Future.done


class _Job:
    __slots__ = ("args", "function", "future", "kwargs", "size", "state", "variables")

    def __init__(
        self, state: _State, function: Callable[..., Any], args: Any, kwargs: Any, variables: list[Variable]
    ) -> None:
        self.state = state
        self.function = function
        self.args = args
        self.kwargs = kwargs
        self.variables = variables
        self.size = 0
        self.future: Future[Any] = Future()

    def values(self) -> list[object]:
        return [*self.args, *self.kwargs.values(), *(value for _, _, value in self.variables)]

    def is_unwatched(self) -> bool:
        """Whether the code dropped the future, so that the result will take no memory."""
        return sys.getrefcount(self.future) <= 2

    def __call__(self) -> None:
        self.state.waiting_bytes -= self.size
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            with as_they_were(self.variables):
                result = self.function(*self.args, **self.kwargs)
        except scheduler.Stuck:
            raise
        except BaseException as error:
            self.future.set_exception(error)
            # The traceback holds this job, and the future holds the traceback.
            del self.future
        else:
            self.future.set_result(result)


class _State:
    """What is kept for one pool. It does not keep the pool alive."""

    def __init__(self, pool: Any) -> None:
        self.workers = Workers(pool._max_workers, pool._thread_name_prefix, self._initialize, daemon=False)
        self.waiting_bytes = 0
        self._pool = weakref.ref(pool)
        self._create_context = pool._create_worker_context

    def add(self, job: _Job) -> None:
        jobs = self.workers.jobs
        shared = set(map(id, jobs[-1].values())) if jobs else set()
        job.size = sum(_size(value) for value in job.values() if id(value) not in shared)
        # The new job is left out of this, as it may wait for what the code does next.
        while jobs and self._is_backed_up() and self.workers.take_turn_now():
            pass
        self.waiting_bytes += job.size
        self.workers.add(job)

    def _is_backed_up(self) -> bool:
        jobs = self.workers.jobs
        if self.waiting_bytes - jobs[0].size > _MAX_WAITING_BYTES:
            return True
        return len(jobs) > _MAX_UNWATCHED_JOBS and jobs[0].is_unwatched()

    def _initialize(self) -> None:
        try:
            self._create_context().initialize()
        except scheduler.Stuck:
            raise
        except BaseException:
            logging.getLogger("concurrent.futures").critical("Exception in initializer:", exc_info=True)
            reason = "A thread initializer failed, the thread pool is not usable anymore"
            if pool := self._pool():
                pool._broken = reason
            for job in self.workers.take_all_jobs():
                if job.future.set_running_or_notify_cancel():
                    job.future.set_exception(BrokenThreadPool(reason))


def _size(value: object) -> int:
    """A quick guess: the items of a list are taken to be like its first."""
    try:
        first = next(iter(value), None) if type(value) in (list, tuple) else None  # type: ignore[call-overload]
        return sys.getsizeof(value, 0) + (0 if first is None else len(value) * sys.getsizeof(first, 0))  # type: ignore[arg-type]
    except Exception:
        return 0


def _submit(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if pool._broken:
        raise BrokenThreadPool(pool._broken)
    if pool._shutdown:
        raise RuntimeError("cannot schedule new futures after shutdown")
    if "_sandbox_state" not in vars(pool):
        pool._sandbox_state = _State(pool)
        pool._threads = pool._sandbox_state.workers.threads
    job = _Job(pool._sandbox_state, function, args, kwargs, loop_variables(function, sys._getframe(1)))
    pool._sandbox_state.add(job)
    return job.future


def _shutdown(pool: Any, wait: bool = True, *, cancel_futures: bool = False) -> None:
    pool._shutdown = True
    if state := vars(pool).get("_sandbox_state"):
        for job in state.workers.take_all_jobs() if cancel_futures else ():
            job.future.cancel()
        if wait:
            state.workers.wait_until_idle()


def _done(future: Future[Any]) -> bool:
    if not _native_done(future):
        polling.polled(future, lambda: _native_done(future))
    return _native_done(future)


def install() -> None:
    threads.replace_methods(ThreadPoolExecutor, submit=_submit, shutdown=_shutdown)
    threads.replace_methods(Future, done=_done)
