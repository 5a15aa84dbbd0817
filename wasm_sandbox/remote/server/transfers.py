"""Large bodies, in both directions. Each has a time limit, so that a slow client gives its place back."""

from __future__ import annotations

import asyncio
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...limits import MIB, size_text
from ..protocol.messages import TRANSFER_SECONDS
from .admission import Refusal


class Download(Response):
    """Sent piece by piece, as fast as the client reads, and within a time limit."""

    media_type = "application/octet-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A guest wrote these bytes, so no browser may take them for a page.
        headers = [*self.raw_headers, (b"x-content-type-options", b"nosniff")]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        try:
            async with asyncio.timeout(TRANSFER_SECONDS):
                for start in range(0, len(self.body), MIB):
                    await send(
                        {"type": "http.response.body", "body": self.body[start : start + MIB], "more_body": True}
                    )
                await send({"type": "http.response.body"})
        except TimeoutError:
            return


def _require_bare(request: Request) -> None:
    """A form's boundaries, or the compression, would otherwise end up in the file."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(400, "Send the content itself as the body, as curl -T does, and not a form", "usage")
    if request.headers.get("content-encoding", "").lower() not in ("", "identity"):
        raise Refusal(400, "Send the body with no Content-Encoding", "usage")


async def receive_body(request: Request, most: int, limit: str) -> bytes:
    """Refuses as soon as it is known to be over `most` bytes. `limit` names that for the client."""
    _require_bare(request)
    too_large = partial(Refusal, 413, f"The request is over {limit} of {size_text(most)}", "usage")
    # The parser lets any number of leading zeros pass, and `int` does not.
    if int(request.headers.get("content-length", "").lstrip("0") or 0) > most:
        raise too_large()
    body = bytearray()
    try:
        async with asyncio.timeout(TRANSFER_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > most:
                    raise too_large()
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, "The request did not arrive in time, or its client left") from None
    return bytes(body)
