"""Puts tools under headings: the group that each was given, or else a word that its name shares with others."""

from __future__ import annotations

from collections import Counter
from itertools import takewhile

from .entry import Entry
from .words import stem

_REST = "other"
# A heading should say what its tools are about, and these say only what is done.
_VERBS = frozenset(
    """add all by cancel check create delete do edit fetch find get is list load look lookup make new post put query
    read remove run save search send set show up update write""".split()  # noqa: SIM905
)


def grouped(entries: list[Entry]) -> dict[str, list[Entry]]:
    """The groups that were given come first, then the largest."""
    loose = [entry for entry in entries if entry.group is None]
    columns = zip(*(entry.name_words for entry in loose), strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    subjects = {entry: _subject(entry.name_words, shared) for entry in loose}
    counts = Counter(map(stem, subjects.values()))
    # Where only the shared start has company, as with `shop_1` and `shop_2`, that is the heading.
    rest = "_".join(loose[0].name_words[:shared]) if shared and len(loose) > 1 else _REST
    given = {entry.group: entry.group for entry in entries if entry.group is not None}
    headings = {stem(group.casefold()): group for group in given}
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        if (heading := entry.group) is None:
            key = stem(subject := subjects[entry])
            heading = headings.setdefault(key, subject) if key in headings or (key and counts[key] > 1) else rest
        groups.setdefault(heading, []).append(entry)
    return dict(sorted(groups.items(), key=lambda item: (item[0] not in given, item[0] == rest, -len(item[1]))))


def _subject(name_words: list[str], shared: int) -> str:
    return next((word for word in name_words[shared:] if word not in _VERBS and not word.isdecimal()), "")
