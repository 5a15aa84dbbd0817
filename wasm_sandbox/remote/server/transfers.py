"""Large bodies, in both directions. `guard` drops a client that is too slow with one."""

from __future__ import annotations

from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...limits import size_text
from .admission import Admission, Refusal


class Download(Response):
    def __init__(self, content: bytes) -> None:
        # A guest wrote these bytes, so no browser may take them for a page.
        super().__init__(content, headers={"x-content-type-options": "nosniff"}, media_type="application/octet-stream")


def _require_bare(request: Request) -> None:
    """A form's boundaries, or the compression, would otherwise end up in the file."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(400, "Send the content itself as the body, as curl -T does, and not a form", "usage")
    if request.headers.get("content-encoding", "").lower() not in ("", "identity"):
        raise Refusal(400, "Send the body with no Content-Encoding", "usage")


async def receive_body(request: Request, admission: Admission, most: int, limit: str) -> bytes:
    """Takes the request's place. Refuses as soon as the body is known to be over `most` bytes, which `limit` names."""
    _require_bare(request)
    too_large = partial(Refusal, 413, f"The request is over {limit} of {size_text(most)}", "usage")
    # The parser lets any number of leading zeros pass, and `int` does not.
    if int(request.headers.get("content-length", "").lstrip("0") or 0) > most:
        raise too_large()
    body = bytearray()
    try:
        async for piece in admission.stream_body(request):
            body += piece
            if len(body) > most:
                raise too_large()
    except ClientDisconnect:
        raise Refusal(408, "The request did not arrive in time, or its client left") from None
    return bytes(body)
