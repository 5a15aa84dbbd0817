"""Runs the routes under uvicorn, and lets the runs in flight end before it stops."""

from __future__ import annotations

import asyncio
import signal
import socket
import sys
import time

import uvicorn

from ...errors import SetupError
from ...sandbox import Sandbox
from ..protocol.messages import max_answer_bytes
from .admission import Admission
from .app import make_app
from .http_protocol import HttpProtocol


class _DrainingServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, admission: Admission, drain_seconds: float) -> None:
        super().__init__(config)
        self._admission, self._drain_seconds = admission, drain_seconds

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Waits for the runs in flight first, because uvicorn closes every WebSocket as soon as it shuts down."""
        self._admission.is_draining = True
        give_up = time.monotonic() + self._drain_seconds
        while self._admission.taken and not self.force_exit and time.monotonic() < give_up:
            await asyncio.sleep(0.05)
        await super().shutdown(sockets)


def serve(
    sandbox: Sandbox, admission: Admission, host: str, port: int, *, max_request_bytes: int, drain_seconds: float
) -> None:
    config = uvicorn.Config(
        make_app(sandbox, admission, max_request_bytes),
        http=HttpProtocol,
        ws_max_size=max(max_request_bytes, max_answer_bytes(sandbox._settings.limits)),
        ws_per_message_deflate=False,
        log_level="warning",
        access_log=False,
        lifespan="off",
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # With the protocol named, asyncio turns Nagle's delay off.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(config.backlog)
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}") from error
    server = _DrainingServer(config, admission, drain_seconds)
    # uvicorn raises the signal again once it has stopped, and a clean stop should exit with 0.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    shown = f"[{host}]" if ":" in host else host
    print(f"Serving on http://{shown}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    server.run([listener])
