"""Runs the routes under uvicorn, and lets the runs in flight end before it stops."""

from __future__ import annotations

import asyncio
import socket
import time

from ...sandbox import Sandbox
from ..protocol.messages import max_answer_bytes
from .admission import Admission
from .app import make_app
from .guard.server import GuardedServer, listen
from .http_protocol import HttpProtocol


def serve(
    sandbox: Sandbox,
    admission: Admission,
    host: str,
    port: int,
    *,
    max_request_bytes: int,
    drain_seconds: float,
    client_timeout: float | None,
) -> None:
    class DrainingServer(GuardedServer):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            """Waits for the runs in flight first, because uvicorn closes every WebSocket as soon as it shuts down."""
            admission.is_draining = True
            give_up = time.monotonic() + drain_seconds
            while admission.taken and not self.force_exit and time.monotonic() < give_up:
                await asyncio.sleep(0.05)
            await super().shutdown(sockets)

    with listen(host, port, takes_both_families=True) as listener:
        server = DrainingServer(
            make_app(sandbox, admission, max_request_bytes),
            listener,
            has_token=admission.has_token,
            client_timeout=client_timeout,
            places=admission.places,
            on_drop=lambda reason: admission.dropped.labels(reason).inc(),
            http=HttpProtocol,
            ws_max_size=max(max_request_bytes, max_answer_bytes(sandbox._settings.limits)),
            ws_per_message_deflate=False,
            log_level="warning",
            lifespan="off",
        )
        server.run_until_signal(host)
