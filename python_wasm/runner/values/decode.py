"""Builds the values that tags stand for. On the host its input is hostile, so it builds only the types listed here."""

from __future__ import annotations

import binascii
import datetime
import decimal
import functools
import time
from collections.abc import Callable
from typing import Any

from . import ALL_ELSE, BYTES, FLOATS, NAMED_TUPLES, NOT_UTF8, TAG
from .tags import MAX_DECIMAL_DIGITS, is_within_bounds

# Is given a named tuple's name and fields, as one text, and its items.
MakeRow = Callable[[str, list[Any]], Any]
_KEYS_AT_A_TIME = 256
_SPARE_SECONDS, _SECONDS_FOR_A_KEY = 0.25, 5e-6


def revive(data: Any, keep: int, make_row: MakeRow | None = None) -> Any:
    """Raises ValueError for a tag that is malformed, or that `keep` does not ask for.

    Without `make_row`, as on the host, a named tuple becomes a plain one.
    """
    try:
        return _Reader(keep, make_row).read(data)
    except (TypeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"a tagged value is malformed ({type(error).__name__})") from None


class _Reader:
    def __init__(self, keep: int, make_row: MakeRow | None) -> None:
        self._keep = keep
        self._make_row = make_row
        self._seconds_left = _SPARE_SECONDS

    def read(self, data: Any) -> Any:
        if type(data) is list:
            return [self.read(item) if type(item) in (list, dict) else item for item in data]
        if type(data) is not dict:
            return data
        if len(data) == 1 and (key := next(iter(data))).startswith(TAG):
            return self._build(key.removeprefix(TAG), data[key])
        return {key: self.read(item) if type(item) in (list, dict) else item for key, item in data.items()}

    def _build(self, name: str, content: Any) -> Any:
        bits, kind, build = _TAGS[name]
        if not self._keep & bits or type(content) is not kind:
            raise ValueError(f"a value tagged {name} is malformed, or has no place here")
        if build is not None:
            return build(content)
        items = self.read(content)
        if name == "tuple":
            return tuple(items)
        if name == "row":
            return self._make_row(items[0], items[1:]) if self._make_row else tuple(items[1:])
        if name == "dict":
            if not (self._keep & ALL_ELSE or all(type(key) is str for key in items[::2])):
                raise ValueError("a dict's key is not text")
            return self._filled({}, list(zip(items[::2], items[1::2], strict=True)))
        members = self._filled(set(), items)
        return members if name == "set" else frozenset(members)

    def _filled(self, table: Any, entries: list[Any]) -> Any:
        """Numbers have known hashes, so keys can be chosen that make filling a table take quadratic time."""
        if len(entries) <= 8 or self._make_row:
            table.update(entries)
            return table
        for start in range(0, len(entries), _KEYS_AT_A_TIME):
            batch, before = entries[start : start + _KEYS_AT_A_TIME], time.thread_time()
            table.update(batch)
            self._seconds_left += len(batch) * _SECONDS_FOR_A_KEY - (time.thread_time() - before)
            if self._seconds_left < 0:
                raise ValueError("too many keys of a dict or a set have the same hash")
        return table


def _from_base64(text: str) -> bytes:
    return binascii.a2b_base64(text, strict_mode=True)


def _decimal(text: str) -> decimal.Decimal:
    if len(text) > MAX_DECIMAL_DIGITS + 20 or not is_within_bounds(number := decimal.Decimal(text)):
        raise ValueError("a Decimal is too large")
    return number


def _uuid(text: str) -> Any:
    import uuid

    return uuid.UUID(text)


def _moment(kind: Any, content: list[Any]) -> Any:
    text, zone_name, fold = content
    moment = kind.fromisoformat(text).replace(fold=fold)
    if zone_name is None or (zone := _zone(zone_name)) is None:
        return moment
    # The two sides may have different rules for the zone. The instant counts for more than its name.
    in_zone = moment.replace(tzinfo=zone)
    return in_zone if in_zone.utcoffset() == moment.utcoffset() else moment


def _zone(name: str) -> datetime.tzinfo | None:
    import zoneinfo

    # Looking a zone up opens a file, so only a name from the list may be tried.
    return zoneinfo.ZoneInfo(name) if name in _zone_names() else None


@functools.cache
def _zone_names() -> set[str]:
    import zoneinfo

    return zoneinfo.available_timezones() - {"localtime"}


# Each tag: the bits that allow it, the JSON type of its content, and what builds it. Containers have no builder.
_TAGS: dict[str, tuple[int, type, Callable[[Any], Any] | None]] = {
    "float": (FLOATS, str, float),
    "utf8": (BYTES, str, str.encode),
    "bytes": (BYTES | NOT_UTF8, str, _from_base64),
    "bytearray": (ALL_ELSE, str, lambda text: bytearray(_from_base64(text))),
    "date": (ALL_ELSE, str, datetime.date.fromisoformat),
    "time": (ALL_ELSE, list, functools.partial(_moment, datetime.time)),
    "datetime": (ALL_ELSE, list, functools.partial(_moment, datetime.datetime)),
    "timedelta": (ALL_ELSE, list, lambda parts: datetime.timedelta(*parts)),
    "decimal": (ALL_ELSE, str, _decimal),
    "uuid": (ALL_ELSE, str, _uuid),
    "row": (NAMED_TUPLES, list, None),
    "tuple": (ALL_ELSE, list, None),
    "set": (ALL_ELSE, list, None),
    "frozenset": (ALL_ELSE, list, None),
    "dict": (FLOATS, list, None),
}
