"""The functions that `hashlib` takes from OpenSSL, which this build lacks."""

from __future__ import annotations

import hashlib
import hmac
import operator
import struct
import sys

_DEFAULT_MAX_MEMORY = 32 << 20
# Salsa20 works on four words at a time. Here they are the low halves of the four 64-bit lanes of one integer.
_LANES = sum(0xFFFFFFFF << shift for shift in (0, 64, 128, 192))
_ROW = struct.Struct("<4Q")
# Which of a block's 16 words each of its four rows holds. These diagonals line up the words that a step combines.
_DIAGONALS = ((0, 5, 10, 15), (4, 9, 14, 3), (8, 13, 2, 7), (12, 1, 6, 11))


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


def scrypt(password: bytes, *, salt: bytes, n: int, r: int, p: int, maxmem: int = 0, dklen: int = 64) -> bytes:
    """scrypt, as in RFC 7914."""
    n, r, p, maxmem, dklen = map(operator.index, (n, r, p, maxmem, dklen))
    if n < 2 or n & (n - 1):
        raise ValueError("n must be a power of 2.")
    if max(maxmem, dklen) > sys.maxsize:
        raise OverflowError("maxmem and dklen must fit in a C long")
    if min(r, p, dklen) < 1 or maxmem < 0 or n.bit_length() > 16 * r:
        raise ValueError("Invalid parameter combination for n, r, p, maxmem and dklen")
    size = 128 * r
    if size * (n + p + 2) > (maxmem or _DEFAULT_MAX_MEMORY):
        raise ValueError("memory limit exceeded")
    seed = pbkdf2_hmac("sha256", password, salt, 1, p * size)
    mixed = b"".join(_mix_in_memory(seed[start : start + size], n) for start in range(0, len(seed), size))
    return pbkdf2_hmac("sha256", password, mixed, 1, dklen)


def _mix_in_memory(data: bytes, n: int) -> bytes:
    rows = [
        int.from_bytes(_ROW.pack(*(words[place] for place in diagonal)), "little")
        for words in struct.iter_unpack("<16I", data)
        for diagonal in _DIAGONALS
    ]
    history = []
    for _ in range(n):
        # Two rows share one integer, which halves the memory.
        history.append([low | high << 32 for low, high in zip(rows[::2], rows[1::2], strict=True)])
        rows = _mix_blocks(rows)
    for _ in range(n):
        earlier = [half & _LANES for pair in history[rows[-4] & (n - 1)] for half in (pair, pair >> 32)]
        rows = _mix_blocks(list(map(operator.xor, rows, earlier)))
    words = [0] * (4 * len(rows))
    for index, row in enumerate(rows):
        for place, word in zip(_DIAGONALS[index % 4], _ROW.unpack(row.to_bytes(32, "little")), strict=True):
            words[index // 4 * 16 + place] = word
    return struct.pack(f"<{len(words)}I", *words)


def _mix_blocks(rows: list[int]) -> list[int]:
    even_and_odd: tuple[list[int], list[int]] = [], []
    block = rows[-4:]
    for start in range(0, len(rows), 4):
        block = _salsa(*map(operator.xor, block, rows[start : start + 4]))
        even_and_odd[start // 4 % 2].extend(block)
    return even_and_odd[0] + even_and_odd[1]


def _salsa(a: int, b: int, c: int, d: int) -> list[int]:
    """Salsa20/8. Multiplying a word by 2**32 + 1 writes it twice over, so that a shift then rotates it."""
    first, lanes, twice = (a, b, c, d), _LANES, (1 << 32) + 1
    for _ in range(8):
        b ^= ((a + d) & lanes) * twice >> 25 & lanes
        c ^= ((b + a) & lanes) * twice >> 23 & lanes
        d ^= ((c + b) & lanes) * twice >> 19 & lanes
        a ^= ((d + c) & lanes) * twice >> 14 & lanes
        # Turning the rows makes the next round work across the block, where this one worked down it.
        b, c, d = (d >> 64 | d << 192) & lanes, (c >> 128 | c << 128) & lanes, (b >> 192 | b << 64) & lanes
    return [(before + after) & lanes for before, after in zip(first, (a, b, c, d), strict=True)]


def install() -> None:
    vars(hashlib).setdefault("pbkdf2_hmac", pbkdf2_hmac)
    vars(hashlib).setdefault("scrypt", scrypt)
