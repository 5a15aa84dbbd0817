"""The guest's end of the channel."""

from collections.abc import Callable

from .protocol import HEADERS

_LARGE = 1 << 16
call: Callable[[bytes], bytes] = bytes  # `serve` sets the real one


def send(operation: int, *fields: int, body: bytes = b"") -> bytes:
    message = HEADERS[operation].pack(operation, *fields) + body
    if len(message) > _LARGE:
        # The binding copies the message, and aborts if it cannot. This raises MemoryError instead.
        bytes(len(message))
    return call(message)
