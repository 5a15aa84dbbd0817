"""Small parts of the standard library that this build lacks, and that everyday code or packages use."""

from __future__ import annotations

import hashlib
import hmac
import struct
from types import ModuleType
from typing import NoReturn


def _no_ctypes(name: str) -> NoReturn:
    if name.startswith("__"):
        raise AttributeError(name)
    raise ImportError(f"ctypes.{name} is not available: the sandbox cannot call native code. Use struct or array")


# sympy imports ctypes only to ask for the size of a long.
ctypes = ModuleType("ctypes")
vars(ctypes).update(c_long="l", sizeof=struct.calcsize, __getattr__=_no_ctypes)


def pbkdf2_hmac(hash_name: str, password: bytes, salt: bytes, iterations: int, dklen: int | None = None) -> bytes:
    """PBKDF2, as in RFC 8018."""
    if iterations < 1 or (dklen is not None and dklen < 1):
        raise ValueError("iterations and dklen must be greater than 0")
    password, salt = bytes(memoryview(password)), bytes(memoryview(salt))
    inner, outer = hashlib.new(hash_name), hashlib.new(hash_name)
    key = hashlib.new(hash_name, password).digest() if len(password) > inner.block_size else password
    inner.update(key.ljust(inner.block_size, b"\0").translate(hmac.trans_36))
    outer.update(key.ljust(inner.block_size, b"\0").translate(hmac.trans_5C))
    size, derived = dklen or inner.digest_size, b""
    for block in range(1, -(-size // inner.digest_size) + 1):
        link, total = salt + block.to_bytes(4), 0
        for _ in range(iterations):
            first, second = inner.copy(), outer.copy()
            first.update(link)
            second.update(first.digest())
            link = second.digest()
            total ^= int.from_bytes(link)
        derived += total.to_bytes(inner.digest_size)
    return derived[:size]


def install() -> None:
    vars(hashlib).setdefault("pbkdf2_hmac", pbkdf2_hmac)
