"""Natively a thread starts at once, so `lambda: work(i)` that is started in a loop sees that turn's `i`."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from ..code.failures import NOT_THE_CODES_OWN

# Where the variable lives, its name, and its value.
Variable = tuple[CellType | dict[str, Any], str, Any]


def loop_variables(target: object, starter: FrameType) -> list[Variable]:
    """What the loop around the start sets and the thread only reads."""
    if not isinstance(target, FunctionType) or starter.f_code.co_filename.startswith(NOT_THE_CODES_OWN):
        return []
    code, found = target.__code__, list[Variable]()
    cells = dict(zip(code.co_freevars, target.__closure__ or (), strict=True))
    for name in _stored(starter.f_code, starter.f_lasti) - _stored(code, None):
        with suppress(KeyError, ValueError):  # it has no value yet
            if name in cells:
                found.append((cells[name], name, cells[name].cell_contents))
            elif name in code.co_names and starter.f_locals is target.__globals__:
                found.append((target.__globals__, name, target.__globals__[name]))
    return found


@functools.lru_cache(maxsize=64)
def _stored(code: CodeType, inside_loop_at: int | None) -> set[str]:
    instructions, start, end = list(dis.get_instructions(code)), 0, len(code.co_code)
    if inside_loop_at is not None:
        loops = ((item.offset, item.argval) for item in instructions if item.opname == "FOR_ITER")
        start, end = next((loop for loop in loops if loop[0] < inside_loop_at < loop[1]), (0, 0))
    stores = ("STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
    return {item.argval for item in instructions if item.opname in stores and start < item.offset < end}


def _swap(place: CellType | dict[str, Any], name: str, value: Any) -> Variable:
    if isinstance(place, dict):
        value, place[name] = place.get(name, value), value
    else:
        value, place.cell_contents = place.cell_contents, value
    return place, name, value


@contextmanager
def as_they_were(variables: list[Variable]) -> Iterator[None]:
    current = [_swap(*variable) for variable in variables]
    try:
        yield
    finally:
        for variable in current:
            _swap(*variable)
