"""The one conversion to JSON data, for results, inputs, tool arguments and tool answers. docs/values.md lists it."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import json
import math
import sys
from collections import deque
from collections.abc import ItemsView, KeysView, Mapping, Set, ValuesView
from contextlib import suppress
from typing import Any

MAX_DEPTH = 100
# Parsing an integer takes quadratic time, so both sides refuse more than 4,300 digits.
_INTEGER_BOUND: int = 10**4299
_PLAIN = frozenset({str, bool, type(None)})
_SPELLED_AS_TEXT = (("uuid", "UUID"), ("pathlib", "PurePath"), ("fractions", "Fraction"))
# JSONEncoder.encode would make one of these for each value.
_encoder = vars(json.encoder)["c_make_encoder"](None, None, json.encoder.encode_basestring, None, ":", ",", 0, 0, 0)


class NotData(TypeError):
    """A value has no JSON form."""


class _TooDeep(NotData):
    pass


def _encode(data: object) -> str:
    return "".join(_encoder(data, 0))


def to_json(value: object, *, lenient: bool = False) -> bytes:
    if type(value) is int and -_INTEGER_BOUND < value < _INTEGER_BOUND:
        return b"%d" % value
    return _encode(to_data(value, lenient=lenient)).encode(errors="replace")


def to_data(value: object, *, lenient: bool = False) -> Any:
    """With `lenient`, which only a result gets, whatever has no JSON form becomes its repr."""
    try:
        return _convert(value, lenient, MAX_DEPTH)
    except _TooDeep:
        if lenient:
            return _repr(value)
        raise


def _convert(value: Any, lenient: bool, room: int) -> Any:
    kind = type(value)
    if kind in _PLAIN or (kind is int and -_INTEGER_BOUND < value < _INTEGER_BOUND):
        return value
    if kind is float and math.isfinite(value):
        return value
    if not room:
        raise _TooDeep(f"the value holds itself, or is nested more than {MAX_DEPTH} deep")
    if kind is list or kind is tuple:
        return [item if type(item) is str else _convert(item, lenient, room - 1) for item in value]
    try:
        if kind is not dict:
            return _convert(_simplify(value), lenient, room - 1)
        data = {
            key if type(key) is str else _key(key, lenient): _convert(item, lenient, room - 1)
            for key, item in value.items()
        }
        if len(data) < len(value):
            raise NotData("two keys of a dict have the same text, as 1 and '1' do")
        return data
    except NotData as error:
        if lenient and not isinstance(error, _TooDeep):
            return _repr(value)
        raise


def _simplify(value: Any) -> Any:
    """One step closer to JSON data."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        if abs(value) >= _INTEGER_BOUND:
            raise NotData("an integer has 4,300 digits or more")
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(float(value))
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            raise NotData("bytes that are not UTF-8 text have no JSON form; use base64, or a file") from None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | deque | range | KeysView | ValuesView | ItemsView):
        return list(value)
    if isinstance(value, Set):
        with suppress(TypeError):
            return sorted(value)
        return sorted(value, key=repr)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat() if value == value else None  # pandas has a time that is missing
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, decimal.Decimal) or any(_is_a(value, *where) for where in _SPELLED_AS_TEXT):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if _is_a(value, "pydantic.main", "BaseModel"):
        return value.model_dump(mode="json", by_alias=True)
    if _is_a(value, "numpy", "ndarray") or _is_a(value, "numpy", "generic"):
        return _from_numpy(value)
    if _is_a(value, "numpy", "dtype"):
        return str(value)
    if type(value).__module__.startswith("pandas"):
        return _from_pandas(value, sys.modules["pandas"])
    raise NotData(f"a value of type {type(value).__name__} has no JSON form")


def _from_numpy(value: Any) -> Any:
    if value.dtype.kind == "M":
        return sys.modules["numpy"].datetime_as_string(value).tolist()
    # A long double's tolist() gives long doubles.
    wider = {"m": "timedelta64[us]", "g": "float64"}.get(value.dtype.char)
    return (value.astype(wider) if wider else value).tolist()


def _from_pandas(value: Any, pandas: Any) -> Any:
    def plain(items: Any) -> list[Any]:
        return [None if missing else item for item, missing in zip(items.tolist(), pandas.isna(items), strict=True)]

    def label(name: Any) -> Any:
        return " ".join(map(str, name)).strip() if isinstance(name, tuple) else name

    if isinstance(value, pandas.Series | pandas.DataFrame):
        # An index that only numbers the rows is left out.
        is_numbered = value.index.names == [None] and value.index.equals(pandas.RangeIndex(len(value)))
        if isinstance(value, pandas.DataFrame):
            table = value if is_numbered else value.reset_index(allow_duplicates=True)
            names, columns = list(map(label, table.columns)), [plain(column) for _, column in table.items()]
            if len(set(names)) < len(names):
                raise NotData("two columns of a DataFrame have the same name")
            return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        if is_numbered and isinstance(value.index, pandas.RangeIndex):
            return plain(value)
        pairs = list(zip(map(label, value.index), plain(value), strict=True))
        return dict(pairs) if value.index.is_unique else pairs
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return value.tolist() if isinstance(value, pandas.MultiIndex) else plain(value)
    if value is pandas.NA:
        return None
    if isinstance(value, pandas.Period | pandas.Interval | pandas.api.extensions.ExtensionDtype):
        return str(value)
    raise NotData(f"a value of type {type(value).__name__} has no JSON form")


def _is_a(value: object, module: str, name: str) -> bool:
    # A module that nobody imported has no instances.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _key(key: object, lenient: bool) -> str:
    data = None if isinstance(key, tuple | frozenset) and lenient else _convert(key, lenient, 3)
    if isinstance(data, str):
        return data
    if key is None or isinstance(data, int | float):
        return _encode(data)
    if lenient:
        return _repr(key)
    raise NotData(f"a dict key of type {type(key).__name__} has no JSON form")


def _repr(value: object) -> str:
    if isinstance(value, int):
        return str(decimal.Decimal(value))  # repr() refuses more than 4,300 digits
    try:
        return repr(value)
    except MemoryError:
        raise
    except Exception as error:
        return f"<{type(value).__name__} whose repr raised {type(error).__name__}>"
