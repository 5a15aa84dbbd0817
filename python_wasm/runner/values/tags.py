"""The tags of single values: numbers, bytes, times and identifiers. decode.py reads them back."""

from __future__ import annotations

import binascii
import datetime
import decimal
import math
import sys
from typing import Any

from . import ALL_ELSE, BYTES, FLOATS, NOT_UTF8, TAG, NotData

# Turning a Decimal into an integer takes quadratic time too.
MAX_DECIMAL_DIGITS = 4299
_NOT_KEYS = tuple(f"{TAG}{name}" for name in ("set", "dict", "bytearray"))


def tag_of(value: Any, keep: int) -> dict[str, Any] | None:
    """None if the value is not one that `keep` asks for."""
    if isinstance(value, float):
        return {f"{TAG}float": repr(float(value))} if keep & FLOATS and not math.isfinite(value) else None
    if isinstance(value, bytes | bytearray | memoryview):
        return _bytes_tag(value, keep)
    if not keep & ALL_ELSE:
        return None
    if isinstance(value, datetime.datetime):
        # pandas has a time that is missing.
        return _moment_tag(datetime.datetime, value) if value == value else None
    if isinstance(value, datetime.time):
        return _moment_tag(datetime.time, value)
    if isinstance(value, datetime.date):
        return {f"{TAG}date": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {f"{TAG}timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, decimal.Decimal):
        if not is_within_bounds(value):
            raise NotData("a Decimal has 4,300 digits or more, or an exponent as large")
        return {f"{TAG}decimal": str(value)}
    if isinstance(value, getattr(sys.modules.get("uuid"), "UUID", ())):
        return {f"{TAG}uuid": str(value)}
    return None


def is_within_bounds(number: decimal.Decimal) -> bool:
    return len(number.as_tuple().digits) <= MAX_DECIMAL_DIGITS and abs(number.adjusted()) <= MAX_DECIMAL_DIGITS


def _bytes_tag(value: bytes | bytearray | memoryview, keep: int) -> dict[str, Any] | None:
    if not keep & (BYTES | NOT_UTF8):
        return None
    name, content = "bytearray" if keep & ALL_ELSE and isinstance(value, bytearray) else "bytes", bytes(value)
    if name == "bytes":
        try:
            text = content.decode()
        except UnicodeDecodeError:
            pass
        else:
            if not keep & BYTES:
                return None
            # JSON takes six bytes for a NUL, so such content is smaller in base64.
            if "\0" not in text:
                return {f"{TAG}utf8": text}
    return {f"{TAG}{name}": binascii.b2a_base64(content, newline=False).decode()}


def _moment_tag(kind: Any, value: datetime.datetime | datetime.time) -> dict[str, Any]:
    """Its text has the offset, which stands in for a time zone that the other side does not know."""
    zone = getattr(value.tzinfo, "key", None)
    return {f"{TAG}{kind.__name__}": [kind.isoformat(value), zone if isinstance(zone, str) else None, value.fold]}


def can_be_a_key(data: Any) -> bool:
    """Whether this converted value will be hashable when it is read back."""
    if not isinstance(data, dict):
        return not isinstance(data, list)
    if len(data) != 1:
        return False
    ((name, content),) = data.items()
    if name in (f"{TAG}tuple", f"{TAG}row"):
        return all(map(can_be_a_key, content))
    return name.startswith(TAG) and name not in _NOT_KEYS
