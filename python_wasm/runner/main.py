"""Fetches one job from the host, does it, and hands in the result."""

from __future__ import annotations

import atexit
import json
from collections.abc import Callable
from typing import Any

from . import calls, channel, failures, helpers, image, program, shutdown, stand_ins, stdio, threads
from .protocol import ERROR, FINISH, JOB, OK, OUT_OF_MEMORY, VERSION, split_parts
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
    header, code, inputs, tools = split_parts(channel.send(JOB, VERSION, *stdio.ADDRESSES))
    settings = json.loads(header.decode())
    if settings["task"] == "run":
        return _run(settings, code.decode(), inputs, tools)
    if settings["task"] == "set_up":
        image.set_up()
    elif settings["task"] == "compile_packages":
        image.compile_packages()
    elif settings["task"] == "preload":
        __import__(json.loads(inputs))
    else:
        _reserve[:] = [bytes(_RESERVE_BYTES)]
        image.seal()
    return False, 0, b"null"


def _run(settings: dict[str, Any], code: str, inputs: bytes, tools: bytes) -> tuple[bool, int, bytes]:
    stand_ins.reseed(settings["random"])
    calls.reset()
    if program.continues:
        _reserve[:] = _reserve or [bytes(_RESERVE_BYTES)]
        stdio.open_stdin()
    program.continues, helpers.available = settings["continues"], settings["tools"]
    helpers.provide(tools, program.namespace)
    if inputs:
        program.namespace.update(json.loads(inputs.decode()))
    try:
        try:
            program.run(code)
        except SystemExit:
            threads.finish()
            raise
        threads.finish()
    except SystemExit as request:
        if isinstance(request.code, int) and request.code:
            return False, request.code % 256 or 1, f"SystemExit: the code exited with status {request.code}".encode()
        if not isinstance(request.code, int | None):
            return False, 1, f"SystemExit: {request.code}".encode(errors="replace")
    finally:
        if not program.continues:
            atexit._run_exitfuncs()
    value, explicit = program.result()
    return explicit, 0, to_json(value, lenient=True)
