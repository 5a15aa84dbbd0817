"""The values of numpy, pandas and pydantic, as built-in ones. Nothing here imports those packages."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from . import ALL_ELSE, FLOATS, NAMED_TUPLES, PLAIN, NotData
from .tags import tag_of


def is_a(value: object, module: str, name: str) -> bool:
    # A module that nobody imported has no instances.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def from_numpy(value: Any) -> Any:
    if value.dtype.kind == "M":
        return sys.modules["numpy"].datetime_as_string(value).tolist()
    # A long double's tolist() gives long doubles.
    wider = {"m": "timedelta64[us]", "g": "float64"}.get(value.dtype.char)
    return (value.astype(wider) if wider else value).tolist()


def from_pandas(value: Any, pandas: Any) -> Any:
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


def from_pydantic(dump: Callable[..., Any], keep: int) -> Any:
    """`dump` is `model_dump`, or one like it. Its JSON form is the one that counts, but for the values to keep."""
    if keep == PLAIN:
        return dump(mode="json", by_alias=True)
    as_python = dump(by_alias=True, warnings=False)
    try:
        as_json = dump(mode="json", by_alias=True)
    except ValueError:  # bytes that are not UTF-8
        as_json = _UNKNOWN
    return _merged(as_python, as_json, keep)


_UNKNOWN = object()


def _usual_json(value: Any) -> Any:
    try:
        return sys.modules["pydantic_core"].to_jsonable_python(value)
    except ValueError:
        return _UNKNOWN


def _merged(as_python: Any, as_json: Any, keep: int) -> Any:
    """A value is kept unless the model writes it in a way of its own, which may be there to hide it."""
    if isinstance(as_python, dict | list | tuple):
        is_dict = isinstance(as_python, dict)
        if as_json is _UNKNOWN:
            as_json = dict.fromkeys(as_python, _UNKNOWN) if is_dict else [_UNKNOWN] * len(as_python)
        if type(as_json) is not (dict if is_dict else list) or len(as_json) != len(as_python):
            return as_json
        if isinstance(as_python, dict) and isinstance(as_json, dict):
            pairs = zip(as_python.items(), as_json.items(), strict=True)
            return {
                key if keep & ALL_ELSE and not isinstance(key, str) else text: _merged(item, written, keep)
                for (key, item), (text, written) in pairs
            }
        items = [_merged(item, written, keep) for item, written in zip(as_python, as_json, strict=True)]
        if keep & NAMED_TUPLES and hasattr(as_python, "_make"):
            return as_python._make(items)
        return tuple(items) if isinstance(as_python, tuple) else items
    if isinstance(as_python, float) and not math.isfinite(as_python):
        return as_python if keep & FLOATS and (as_json is None or as_json is _UNKNOWN) else as_json
    is_kept = bool(keep & ALL_ELSE) if isinstance(as_python, set | frozenset) else tag_of(as_python, keep) is not None
    if as_json is _UNKNOWN:
        return as_python if is_kept or (usual := _usual_json(as_python)) is _UNKNOWN else usual
    return as_python if is_kept and _usual_json(as_python) == as_json else as_json
