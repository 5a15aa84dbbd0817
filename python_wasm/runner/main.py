"""Fetches one job from the host, does it, and hands in the result."""

from __future__ import annotations

import atexit
import json
from collections.abc import Callable

from . import channel, image
from .code import failures, program
from .concurrency import threads
from .library import scientific, stand_ins
from .process import shutdown, stdio
from .protocol import ERROR, FINISH, JOB, OK, OUT_OF_MEMORY, SETTINGS, TASKS, VERSION
from .tools import calls, helpers
from .values import to_json

# Given back when memory runs out, so that there is room to say so.
_RESERVE_BYTES = 1 << 19
_reserve: list[bytes] = []


def serve(call: Callable[[bytes], bytes]) -> None:
    channel.call = call
    failed = False
    try:
        explicit, exit_code, body = _do_job()
        failed = bool(exit_code)
        still_open = channel.send(FINISH, ERROR if failed else OK, explicit, exit_code, body=body)
    except BaseException as error:
        failed, still_open = True, _fail(error)
    try:
        if (still_open or program.has_finalizers) and not program.continues:
            shutdown.release_variables(program.namespace)
        stdio.flush()
        if still_open:
            shutdown.flush_open_files()
        shutdown.raise_for_lost_writes()
    except BaseException as error:
        if not failed:
            _fail(error)


def _fail(error: BaseException) -> bytes:
    _reserve.clear()
    ending = OUT_OF_MEMORY if failures.is_out_of_memory(error) else ERROR
    return channel.send(FINISH, ending, False, 1, body=failures.describe(error).encode(errors="replace"))


def _do_job() -> tuple[bool, int, bytes]:
    job = channel.send(JOB, VERSION, *stdio.ADDRESSES)
    task, has_tools, continues, stdio.by_line, seed, code_size, inputs_size = SETTINGS.unpack_from(job)
    inputs_at = SETTINGS.size + code_size
    code, inputs = job[SETTINGS.size : inputs_at].decode(), job[inputs_at : inputs_at + inputs_size]
    if TASKS[task] != "run":
        _prepare(TASKS[task], inputs)
        return False, 0, b""
    stand_ins.reseed(int.from_bytes(seed))
    scientific.begin_run(seed)
    calls.reset()
    if program.continues:
        _reserve[:] = _reserve or [bytes(_RESERVE_BYTES)]
        stdio.renew_stdin()
    program.continues, helpers.available = continues, has_tools
    helpers.provide(job[inputs_at + inputs_size :], program.namespace)
    del job
    if inputs:
        program.namespace.update(json.loads(inputs.decode()))
    return _run(code)


def _prepare(task: str, inputs: bytes) -> None:
    if task == "set_up":
        image.set_up()
    elif task == "compile_packages":
        image.compile_packages()
    elif task == "preload":
        __import__(json.loads(inputs))
    else:
        _reserve[:] = [bytes(_RESERVE_BYTES)]
        image.seal()


def _run(code: str) -> tuple[bool, int, bytes]:
    try:
        status = _exit_status(code)
        threads.finish()
        if isinstance(status, int) and status:
            return False, status % 256 or 1, f"SystemExit: the code exited with status {status}".encode()
        if not isinstance(status, int | None):
            return False, 1, f"SystemExit: {status}".encode(errors="replace")
        value, explicit = program.result()
        value = scientific.save_figures(value)
    finally:
        if not program.continues:
            atexit._run_exitfuncs()
    return explicit, 0, b"" if value is None else to_json(value, lenient=True)


def _exit_status(code: str) -> object:
    try:
        program.run(code)
    except SystemExit as request:
        return request.code
    return None
