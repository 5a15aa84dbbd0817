"""Decompresses untrusted bytes, of which a few can stand for gigabytes."""

from __future__ import annotations

import zlib


class TooLarge(ValueError):
    pass


def inflate(packed: bytes | memoryview, max_bytes: int) -> bytes:
    """Raises TooLarge as soon as the content passes `max_bytes`, and ValueError if the stream is damaged or cut off."""
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(packed, max_bytes + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if len(content) > max_bytes:
        raise TooLarge(f"a part is over {max_bytes:,} bytes")
    if not inflater.eof:
        raise ValueError("a part is cut off")
    return content
