"""Small parts of the standard library that this build lacks or gets wrong, and that everyday code or packages use."""

from __future__ import annotations

import functools
import hashlib
import hmac
import os
import random
import struct
import sys
from types import ModuleType
from typing import Any, NoReturn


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


_native_chdir, _native_sample = os.chdir, random.Random.sample


@functools.wraps(_native_chdir)
def _chdir(path: Any) -> None:
    _native_chdir(path)
    # libc would leave `..` in the name of the current folder.
    _native_chdir(os.path.normpath(os.getcwd()))


@functools.wraps(_native_sample)
def _sample(generator: random.Random, population: Any, k: int, **options: Any) -> list[Any]:
    """len() fails on a range of ten-digit numbers, which is a usual way to make up identifiers."""
    size = -((population.start - population.stop) // population.step) if isinstance(population, range) else 0
    if size <= sys.maxsize or options or k < 0:
        return _native_sample(generator, population, k, **options)
    chosen: dict[int, None] = {}
    while len(chosen) < k:
        chosen[generator.randrange(size)] = None
    return [population[index] for index in chosen]


def install() -> None:
    vars(os)["chdir"] = _chdir
    setattr(random.Random, "sample", _sample)  # noqa: B010
    vars(random)["sample"] = vars(random)["_inst"].sample
    vars(hashlib).setdefault("pbkdf2_hmac", pbkdf2_hmac)
