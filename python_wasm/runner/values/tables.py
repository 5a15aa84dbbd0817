"""Shows a DataFrame or a Series as a table, under its shape.

pandas's own text rounds numbers, hides all but a few columns, and takes longer to make than a small run takes.
"""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

from ..protocol import MAX_PREVIEW_CHARACTERS, MAX_TABLE_CHARACTERS
from .foreign import is_a

_GAP, _BETWEEN = "...", " | "
# Of a table that does not fit: how many from the start, and how many from the end. Fewer rows if these do not fit.
_COLUMNS, _ROWS = (15, 5), ((10, 5), (5, 2), (2, 1), (1, 0))
_CELL_CHARACTERS = 50
_containers = reprlib.Repr()
_containers.maxlist = _containers.maxtuple = _containers.maxdict = _containers.maxset = 50
_containers.maxstring = _containers.maxother = 200


def is_table(value: object) -> bool:
    return is_a(value, "pandas", "DataFrame") or is_a(value, "pandas", "Series")


def as_table(value: Any, room: int = MAX_TABLE_CHARACTERS) -> str:
    """All of it if that fits, and otherwise its first and last rows and columns."""
    title = f"{type(value).__name__} of shape {value.shape}"
    height, width = len(value), 1 if value.ndim == 1 else value.shape[1]
    if (height + 1) * (width + 1) * len(_BETWEEN) < room:
        whole = _text(f"{title}:", _cells(value, room))
        if len(whole) <= room:
            return whole
    room = min(room, MAX_PREVIEW_CHARACTERS)
    columns, others = _ends(width, *_COLUMNS), ""
    if len(columns) < width:
        names = value.columns[_COLUMNS[0] : -_COLUMNS[1]][:room]
        others = _cut("\nThe other columns: " + ", ".join(_cell(name, _CELL_CHARACTERS) for name in names), room // 3)
    for first, last in _ROWS:
        rows = _ends(height, first, last)
        lines = _cells(value.iloc[rows] if value.ndim == 1 else value.iloc[rows, columns], _CELL_CHARACTERS)
        if others:
            for line in lines:
                line.insert(-_COLUMNS[1], _GAP)
        if len(rows) < height:
            lines.insert(1 + first, [_GAP])
        text = _text(f"{title}, shown in part:", lines)
        if len(text) + len(others) <= room:
            break
    return _cut(text, room - len(others)) + others


def _ends(count: int, first: int, last: int) -> list[int]:
    return list(range(count)) if count <= first + last else [*range(first), *range(count - last, count)]


def _cells(value: Any, most: int) -> list[list[str]]:
    """The heading, and then each row. Both start with the index."""
    index = value.index
    levels = [index] if index.nlevels == 1 else list(map(index.get_level_values, range(index.nlevels)))
    columns = [("value" if value.name is None else value.name, value)] if value.ndim == 1 else list(value.items())
    heading = ["index" if level.name is None else _cell(level.name, most) for level in levels]
    heading += [f"{_cell(name, most)} ({column.dtype})" for name, column in columns]
    lists = [level.tolist() for level in levels] + [column.tolist() for _, column in columns]
    return [heading, *([_cell(item, most) for item in row] for row in zip(*lists, strict=True))]


def _cell(item: object, most: int) -> str:
    try:
        text = _cut(_containers.repr(item) if isinstance(item, list | tuple | dict | set) else str(item), most)
    except Exception:
        return f"<{type(item).__name__}>"
    # Quoted where it would break the table, or hide a space.
    return text if text and text.isprintable() and "|" not in text and text == text.strip() else repr(text)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - len(_GAP)] + _GAP


def _text(title: str, lines: Sequence[list[str]]) -> str:
    return "\n".join([title, *map(_BETWEEN.join, lines)])
