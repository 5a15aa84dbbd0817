"""The guest's end of the channel."""

from array import array
from collections.abc import Callable

from .protocol import DIGEST_BYTES, HEADERS, SIZE, TRAY, TRAY_BYTES

_LARGE = 1 << 16
call: Callable[[bytes], bytes] = bytes  # `serve` sets the real one

_memory = array("B", bytes(TRAY.size + TRAY_BYTES + DIGEST_BYTES))
_tray_header, _tray = memoryview(_memory)[: TRAY.size].cast("I"), memoryview(_memory)[TRAY.size : -DIGEST_BYTES]
tools_digest = memoryview(_memory)[-DIGEST_BYTES:]
_SIZE, _MARK = 0, 1
TRAY_ADDRESS = SIZE.pack(_memory.buffer_info()[0])


def send(operation: int, *fields: int, body: bytes = b"") -> bytes:
    return send_packed(HEADERS[operation].pack(operation, *fields) + body)


def send_packed(message: bytes) -> bytes:
    if len(message) > _LARGE:
        # The binding copies the message, and aborts if it cannot. This raises MemoryError instead.
        bytes(len(message))
    return call(message)


def take() -> bytes:
    """Empties the tray."""
    size = _tray_header[_SIZE]
    _tray_header[_SIZE] = 0
    return _tray[:size].tobytes()


def leave(header: bytes, body: bytes) -> bool:
    """Puts the job's last message in the tray. False if it has to be sent."""
    size = len(header) + len(body)
    if size > TRAY_BYTES or _tray_header[_MARK]:
        return False
    _tray[:size] = header + body
    _tray_header[_SIZE] = size
    return True
