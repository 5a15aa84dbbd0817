"""Reads and writes words of the guest's own memory, to reach what numpy keeps in C."""

from __future__ import annotations

import gc
import sys
from types import SimpleNamespace
from typing import Any

# Offsets in PyTypeObject.
NAME, NUMBER_METHODS = 12, 48


def read(address: int) -> int:
    return int(_word_at(address)[0])


def write(address: int, value: int) -> None:
    _word_at(address)[0] = value


def address_of_text(text: bytes) -> int:
    """The caller keeps the object alive."""
    return id(text) + sys.getsizeof(b"") - 1


def replace_members(kind: type, members: dict[str, Any]) -> None:
    """A class that is written in C can be changed only in the dict behind its `__dict__`."""
    (own,) = gc.get_referents(vars(kind))
    own.update(members)
    vars(sys)["_clear_internal_caches"]()


def _word_at(address: int) -> Any:
    place = SimpleNamespace(__array_interface__={"data": (address, False), "shape": (1,), "typestr": "<u4"})
    return sys.modules["numpy._core.multiarray"].asarray(place)
