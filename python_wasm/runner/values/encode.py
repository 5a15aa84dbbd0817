"""The one conversion to JSON data, for results, inputs, tool arguments and tool answers."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import json
import math
import sys
from collections import deque
from collections.abc import ItemsView, Iterable, KeysView, Mapping, Set, ValuesView
from contextlib import suppress
from typing import Any

from . import ALL_ELSE, NAMED_TUPLES, PLAIN, TAG, NotData
from .foreign import from_numpy, from_pandas, from_pydantic, is_a
from .tags import can_be_a_key, tag_of

MAX_DEPTH = 100
# A tag takes two levels of JSON, and the host's parser stops at 200.
MAX_EXACT_DEPTH = 98
# Parsing an integer takes quadratic time, so both sides refuse more than 4,300 digits.
_INTEGER_BOUND: int = 10**4299
_NEGATIVE_BOUND = -_INTEGER_BOUND
_NAN = f'{{"{TAG}float":"nan"}}'
_SCALARS = frozenset({str, bool, type(None)})
_SPELLED_AS_TEXT = (("uuid", "UUID"), ("pathlib", "PurePath"), ("fractions", "Fraction"))
# JSONEncoder.encode would make one of these for each value.
_encoder = vars(json.encoder)["c_make_encoder"](None, None, json.encoder.encode_basestring, None, ":", ",", 0, 0, 0)


class _TooDeep(NotData):
    pass


def _encode(data: object) -> str:
    return "".join(_encoder(data, 0))


def to_json(value: object, keep: int = PLAIN, *, lenient: bool = False) -> bytes:
    if type(value) is int and _NEGATIVE_BOUND < value < _INTEGER_BOUND:
        return b"%d" % value
    return flat_json(value) or _encode(to_data(value, keep, lenient=lenient)).encode(errors="replace")


def flat_json(value: Any) -> bytes | None:
    """For a dict that is JSON data as it stands, with no nesting. Most arguments of a tool are."""
    if type(value) is not dict:
        return None
    for key in value:
        item = value[key]
        kind = type(item)
        if kind is int:
            if not _NEGATIVE_BOUND < item < _INTEGER_BOUND:
                return None
        elif kind is not str and kind not in _SCALARS:
            return None
        if type(key) is not str:
            return None
    if len(value) == 1 and TAG in key:
        return None
    return "".join(_encoder(value, 0)).encode("utf-8", "replace")


def to_data(value: object, keep: int = PLAIN, *, lenient: bool = False) -> Any:
    """With `lenient`, which only a result gets, whatever cannot cross becomes its repr."""
    try:
        return _convert(value, keep, lenient, MAX_EXACT_DEPTH if keep & (ALL_ELSE | NAMED_TUPLES) else MAX_DEPTH)
    except _TooDeep:
        if lenient:
            return safe_repr(value)
        raise


def _convert(value: Any, keep: int, lenient: bool, room: int) -> Any:
    kind = type(value)
    if kind in _SCALARS or (kind is int and _NEGATIVE_BOUND < value < _INTEGER_BOUND):
        return value
    if kind is float and math.isfinite(value):
        return value
    if not room:
        raise _TooDeep(f"the value holds itself, or is nested more than {MAX_DEPTH} deep")
    if kind is list or (kind is tuple and not keep & ALL_ELSE):
        return [item if type(item) is str else _convert(item, keep, lenient, room - 1) for item in value]
    try:
        if kind is not dict:
            return _from_other(value, keep, lenient, room - 1)
        if keep & ALL_ELSE and not all(type(key) is str for key in value):
            return _as_pairs(value, keep, lenient, room - 1)
        data = {
            key if type(key) is str else _key(key, lenient): _convert(item, keep, lenient, room - 1)
            for key, item in value.items()
        }
        if len(data) < len(value):
            raise NotData("two keys of a dict have the same text, as 1 and '1' do")
        if keep and len(data) == 1 and next(iter(data)).startswith(TAG):
            return {f"{TAG}dict": list(data.popitem())}  # so that it is not read as a tag
        return data
    except NotData as error:
        if lenient and not isinstance(error, _TooDeep):
            return safe_repr(value)
        raise


def _from_other(value: Any, keep: int, lenient: bool, room: int) -> Any:
    if keep and not isinstance(value, enum.Enum):
        if (tag := tag_of(value, keep)) is not None:
            return tag
        if keep & NAMED_TUPLES and isinstance(value, tuple) and hasattr(value, "_fields"):
            names = " ".join((type(value).__name__, *value._fields))
            return {f"{TAG}row": [names, *(_convert(item, keep, lenient, room) for item in value)]}
        if keep & ALL_ELSE and isinstance(value, tuple):
            return {f"{TAG}tuple": [_convert(item, keep, lenient, room) for item in value]}
        if keep & ALL_ELSE and isinstance(value, set | frozenset):
            name = "set" if isinstance(value, set) else "frozenset"
            return {f"{TAG}{name}": _exact_keys(_in_order(value), keep, lenient, room)}
    return _convert(simplify(value, keep), keep, lenient, room)


def _as_pairs(value: dict[Any, Any], keep: int, lenient: bool, room: int) -> dict[str, Any]:
    pairs = zip(_exact_keys(value, keep, lenient, room), value.values(), strict=True)
    return {f"{TAG}dict": [part for key, item in pairs for part in (key, _convert(item, keep, lenient, room))]}


def _exact_keys(keys: Iterable[Any], keep: int, lenient: bool, room: int) -> list[Any]:
    converted = [_convert(key, keep, lenient, room) for key in keys]
    if not all(map(can_be_a_key, converted)):
        raise NotData("a dict's key or a set's item would become a list or a dict, which cannot be one")
    # An Enum or a path becomes text, which may be there already. Two NaNs are two keys.
    texts = [text for text in map(_encode, converted) if _NAN not in text]
    if len(set(texts)) < len(texts):
        raise NotData("two keys of a dict, or two items of a set, would become the same")
    return converted


def _in_order(items: Set[Any]) -> list[Any]:
    with suppress(TypeError, ArithmeticError):
        return sorted(items)
    return sorted(items, key=repr)


def simplify(value: Any, keep: int = PLAIN) -> Any:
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
            advice = "use base64, a file, or a tool that is annotated with bytes"
            raise NotData(f"bytes that are not UTF-8 text have no JSON form; {advice}") from None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | deque | range | KeysView | ValuesView | ItemsView):
        return list(value)
    if isinstance(value, Set):
        return _in_order(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat() if value == value else None  # pandas has a time that is missing
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, decimal.Decimal) or any(is_a(value, *where) for where in _SPELLED_AS_TEXT):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_a(value, "pydantic.main", "BaseModel"):
        return from_pydantic(value.model_dump, keep)
    if is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "generic"):
        return from_numpy(value)
    if is_a(value, "numpy", "dtype"):
        return str(value)
    if type(value).__module__.startswith("pandas"):
        return from_pandas(value, sys.modules["pandas"])
    raise NotData(f"a value of type {type(value).__name__} has no JSON form")


def _key(key: object, lenient: bool) -> str:
    data = None if isinstance(key, tuple | frozenset) and lenient else _convert(key, PLAIN, lenient, 3)
    if isinstance(data, str):
        return data
    if key is None or isinstance(data, int | float):
        return _encode(data)
    if lenient:
        return safe_repr(key)
    raise NotData(f"a dict key of type {type(key).__name__} has no JSON form")


def safe_repr(value: object) -> str:
    if isinstance(value, int):
        return str(decimal.Decimal(value))  # repr() refuses more than 4,300 digits
    try:
        return repr(value)
    except MemoryError:
        raise
    except Exception as error:
        return f"<{type(value).__name__} whose repr raised {type(error).__name__}>"
