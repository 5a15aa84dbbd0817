"""Widens each `intp` that a library hands to the code. `rewriting.py` sends the results of the code's calls here."""

from __future__ import annotations

import itertools
import sys
from typing import Any

from .arithmetic import is_index
from .switches import INDEX_TYPE

TYPE_NAMES = {"intp": "int64", "long": "int64", "uintp": "uint64", "ulong": "uint64"}
# Types that hold no `intp`. Others are added as they are met, since every call in a plain loop comes by here.
_plain_types: set[type] = {bool, bytes, float, int, str, type(None)}
_MOST_PLAIN_TYPES = 200
# A longer container is looked through only if its first item needs widening.
_FEW_ITEMS = 16
_DEEPEST = 3


def wide_attribute(owner: Any, name: str) -> Any:
    value = getattr(owner, name)
    if (numpy := sys.modules.get("numpy")) is None:
        return value
    if owner is numpy:
        return getattr(numpy, TYPE_NAMES.get(name, name))
    if name == "indices" and type(value) is dict and type(owner).__module__.startswith("pandas."):
        # In place, since pandas keeps the dict. The first group shows whether that has been done.
        if is_index(next(iter(value.values()), None)):
            value.update({key: rows.astype(numpy.int64) for key, rows in value.items()})
        return value
    if not is_index(value):
        return value
    if name not in getattr(owner, "__dict__", ()):
        return _widened(value, sys.getrefcount(value) > 1, 1, 0)
    vars(owner)[name] = value = value.astype(numpy.int64)
    return value


def widened(value: Any) -> Any:
    if type(value) in _plain_types or _is_plain_container(value) or "numpy" not in sys.modules:
        return value
    return _widened(value, sys.getrefcount(value) > 1, 1, _DEEPEST)


def widened_map(values: Any) -> Any:
    # The outer `map` holds the item too.
    def widened_item(item: Any) -> Any:
        if type(item) in _plain_types or _is_plain_container(item) or "numpy" not in sys.modules:
            return item
        return _widened(item, sys.getrefcount(item) > 2, 1, _DEEPEST)

    return map(widened_item, values) if type(values) is map else widened(values)


def _is_plain_container(value: Any) -> bool:
    """A quick look. A library's list holds items of one kind, so the first speaks for all."""
    if type(value) is list:
        if not value or type(value := value[0]) in _plain_types:
            return True
    elif type(value) is dict:
        return _plain_types.issuperset(map(type, itertools.islice(value.values(), _FEW_ITEMS)))
    if type(value) is not tuple and type(value) is not list:
        return False
    for item in value[:_FEW_ITEMS]:  # noqa: SIM110
        if type(item) not in _plain_types:
            return False
    return True


def widened_copy(value: Any) -> Any:
    return _widened(value, False, 1, 0) if "numpy" in sys.modules else value


def _widened(value: Any, is_shared: bool, siblings: int, depth: int) -> Any:
    """What others hold too is left as it is: a copy would lose the writes that are meant for it."""
    numpy, pandas = sys.modules["numpy"], sys.modules.get("pandas")
    # Not `isinstance`, which a mock or a proxy can fool.
    kind = type(value)
    if kind is numpy.intp:
        return numpy.int64(value)
    if issubclass(kind, numpy.dtype):
        return numpy.dtype(numpy.int64) if value.num == INDEX_TYPE else value
    if issubclass(kind, numpy.ndarray):
        if value.dtype.num != INDEX_TYPE:
            return value
        # Each of `nonzero`'s arrays is a view of one that nobody else holds.
        is_shared = is_shared or (value.base is not None and sys.getrefcount(value.base) > siblings + 1)
        return value if is_shared and value.flags.writeable else value.astype(numpy.int64)
    if issubclass(kind, (tuple, list, dict)):
        return _with_wide_items(value, depth - 1) if depth and not is_shared else value
    if pandas is not None and issubclass(kind, (pandas.Series, pandas.Index)):
        return value.astype("int64") if not is_shared and getattr(value.dtype, "num", None) == INDEX_TYPE else value
    if pandas is not None and issubclass(kind, pandas.DataFrame):
        for block in [block for block in value._mgr.blocks if not is_shared and is_index(block.values)]:
            value.isetitem(block.mgr_locs.as_array.tolist(), block.values.T.astype(numpy.int64))
    elif len(_plain_types) < _MOST_PLAIN_TYPES:
        _plain_types.add(kind)
    return value


def _with_wide_items(container: Any, depth: int) -> Any:
    changed = {}
    # As the built-in type, since a subclass may give `[]` another meaning.
    kind: Any = tuple if isinstance(container, tuple) else list if isinstance(container, list) else dict
    size = kind.__len__(container)
    for key in dict.keys(container) if kind is dict else range(size):
        item = kind.__getitem__(container, key)
        if type(item) not in _plain_types:
            wide = _widened(item, sys.getrefcount(item) > 2, size, depth)
            if wide is not item:
                changed[key] = wide
        if not changed and size > _FEW_ITEMS:
            break
    if not changed:
        return container
    if kind is not tuple:
        for key, wide in changed.items():
            kind.__setitem__(container, key, wide)
        return container
    rebuilt = tuple.__new__(type(container), [changed.get(place, item) for place, item in enumerate(container)])
    # scipy's results have more fields than items.
    if hasattr(container, "__dict__"):
        vars(rebuilt).update(vars(container))
    return rebuilt
