"""Makes lists and stubs fit in a number of characters."""

from __future__ import annotations

from collections.abc import Sequence

from ..stubs import render_stubs, signature
from .entry import Entry


def cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: max(room - 3, 0)]}..."[: max(room, 0)]


def lines_within(lines: Sequence[str], room: int) -> str:
    """Only the longest are cut."""
    left, fitted = room - (len(lines) - 1), dict[int, str]()
    for at in sorted(range(len(lines)), key=lambda at: len(lines[at])):
        fitted[at] = cut(lines[at], left // (len(lines) - len(fitted)))
        left -= len(fitted[at])
    return "\n".join(line for _, line in sorted(fitted.items()) if line)


def listed(items: Sequence[str], room: int) -> str:
    """As many as fit, and how many do not."""
    if sum(map(len, items)) + 2 * (len(items) - 1) <= room:
        return ", ".join(items)
    left, count = room - len(f" and {len(items)} more") + 2, 0
    while count < len(items) and (left := left - len(items[count]) - 2) >= 0:
        count += 1
    return f"{', '.join(items[:count])} and {len(items) - count} more" if count else cut("...", room)


def stubs_within(entries: Sequence[Entry], values: str, room: int) -> str | None:
    """None if they do not fit. It renders them only if they might."""
    least = 0
    for entry in entries:
        # Half, since a stub has \n for \r\n.
        least += len(f"def {entry.helper}() -> X:") + len(entry.spec.description.strip()) // 2
        if least > room:
            return None
    text = render_stubs([entry.spec for entry in entries], values)
    return text if len(text) <= room else None


def signatures_within(entries: Sequence[Entry], values: str, room: int) -> str | None:
    lines = []
    for entry in entries:
        lines.append(signature(entry.spec, values))
        if (room := room - len(lines[-1]) - 1) < -1:
            return None
    return "\n".join(lines)


def cut_stub(entry: Entry, values: str, room: int) -> str:
    """For one that is too long. The function comes before its types, and each keeps its start."""
    whole = render_stubs([entry.spec], values)
    types, _, rest = f"\n{whole}".partition(f"\ndef {entry.helper}(")
    function, types = f"def {entry.helper}({rest}", types.strip()
    note = f"# This stub has {len(whole):,} characters, so it is cut."
    room -= len(note) + 4
    function = cut(function, max(room // 2, room - len(types)))
    return "\n\n".join(filter(None, [note, function, cut(types, room - len(function))]))
