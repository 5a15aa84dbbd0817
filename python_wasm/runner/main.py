"""Fetches one job from the host, does it, and hands in the result."""

from __future__ import annotations

import atexit
import json
import sys
from collections.abc import Callable

from . import channel, image
from .code import failures, program, reserve
from .concurrency import threads
from .library import scientific, seeding
from .library.scientific import figures
from .process import shutdown, stdio
from .protocol import (
    ERROR,
    EXCEPTION,
    FINISH,
    HEADERS,
    JOB,
    LIMITS,
    MAX_TABLE_CHARACTERS,
    OK,
    OUT_OF_MEMORY,
    PREVIEW,
    RESULT_LIMITS,
    SETTINGS,
    TABLE,
    TASKS,
    VERSION,
)
from .tools import calls, helpers, shadowing
from .values import EXACT, PLAIN, incoming, preview, tables
from .values.encode import to_json

# How the job ended, whether the code named its result, the exit code, and the body.
_Finish = tuple[int, bool, int, bytes]
_FINISH = HEADERS[FINISH]


def serve(call: Callable[[bytes], bytes]) -> None:
    channel.call = call
    failed = False
    try:
        ending, explicit, exit_code, body = _do_job()
        is_all_done = not (program.has_finalizers or shutdown.lost_writes) and stdio.is_plain()
        if is_all_done and channel.leave(_FINISH.pack(FINISH, ending, explicit, exit_code), body):
            return
        failed = ending == ERROR
        still_open = channel.send(FINISH, ending, explicit, exit_code, body=body)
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
    reserve.give_back()
    ending = OUT_OF_MEMORY if failures.is_out_of_memory(error) else ERROR
    text = failures.describe(error)
    text += shadowing.advice(error, text, program.namespace)
    _send_exception(error)
    return channel.send(FINISH, ending, False, 1, body=text.encode(errors="replace"))


def _send_exception(error: BaseException) -> None:
    if described := failures.as_data(error):
        channel.send(EXCEPTION, body=described)


def _do_job() -> _Finish:
    job = channel.take() or channel.send(JOB, VERSION, *stdio.ADDRESSES, body=channel.TRAY_ADDRESS)
    task, has_tools, continues, stdio.by_line, incoming.keep, code_size, inputs_size = SETTINGS.unpack_from(job)
    inputs_at = SETTINGS.size + code_size
    code, inputs = job[SETTINGS.size : inputs_at].decode(), job[inputs_at : inputs_at + inputs_size]
    if TASKS[task] != "run":
        _prepare(TASKS[task], inputs)
        return OK, False, 0, b""
    seeding.begin_run()
    if program.continues:
        _clear_up_after_last_run()
    if has_tools or program.continues:
        helpers.provide(job[inputs_at + inputs_size :], program.namespace, continues=continues)
    program.continues, helpers.available = continues, has_tools
    del job
    if inputs:
        program.namespace.update(incoming.read(inputs))
    return _run(code)


def _clear_up_after_last_run() -> None:
    reserve.take()
    calls.reset()
    stdio.renew_stdin()
    seeding.forget_temporary_names()
    scientific.forget_run()


def _prepare(task: str, inputs: bytes) -> None:
    if task == "set_up":
        image.set_up()
    elif task == "compile_packages":
        image.compile_packages()
    elif task == "preload":
        __import__(json.loads(inputs))
    else:
        reserve.take()
        calls.reset()
        image.seal()


def _run(code: str) -> _Finish:
    try:
        request = _exit_request(code)
        threads.finish()
        if request is not None and (failure := _as_failure(request)) is not None:
            return failure
        value, explicit = program.result()
        if value is None and "matplotlib.figure" not in sys.modules:
            return OK, explicit, 0, b""
        limits = None if explicit else _limits_for_a_glance(value)
        is_cut = limits is not None and preview.exceeds(value, *limits)
        saved = figures.save_figures(None if is_cut else value)
    finally:
        if not program.continues:
            atexit._run_exitfuncs()
    if not is_cut:
        try:
            keep = incoming.keep if incoming.keep == EXACT else PLAIN
            body = b"" if saved is None else to_json(saved, keep, lenient=True)
            if limits is None or len(body) <= limits[0]:
                # A result that the code named is read as JSON, unless that is too long to read.
                if "pandas" in sys.modules and tables.is_table(value) and not (explicit and _is_short(body)):
                    channel.send(TABLE, body=tables.as_table(value).encode(errors="replace"))
                return OK, explicit, 0, body
        except MemoryError:
            if explicit and (limits := _limits_for_a_glance(value)) and preview.exceeds(value, *limits):
                return ERROR, False, 1, preview.TOO_LARGE
            if explicit:
                raise
    return PREVIEW, False, 0, preview.preview(value).encode(errors="replace")


def _is_short(body: bytes) -> bool:
    return len(body) <= MAX_TABLE_CHARACTERS


def _limits_for_a_glance(value: object) -> tuple[int, int] | None:
    """Asking costs a crossing, so a small value is sent without. The host cuts it if it must."""
    if type(value) in (int, float, bool, type(None)) or not preview.exceeds(value, 1 << 16, 1 << 10):
        return None
    most_bytes, most_values = RESULT_LIMITS.unpack(channel.send(LIMITS))
    return most_bytes, most_values


def _exit_request(code: str) -> SystemExit | None:
    try:
        program.run(code)
    except SystemExit as request:
        return request
    return None


def _as_failure(request: SystemExit) -> _Finish | None:
    status = request.code
    if status is None or (isinstance(status, int) and not status):
        return None
    _send_exception(request)
    if isinstance(status, int):
        return ERROR, False, status % 256 or 1, f"SystemExit: the code exited with status {status}".encode()
    return ERROR, False, 1, f"SystemExit: {status}".encode(errors="replace")
