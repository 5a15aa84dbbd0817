"""Small parts of the standard library that this build lacks or gets wrong, and that everyday code or packages use."""

from __future__ import annotations

import functools
import hashlib
import hmac
import importlib.util
import opcode
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from ..concurrency import threads


def _no_ctypes(name: str) -> NoReturn:
    # `from ctypes import x` would replace an AttributeError's text with its own.
    caller = sys._getframe(1)
    importing = caller.f_code.co_code[caller.f_lasti] == opcode.opmap["IMPORT_FROM"]
    reason = f"ctypes.{name} is not available: the sandbox cannot call native code. Use struct or array"
    raise (ImportError if importing else AttributeError)(reason)


class _Integer:
    """Code uses these to wrap a number around, and sympy asks for the size of a long."""

    size: int
    signed: bool

    def __init__(self, value: int = 0) -> None:
        self.value = int.from_bytes((value % 256**self.size).to_bytes(self.size), signed=self.signed)


_SIZES = {"byte": 1, "short": 2, "int": 4, "long": 4, "longlong": 8, "int8": 1, "int16": 2, "int32": 4, "int64": 8}
ctypes = ModuleType("ctypes")
vars(ctypes).update(
    {
        f"c_{sign}{name}": type(f"c_{sign}{name}", (_Integer,), {"size": size, "signed": not sign})
        for name, size in _SIZES.items()
        for sign in ("", "u")
    },
    sizeof=lambda kind: kind.size,
    __getattr__=_no_ctypes,
)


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


_native_strftime = time.strftime
_DIRECTIVE = re.compile(r"%([-_0^#]*)([EO]?.?)", re.DOTALL)
_LACKING = {"l": "_I", "k": "_H", "P": "p"}


@functools.wraps(_native_strftime)
def _strftime(format: str, /, *when: Any) -> str:
    """This libc gives no text at all for a format with one directive that only glibc and macOS know."""
    if text := _native_strftime(format, *when):
        return text

    def one(match: re.Match[str]) -> str:
        flags, letter = match.groups()
        directive, padding = _LACKING.get(letter, letter), flags.strip("^#")[-1:]
        text = _native_strftime(f"%{padding}{directive[-1:]}" if padding else f"%{directive}", *when) or match[0]
        return text.lower() if letter == "P" else text.upper() if "^" in flags else text

    return _DIRECTIVE.sub(one, format)


def _process_time() -> float:
    return time.monotonic() - threads.slept


def cache_without_c_stack() -> None:
    """Makes `lru_cache` the library's Python one. It is slower, but recursion through it is bounded only by memory."""
    spec = importlib.util.find_spec("functools")
    assert spec and spec.loader
    pure, accelerator = importlib.util.module_from_spec(spec), sys.modules["_functools"]
    sys.modules["_functools"] = ModuleType("_functools")
    try:
        spec.loader.exec_module(pure)
    finally:
        sys.modules["_functools"] = accelerator
    vars(functools)["_lru_cache_wrapper"] = pure._lru_cache_wrapper


is_seeded = False
_generator = vars(random)["_inst"]
_seed_generator = super(random.Random, _generator).seed


def _noting(native: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(native)
    def seed(*args: Any, **kwargs: Any) -> None:
        global is_seeded
        native(*args, **kwargs)
        is_seeded = (*args, *kwargs.values(), None)[0] is not None

    return seed


def reseed(seed: int) -> None:
    """Each run and each fork gets its own random numbers, unless the code chose them."""
    if not is_seeded:
        _seed_generator(seed)
        _generator.gauss_next = None
    if tempfile._name_sequence is not None:  # type: ignore[attr-defined]
        vars(tempfile)["_name_sequence"] = None


def install() -> None:
    vars(random).update(seed=_noting(random.seed), setstate=_noting(random.setstate))
    vars(time).update(strftime=_strftime, process_time=_process_time, thread_time=_process_time)
    vars(time)["process_time_ns"] = lambda: int(_process_time() * 1e9)
    vars(os)["chdir"] = _chdir
    setattr(random.Random, "sample", _sample)  # noqa: B010
    vars(random)["sample"] = vars(random)["_inst"].sample
    vars(hashlib).setdefault("pbkdf2_hmac", pbkdf2_hmac)
