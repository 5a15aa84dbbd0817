"""Reads inputs and tool answers inside the guest."""

from __future__ import annotations

import functools
import json
from collections import namedtuple
from operator import itemgetter
from typing import Any

from . import EXACT, PLAIN, TAG_IN_JSON
from .decode import revive

# What this run keeps of its values.
keep = PLAIN
_TAG_IN_TEXT = TAG_IN_JSON.decode()
_scan = vars(json.JSONDecoder())["scan_once"]


def read(text: bytes) -> Any:
    if text.isdigit():
        return int(text)
    decoded = text.decode()
    data = _scan(decoded, 0)[0]
    return revive(data, EXACT, _make_row) if keep and _TAG_IN_TEXT in decoded else data


def _reduce(row: Any) -> tuple[Any, ...]:
    """Lets pickle and copy handle a class that no module holds."""
    return _make_row, (" ".join((type(row).__name__, *row._fields)), list(row))


class _Row(list[Any]):
    """A named tuple among JSON values. It is a list, as any other tuple becomes, and has its names too."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: Any) -> _Row:
        if unknown := changes.keys() - self._fields:
            raise TypeError(f"Got unexpected field names: {sorted(unknown)}")
        return type(self)((self._asdict() | changes).values())

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    __reduce__ = _reduce


@functools.lru_cache(maxsize=256)
def _row_maker(names: str, is_exact: bool) -> Any:
    name, *fields = names.split(" ")
    if is_exact:
        kind: Any = namedtuple(name if name.isidentifier() else "Row", fields, rename=True)  # type: ignore[misc]
        setattr(kind, "__reduce__", _reduce)  # noqa: B010
        return kind._make
    members = {field: property(itemgetter(index)) for index, field in enumerate(fields)}
    return type(name, (_Row,), {"__slots__": (), "_fields": tuple(fields), **members})


def _make_row(names: str, items: list[Any]) -> Any:
    return _row_maker(names, keep == EXACT)(items)
