"""How a worker comes to be confined, before it takes any run.

Before its ABI 8, Landlock binds only the calling thread and those that it starts later, and the threads of wasmtime's
compiler never end. So a worker is confined while it has one thread, before its engine starts. It cannot write the cache
after that, so a child of its own fills that first.
"""

from __future__ import annotations

import asyncio
import ctypes
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

from ...engine import cache, pages
from ...errors import SetupError
from ...sandbox import Sandbox
from ..hosting import as_raised
from ..protocol.messages import Raised, Walls, encode
from . import permissions, walls
from .grants import writable_folders
from .readable import system_paths

T = TypeVar("T")
_PR_SET_PDEATHSIG = 1
_THREAD_EXIT_SECONDS = 10.0


async def confined(make: Callable[[], Sandbox], wanted: Walls) -> Sandbox:
    sandbox = await _on_a_passing_thread(make)
    # Both are remembered, and look at files that will be out of reach.
    sandbox.describe()
    pages.page_faults()
    if _cache_can_be_filled():
        await _fill_cache(sandbox)
    # With no cache to be had, the guests are made in memory from these.
    packages = sandbox._environment._packages
    sources = dict.fromkeys(str(member.path) for member in (packages.members if packages else ()))
    try:
        _enter(wanted, [*system_paths(), str(cache.folder()), *sources])
    except OSError as error:
        raise SetupError(f"A worker could not be confined: {error}") from error
    return sandbox


def _enter(wanted: Walls, readable: list[str]) -> None:
    os.dup2(wanted.stderr, 2)
    os.close(wanted.stderr)
    if wanted.permissions is not None:
        permissions.ask_parent_through(wanted.permissions)
    if wanted.seccomp:
        walls.prepare_seccomp()
    if wanted.landlock:
        walls.limit_files(readable, wanted.grants)
    if wanted.seccomp:
        walls.limit_system_calls(may_save=bool(writable_folders(wanted.grants)))


async def _on_a_passing_thread(work: Callable[[], T]) -> T:
    """The heartbeat goes on meanwhile. Afterwards the kernel counts one thread in this process."""
    with ThreadPoolExecutor(1) as threads:
        result = await asyncio.get_running_loop().run_in_executor(threads, work)
    give_up_at = time.monotonic() + _THREAD_EXIT_SECONDS
    while len(os.listdir("/proc/self/task")) > 1:
        if time.monotonic() > give_up_at:
            raise SetupError("A worker could not be confined: something in its Python has started a thread")
        await asyncio.sleep(0.001)
    return result


def _cache_can_be_filled() -> bool:
    try:
        cache.folder().mkdir(0o700, parents=True, exist_ok=True)
        cache._require_private(cache.folder())
    except OSError:
        return False
    return os.access(cache.folder(), os.W_OK)


async def _fill_cache(sandbox: Sandbox) -> None:
    reading, writing = os.pipe()
    worker = os.getpid()
    # If the parent ignores this signal, so does its worker, which then could not wait for a child.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (child := os.fork()):
        _compile_and_exit(sandbox, worker, writing)
    os.close(writing)

    def wait() -> tuple[bytes, int]:
        with open(reading, "rb") as pipe:
            return pipe.read(), os.waitpid(child, 0)[1]

    failure, status = await _on_a_passing_thread(wait)
    if failure:
        raise Raised.model_validate_json(failure).exception()
    if status:
        raise SetupError(f"Preparing a worker's guests ended with status {os.waitstatus_to_exitcode(status)}")


def _compile_and_exit(sandbox: Sandbox, worker: int, failures: int) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() == worker:
            sandbox._compile()
    except Exception as error:
        with open(failures, "wb") as pipe:
            pipe.write(encode(as_raised(error)))
    finally:
        os._exit(0)
