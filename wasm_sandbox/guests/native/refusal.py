"""Why a package cannot be linked, and what to use instead."""

from __future__ import annotations

import mmap

from packaging.utils import canonicalize_name

from ...errors import SetupError
from ..packages import Compiled

_SCIENCE = 'Use Sandbox(guest="science"), which has it'
_TOOL = "Give the code a tool that uses it on the host"
_INSTEAD = {
    name: advice
    for names, advice in {
        "numpy pandas scipy scikit-learn statsmodels matplotlib pillow lxml": _SCIENCE,
        "polars pyarrow": 'Use pandas in Sandbox(guest="science"), or a tool that uses it on the host',
        "duckdb": "Use sqlite3, or a tool that runs the query on the host",
        "orjson ujson python-rapidjson": "Use json",
        "rapidfuzz levenshtein": "Use difflib",
        "cryptography pycryptodome pycryptodomex bcrypt pynacl": "Use hashlib, hmac and secrets, or a tool",
        "rpds-py": "jsonschema needs it from version 4.18 on. Use an earlier one, or fastjsonschema",
        "greenlet gevent uvloop": "Use asyncio",
    }.items()
    for name in names.split()
}
# What shows in the binary that is installed on the host. The first that is found counts.
_LANGUAGES = {
    "Rust": (b"/rustc/", b"RUST_BACKTRACE"),
    "Fortran": (b"_gfortran_",),
    "C++": (b"__gxx_personality", b"libstdc++.so", b"libc++.1.dylib", b"MSVCP140"),
}


class Unlinkable(Exception):
    """The package itself is the cause, so trying again would not help. The message follows "it cannot be linked:"."""


def refusal(name: str, version: str, reason: str) -> SetupError:
    advice = _INSTEAD.get(canonicalize_name(name), _TOOL)
    return SetupError(f"{name} {version} cannot run in the sandbox: {reason}. {advice}")


def require_plain_c(package: Compiled) -> None:
    """Judges by what is installed, so that a hopeless source archive need not be downloaded."""
    no_wheel = "it publishes no WebAssembly wheel that can be linked"
    if _INSTEAD.get(canonicalize_name(package.name)) == _SCIENCE:
        raise Unlinkable(f"it needs more than a C compiler to build, and {no_wheel}")
    about = (member.path for member in package.members if member.name.endswith(".dist-info/WHEEL"))
    if any(b"Generator: maturin" in path.read_bytes() for path in about):
        raise Unlinkable(f"it is written in Rust, only C is compiled, and {no_wheel}")
    modules = [member for member in package.binaries if ".libs/" not in member.name and ".dylibs/" not in member.name]
    if not modules or not (largest := max(modules, key=lambda member: member.size)).size:
        return
    with largest.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as binary:
        for language, signs in _LANGUAGES.items():
            if any(binary.find(sign) >= 0 for sign in signs):
                raise Unlinkable(f"it is written in {language}, only C is compiled, and {no_wheel}")
        if binary.find(b"PyInit") < 0:
            raise Unlinkable("it loads its compiled code through ctypes or cffi, which the guest does not have")
