"""Computes with `intp` in 64 bits, so that `counts * counts` is right inside a library too."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..code.failures import LIBRARY
from . import memory, switches

_LEAST, _MOST = -(2**31), 2**31 - 1
# In PyNumberMethods: add, subtract, multiply, remainder, divmod, power, lshift, rshift, and, xor, or, floor divide.
_BINARY_OPERATORS = (0, 4, 8, 12, 16, 20, 44, 48, 52, 56, 60, 116)
_numpy: Any = None


def install(numpy: Any) -> None:
    global _numpy
    _numpy = numpy
    # A scalar has operators of its own, which wrap around. Its base class's go through the ufuncs.
    own, general = (memory.read(id(kind) + memory.NUMBER_METHODS) for kind in (numpy.intp, numpy.generic))
    for offset in _BINARY_OPERATORS:
        memory.write(own + offset, memory.read(general + offset))
    watched = {switches.ARRAY_CLASS: numpy.ndarray, switches.INDEX_CLASS: numpy.intp, switches.NONE: None}
    for address, value in (watched | {switches.UFUNC_HOOK: _compute}).items():
        memory.write(address, id(value))


def is_index(value: Any) -> bool:
    return isinstance(value, _numpy.ndarray | _numpy.intp) and value.dtype.num == switches.INDEX_TYPE


@functools.cache
def _gives_integers(ufunc: Any) -> bool:
    return "qq->q" in ufunc.types or "qq->qq" in ufunc.types or ufunc is _numpy.square


def _compute(ufunc: Any, *arguments: Any, **options: Any) -> Any:
    """None leaves the call to numpy."""
    if not _gives_integers(ufunc) or options.get("dtype") is not None or "signature" in options:
        return None
    operands = arguments[: ufunc.nin]
    if outputs := arguments[ufunc.nin :]:
        options["out"] = outputs
    result = ufunc(*[item.astype(_numpy.int64) if is_index(item) else item for item in operands], **options)
    # A library's C code needs the type that it would get natively, which is `intp`.
    is_for_a_library = sys._getframe(1).f_code.co_filename.startswith(LIBRARY)
    if is_for_a_library and options.get("out") is None:
        return tuple(map(_narrowed, result)) if type(result) is tuple else _narrowed(result, operands)
    return result


def _narrowed(result: Any, operands: tuple[Any, ...] = ()) -> Any:
    if not isinstance(result, _numpy.ndarray | _numpy.int64) or result.dtype.type is not _numpy.int64:
        return result
    if any(not is_index(item) and getattr(item, "dtype", None) == _numpy.int64 for item in operands):
        return result
    plain = _numpy.asarray(result)
    fits = not plain.size or (plain.min() >= _LEAST and plain.max() <= _MOST)
    return result.astype(_numpy.intp) if fits else result
