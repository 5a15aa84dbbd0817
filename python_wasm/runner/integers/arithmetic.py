"""Computes with `intp` in 64 bits, so that `counts * counts` is right inside a library too."""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

from ..code.failures import LIBRARY
from . import memory, switches

_LEAST, _MOST = -(2**31), 2**31 - 1
# In PyNumberMethods: add, subtract, multiply, remainder, divmod, power, lshift, rshift, and, xor, or, floor divide.
_BINARY_OPERATORS = (0, 4, 8, 12, 16, 20, 44, 48, 52, 56, 60, 116)
_numpy: Any = None
# For each ufunc, the operands that it can take as `long`.
_taking_long: dict[Any, set[int]] = {}


def install(numpy: Any) -> None:
    global _numpy
    _numpy = numpy
    # Only `np.intp(1)` makes such a scalar. It has operators of its own, which wrap around.
    # Its base class's go through the ufuncs.
    own, general = (memory.read(id(kind) + memory.NUMBER_METHODS) for kind in (numpy.intp, numpy.generic))
    for offset in _BINARY_OPERATORS:
        memory.write(own + offset, memory.read(general + offset))
    watched = {switches.INDEX_CLASS: numpy.intp, switches.NONE: None}
    for address, value in (watched | {switches.UFUNC_HOOK: _compute}).items():
        memory.write(address, id(value))


def watch_ufuncs_of_long(module: Any) -> None:
    """scipy has ufuncs that take C's `long`, and no 64-bit integer."""
    for ufunc in vars(module).values():
        if isinstance(ufunc, _numpy.ufunc) and (places := _places_of_long(ufunc)):
            _taking_long[ufunc] = places
            memory.write(id(ufunc) + switches.UFUNC_MARK, id(_compute))


def _places_of_long(ufunc: Any) -> set[int]:
    return {place for loop in ufunc.types for place, letter in enumerate(loop[: ufunc.nin]) if letter == "l"}


def is_index(value: Any) -> bool:
    return isinstance(value, _numpy.ndarray | _numpy.intp) and value.dtype.num == switches.INDEX_TYPE


@functools.cache
def _gives_integers(ufunc: Any) -> bool:
    return not {"q->q", "qq->q", "qq->qq", "qqq->q"}.isdisjoint(ufunc.types)


def _compute(ufunc: Any, *arguments: Any, **options: Any) -> Any:
    """None leaves the call to numpy."""
    if places := _taking_long.get(ufunc):
        # Where no operand has a type of its own, numpy takes Python's integers for int64.
        untyped = (list, tuple, range, int) if all(type(item) is int for item in arguments) else (list, tuple, range)
        given = [_as_long(item, untyped) if place in places else item for place, item in enumerate(arguments)]
        return None if all(map(operator.is_, given, arguments)) else ufunc(*given, **options)
    if not _gives_integers(ufunc) or options.get("dtype") is not None or "signature" in options:
        return None
    operands = arguments[: ufunc.nin]
    if outputs := arguments[ufunc.nin :]:
        options["out"] = outputs
    result = ufunc(*[item.astype(_numpy.int64) if is_index(item) else item for item in operands], **options)
    # A library's C code needs the type that it would get natively, which is `intp`.
    is_for_a_library = sys._getframe(1).f_code.co_filename.startswith(LIBRARY)
    was_wide = any(isinstance(item, _numpy.ndarray) and item.dtype.type is _numpy.int64 for item in operands)
    if not is_for_a_library or was_wide or options.get("out") is not None:
        return result
    return tuple(map(_narrowed, result)) if type(result) is tuple else _narrowed(result)


def _as_long(operand: Any, untyped: tuple[type, ...]) -> Any:
    if type(operand) not in (*untyped, _numpy.int64):
        return _narrowed(operand)
    narrow = _narrowed(array := _numpy.asarray(operand))
    return operand if narrow is array else narrow


def _narrowed(result: Any) -> Any:
    """As `intp`, if it is int64 and its values fit."""
    if not isinstance(result, _numpy.ndarray) or result.dtype.type is not _numpy.int64:
        return result
    plain = _numpy.asarray(result)
    fits = not plain.size or (plain.min() >= _LEAST and plain.max() <= _MOST)
    return result.astype(_numpy.intp) if fits else result
