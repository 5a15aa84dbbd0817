"""A last expression is often only a glance. One that is too large to send is shown in part, without converting it."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Collection, Mapping, MappingView, Set
from itertools import islice
from typing import Any

from ..protocol import MAX_PREVIEW_CHARACTERS, shorten
from .encode import MAX_DEPTH, safe_repr
from .foreign import is_a
from .tables import as_table, is_table

TOO_LARGE = b"The result is too large to send. Return less, or write a file"
# Converting a frame is slow, and nobody reads this many rows.
_MOST_ROWS = 199_999
_COLLECTIONS = (list, tuple, deque, range, Set, Mapping, MappingView)
_TEXTS = (str, bytes, bytearray, memoryview)
_PLAIN = frozenset({str, int, float, bool, type(None)})
_ITEMS_SHOWN, _LEVELS_SHOWN, _CHARACTERS_SHOWN = 20, 3, 200


def exceeds(value: Any, most_bytes: int, most_values: int) -> bool:
    """Whether its JSON is sure to pass either limit. It looks at no more of the value than that takes."""
    waiting: list[tuple[Any, int]] = [(value, 0)]
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, _TEXTS):
            most_bytes -= len(value)
        elif _is_array(value):
            if is_a(value, "pandas", "DataFrame") and len(value) > _MOST_ROWS:
                return True
            most_values -= value.size
        elif depth == MAX_DEPTH:
            return False  # it will be sent as its repr
        elif (inner := _inner(value)) is not None:
            if (most_values := most_values - _length(inner)) < 0:
                return True
            if isinstance(inner, Mapping):
                most_bytes -= _text_bytes(inner)
                inner = inner.values()
            kinds = set(map(type, inner))
            if str in kinds:
                most_bytes -= _text_bytes(inner)
            if not kinds <= _PLAIN:
                waiting += [(item, depth + 1) for item in inner if type(item) not in _PLAIN]
        if most_bytes < 0 or most_values < 0:
            return True
    return False


def _text_bytes(items: Collection[Any]) -> int:
    """With two quotes for each text, and the comma, colon or bracket after it."""
    return sum([len(item) + 3 for item in items if type(item) is str])


def _is_array(value: Any) -> bool:
    if is_a(value, "numpy", "ndarray"):
        return True
    return any(is_a(value, "pandas", name) for name in ("DataFrame", "Series", "Index"))


def _inner(value: Any) -> Collection[Any] | None:
    if isinstance(value, _COLLECTIONS):
        return value  # type: ignore[return-value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _length(items: Collection[Any]) -> int:
    # len() fails past sys.maxsize.
    return max(0, -((items.start - items.stop) // items.step)) if isinstance(items, range) else len(items)


def preview(value: Any) -> str:
    name = type(value).__name__
    if is_table(value):
        text = as_table(value, MAX_PREVIEW_CHARACTERS)
    elif _is_array(value):
        text = f"{name} of shape {value.shape}:\n{safe_repr(value)}"
    elif isinstance(value, str):
        text = f"{name} of {len(value):,} characters: {shorten(value, MAX_PREVIEW_CHARACTERS - 100)}"
    elif isinstance(value, (*_COLLECTIONS, *_TEXTS)):
        text = f"{name} of {_length(value):,} items: {_glance(value, _LEVELS_SHOWN)}"  # type: ignore[arg-type]
    else:
        text = f"{name}: {_glance(value, _LEVELS_SHOWN)}"
    return shorten(text, MAX_PREVIEW_CHARACTERS)


def _glance(value: Any, levels: int) -> str:
    if isinstance(value, _TEXTS):
        return safe_repr(value[:_CHARACTERS_SHOWN]) + "..." * (len(value) > _CHARACTERS_SHOWN)
    if isinstance(value, range) or (inner := _inner(value)) is None:
        try:
            return shorten(safe_repr(value), 4 * _CHARACTERS_SHOWN)
        except MemoryError:
            return f"<{type(value).__name__}>"
    count = _ITEMS_SHOWN if levels else 0
    if isinstance(inner, Mapping):
        shown = [f"{_glance(key, 1)}: {_glance(item, levels - 1)}" for key, item in islice(inner.items(), count)]
    else:
        shown = [_glance(item, levels - 1) for item in islice(inner, count)]
    start, end = "{}" if isinstance(inner, Mapping | Set) else "()" if isinstance(inner, tuple) else "[]"
    return start + ", ".join(shown + ["..."] * (len(inner) > count)) + end
