"""The outside of all saved data: its kind, its format's version, its parts, and a checksum or signature."""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Iterable
from struct import Struct

from ..errors import LoadError, UsageError

_START = Struct("<8sH?")
_SIZE = Struct("<Q")
_DIGEST_BYTES = 32
_MAX_PARTS = 64


def check_key(key: bytes | str | None) -> None:
    if key is not None and (not isinstance(key, bytes | str) or not key):
        raise UsageError("key must be bytes or text, and not empty")


def _hasher(key: bytes | str | None) -> hashlib._Hash | hmac.HMAC:
    check_key(key)
    if key is None:
        return hashlib.sha256()
    return hmac.new(key.encode() if isinstance(key, str) else key, digestmod="sha256")


def seal(magic: bytes, version: int, parts: Iterable[bytes], key: bytes | str | None) -> bytes:
    pieces = [_START.pack(magic, version, key is not None)]
    pieces += [piece for part in parts for piece in (_SIZE.pack(len(part)), part)]
    hasher = _hasher(key)
    for piece in pieces:
        hasher.update(piece)
    return b"".join([*pieces, hasher.digest()])


def unseal(data: bytes, magic: bytes, version: int, key: bytes | str | None, what: str) -> list[memoryview]:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise UsageError(f"A {what} is bytes, not {type(data).__name__}")
    view, hasher = memoryview(bytes(data)), _hasher(key)
    if len(view) < _START.size + _DIGEST_BYTES or view[: len(magic)] != magic:
        raise LoadError(f"This is not a {what}")
    _, found, is_signed = _START.unpack_from(view)
    if found != version:
        raise LoadError(f"The {what} is in format {found}, which needs a newer wasm-sandbox")
    if is_signed != (key is not None):
        raise LoadError(f"The {what} is signed. Pass its key" if is_signed else f"The {what} is not signed")
    body = view[:-_DIGEST_BYTES]
    hasher.update(body)
    if not hmac.compare_digest(hasher.digest(), view[-_DIGEST_BYTES:]):
        raise LoadError(f"The {what} is damaged" + (", or the key is wrong" if is_signed else ""))
    try:
        return unchecked_parts(view)
    except ValueError:
        raise LoadError(f"The {what} is damaged") from None


def unchecked_parts(data: bytes | memoryview) -> list[memoryview]:
    """With no look at the checksum or signature. Raises ValueError if they do not add up."""
    body = memoryview(data)[:-_DIGEST_BYTES]
    parts, position = list[memoryview](), _START.size
    while position + _SIZE.size <= len(body) and len(parts) < _MAX_PARTS:
        start = position + _SIZE.size
        position = start + _SIZE.unpack_from(body, position)[0]
        parts.append(body[start:position])
    if position != len(body) or not parts:
        raise ValueError
    return parts
