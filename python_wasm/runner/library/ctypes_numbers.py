"""The number types of `ctypes`. Code uses them to wrap a number around, and sympy asks for the size of a long.

Code that wants more of `ctypes` must get an ImportError, as its fallback depends on one. So each import is judged by
what the importing code does with the module, which is therefore never in `sys.modules` under that name.
"""

from __future__ import annotations

import dis
import operator
import struct
import sys
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FrameType, ModuleType
from typing import Any, NoReturn

ADVICE = "The sandbox cannot call native code, so ctypes has only number types such as c_int32. Use struct or array"
_INTEGERS = {"byte": "b", "short": "h", "int": "i", "long": "l", "longlong": "q"}
_INTEGERS |= {"int8": "b", "int16": "h", "int32": "i", "int64": "q"}
_FORMATS = {
    **{f"c_{name}": code for name, code in _INTEGERS.items()},
    **{f"c_u{name}": code.upper() for name, code in _INTEGERS.items()},
} | {"c_ssize_t": "n", "c_size_t": "N", "c_float": "f", "c_double": "d", "c_bool": "?"}


class _Number:
    _type_: str

    def __init__(self, value: Any = 0, /) -> None:
        self.value = value

    @property
    def value(self) -> Any:
        return struct.unpack(self._type_, self._bytes)[0]

    @value.setter
    def value(self, value: Any) -> None:
        if self._type_ in "fd?":
            self._bytes = _packed(self._type_, value)
        else:
            size = sizeof(self)
            self._bytes = (operator.index(value) % 256**size).to_bytes(size, sys.byteorder)

    def __bool__(self) -> bool:
        return any(self._bytes)

    def __bytes__(self) -> bytes:
        return self._bytes

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value!r})"


def _packed(code: str, value: Any) -> bytes:
    try:
        return struct.pack(code, value)
    except struct.error:
        raise TypeError(f"must be real number, not {type(value).__name__}") from None


def sizeof(kind: Any, /) -> int:
    if not hasattr(kind, "_type_"):
        raise TypeError("this type has no size")
    return struct.calcsize(kind._type_)


def _lacking(name: str) -> NoReturn:
    raise AttributeError(f"module 'ctypes' has no attribute {name!r}. {ADVICE}")


_CONTENTS = {name: type(name, (_Number,), {"_type_": code}) for name, code in _FORMATS.items()} | {"sizeof": sizeof}
module = ModuleType("ctypes")
vars(module).update(_CONTENTS, __getattr__=_lacking)


def is_enough_for_importer() -> bool:
    """Call it while `ctypes` is being imported."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(("/runner/", "<frozen importlib")):
        frame = frame.f_back
    steps = _instructions(frame.f_code)
    at = next(index for index, step in enumerate(steps) if step.offset >= frame.f_lasti)
    if (steps[at].opname, steps[at].argval) != ("IMPORT_NAME", "ctypes"):
        return False
    names = steps[at - 1].argval
    if names is None:
        names = set(_attributes_used(frame.f_code, _first_name(steps[at + 1])))
    if names and "*" not in names:
        return set(names) <= _CONTENTS.keys()
    # Nothing shows what it is for. Inside a `try` it is a probe; outside, a later run of the session may use it.
    handled: Any = dis.Bytecode(frame.f_code)
    return not any(entry.start <= frame.f_lasti < entry.end and not entry.lasti for entry in handled.exception_entries)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _first_name(step: dis.Instruction) -> Any:
    """One instruction may stand for two, and then has both names."""
    return step.argval[0] if isinstance(step.argval, tuple) else step.argval


def _attributes_used(code: CodeType, variable: str) -> Iterator[str]:
    """Any other use of the variable, such as `hasattr(ctypes, name)`, gives an empty name."""
    if variable in (*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars):
        for step, following in pairwise(_instructions(code)):
            if _loads(step, variable, code) and not _tests_presence(following):
                yield following.argval if following.opname == "LOAD_ATTR" else ""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _attributes_used(constant, variable)


def _loads(step: dis.Instruction, variable: str, code: CodeType) -> bool:
    if "LOAD_FAST" in step.opname:
        # Where the variable is a cell, this instruction only hands the cell to an inner function.
        last = step.argval[-1] if isinstance(step.argval, tuple) else step.argval
        return last == variable and variable not in (*code.co_cellvars, *code.co_freevars)
    return step.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF") and step.argval == variable


def _tests_presence(following: dis.Instruction) -> bool:
    """As in `if ctypes:` and `if ctypes is None:`."""
    return following.opname in ("TO_BOOL", "POP_JUMP_IF_NONE", "POP_JUMP_IF_NOT_NONE")
