"""Changes the content of a file in memory. A large change goes in pieces, so that other runs go on meanwhile."""

from __future__ import annotations

from .._util.pacing import PIECE_BYTES, Check, give_way, pieces


def copy(data: bytes | memoryview, check: Check) -> bytearray:
    if len(data) <= PIECE_BYTES:
        return bytearray(data)
    content = bytearray()
    for piece in pieces(len(data), check):
        content += data[piece]
    return content


def resize(content: bytearray, size: int, check: Check) -> None:
    """Cuts it, or fills it up with zeros. If `check` raises, it is as it was."""
    old_size = len(content)
    if size <= old_size:
        _cut(content, size)
    elif size - old_size <= PIECE_BYTES:
        content += bytes(size - old_size)
    else:
        try:
            for piece in pieces(size - old_size, check):
                content += bytes(piece.stop - piece.start)
        except BaseException:
            _cut(content, old_size)
            raise


def _cut(content: bytearray, size: int) -> None:
    """Freeing takes time too. A bytearray frees nothing until it has shrunk to half, so that is the smallest step."""
    while len(content) - size > 16 * PIECE_BYTES:
        del content[max(size, len(content) // 2) :]
        give_way()
    del content[size:]


def overwrite(content: bytearray, offset: int, data: bytes | memoryview) -> None:
    """It is not stopped halfway, so that a write is whole. The guest's memory bounds it."""
    if len(data) <= PIECE_BYTES:
        content[offset : offset + len(data)] = data
        return
    with memoryview(content) as target:
        for piece in pieces(len(data)):
            target[offset + piece.start : offset + piece.stop] = data[piece]
