"""Fetches one job from the host, does it, and hands in the result."""

from __future__ import annotations

import atexit
import gc
import io
import json
import random
import sys
from collections.abc import Callable
from typing import Any

from . import calls, channel, failures, helpers, image, program, stdio, threads
from .protocol import ERROR, FINISH, JOB, OK, OUT_OF_MEMORY, VERSION, split_parts
from .values import to_json

# Given back when memory runs out, so that there is room to say so.
_RESERVE_BYTES = 1 << 19
_reserve: list[bytes] = []


def serve(call: Callable[[bytes], bytes]) -> None:
    channel.call = call
    try:
        explicit, exit_code, body = _do_job()
        ending = ERROR if exit_code else OK
        still_open = channel.send(FINISH, ending, explicit, exit_code, body=body)
    except BaseException as error:
        _reserve.clear()
        ending = OUT_OF_MEMORY if failures.is_out_of_memory(error) else ERROR
        still_open = channel.send(FINISH, ending, False, 1, body=failures.describe(error).encode(errors="replace"))
    stdio.flush()
    if still_open:
        _flush_open_files()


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
    random.seed(settings["random"])
    calls.reset()
    helpers.available = settings["tools"]
    helpers.provide(json.loads(tools.decode()) if tools else [], program.namespace)
    if inputs:
        program.namespace.update(json.loads(inputs.decode()))
    try:
        program.run(code)
        threads.finish()
    except SystemExit as request:
        if isinstance(request.code, int) and request.code:
            return False, request.code % 256 or 1, f"SystemExit: the code exited with status {request.code}".encode()
        if not isinstance(request.code, int | None):
            return False, 1, f"SystemExit: {request.code}".encode(errors="replace")
    finally:
        atexit._run_exitfuncs()
    value, explicit = program.result()
    return explicit, 0, to_json(value, lenient=True)


def _flush_open_files() -> None:
    """An interpreter that exits does this for files that were never closed."""
    for item in gc.get_objects():
        if issubclass(type(item), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            try:
                item.flush()
            except OSError as error:
                print(
                    f"{getattr(item, 'name', 'A file')} was never closed, and its end is lost: {error}", file=sys.stderr
                )
            except Exception:
                continue  # it is closed already
