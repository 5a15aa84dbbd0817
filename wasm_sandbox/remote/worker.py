"""A child of ProcessExecutor. It hosts one run at a time, and ends when its parent goes."""

from __future__ import annotations

import asyncio
import ctypes
import os
import resource
import socket
import sys
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from ..engine import cache
from ..sandbox import Sandbox
from .confinement.grants import still_holds
from .hosting import HostedRun, as_raised
from .lent import LentSession
from .protocol.connection import Connection, Lost
from .protocol.messages import FROM_CALLER, Ended, Piece, Setup, Start
from .protocol.sockets import SocketLink
from .protocol.starting import Outdated

_OPEN_FILES = 512
_PR_SET_NO_NEW_PRIVS = 38


def main(descriptor: int) -> None:
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_NOFILE, _OPEN_FILES)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    asyncio.run(_serve(socket.socket(fileno=descriptor)))


def _lower(kind: int, value: int) -> None:
    value = min([value, sys.maxsize, *(limit for limit in resource.getrlimit(kind) if limit != resource.RLIM_INFINITY)])
    resource.setrlimit(kind, (value, value))


async def _serve(to_parent: socket.socket) -> None:
    connection = Connection(SocketLink(to_parent))
    try:
        sandbox = await _set_up(connection, await connection.receive(TypeAdapter(Setup)))
        lent = LentSession(sandbox._environment)
        async with asyncio.TaskGroup() as tasks:
            while True:
                message = await connection.receive(FROM_CALLER)
                if isinstance(message, Start):
                    run = HostedRun(sandbox, connection, message, lent)
                    tasks.create_task(run.perform())
                elif isinstance(message, Piece):
                    lent.pieces.append(message.content)
                else:
                    run.hear(message)
    except* Lost:
        # Without waiting for a guest or a compile.
        os._exit(0)


async def _set_up(connection: Connection, setup: Setup) -> Sandbox:
    os.environ[cache.ENVIRONMENT_VARIABLE] = setup.cache
    try:
        with connection.beating():
            options: dict[str, Any] = setup.model_dump(include={"packages", "preload", "guest"})
            make = partial(Sandbox, mounts=setup.mounts, **options)
            if setup.walls is None:
                sandbox = await asyncio.to_thread(make)
            else:
                from .confinement.entering import confined

                sandbox = await confined(make, setup.walls)
                if not all(map(still_holds, setup.walls.grants)):
                    connection.post(Outdated())
            # Compiling takes more memory than a run may.
            await asyncio.to_thread(sandbox._compile)
    except Exception as error:
        connection.post(as_raised(error))
        await connection.flush()
        raise Lost from None
    if sys.platform == "linux":
        _lower(resource.RLIMIT_DATA, _data_bytes() + setup.room_bytes)
    connection.post(Ended())
    return sandbox


def _data_bytes() -> int:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[5]) * resource.getpagesize()
