"""ThreadPoolExecutor, over threads that run one after another."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from . import threads

_native_done = Future.done


def _submit(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if pool._shutdown:
        raise RuntimeError("cannot schedule new futures after shutdown")
    future: Future[Any] = Future()

    def work() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            # One worker does all of a pool's jobs, so they share its thread-local data.
            threads.running[-1] = vars(pool).setdefault("_worker", threads.running[-1])
            if "_context" not in vars(pool):
                pool._context = pool._create_worker_context()
                pool._context.initialize()
            future.set_result(function(*args, **kwargs))
        except threads.Stuck:
            raise
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name=f"{pool._thread_name_prefix}_0", daemon=False).start()
    vars(pool).setdefault("_futures", []).append(future)
    return future


def _shutdown(pool: Any, wait: bool = True, *, cancel_futures: bool = False) -> None:
    pool._shutdown = True
    futures = vars(pool).pop("_futures", [])
    for future in futures if cancel_futures else ():
        future.cancel()
    while wait and futures:
        threads.wait_for(lambda: _native_done(futures[-1]), None)
        futures.pop()


def _done(future: Future[Any]) -> bool:
    if not _native_done(future):
        threads.polled(future)
    return _native_done(future)


def install() -> None:
    threads.replace_methods(ThreadPoolExecutor, submit=_submit, shutdown=_shutdown)
    threads.replace_methods(Future, done=_done)
