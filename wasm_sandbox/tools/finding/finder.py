"""Answers questions about one catalogue's tools. It knows no others, so it cannot name another user's."""

from __future__ import annotations

import re
from functools import cached_property

from python_wasm.runner.protocol import MAX_QUERY_CHARACTERS

from .entry import Entry
from .fitting import cut, cut_stub, listed, signatures_within, stubs_within
from .groups import grouped
from .nearest import Spellings
from .ranking import Ranking
from .words import stem, words

MAX_ANSWER_CHARACTERS = 6000
_ROOM_FOR_THE_REST = 600
_ROOM_FOR_STUBS = MAX_ANSWER_CHARACTERS - _ROOM_FOR_THE_REST
_BEST_MATCHES = 5
_MAX_NAMED = 20
_BETWEEN_NAMES = re.compile(r"""[\s,;|()\[\]"'`\uff0c\u3001]+""")


class Finder:
    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries

    @cached_property
    def groups(self) -> dict[str, list[Entry]]:
        return grouped(self.entries)

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(self.entries)

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(entry.helper for entry in self.entries)

    @cached_property
    def _by_name(self) -> dict[str, Entry]:
        """An exact name wins over one in another style."""
        loosely = {"".join(entry.name_words): entry for entry in reversed(self.entries) if entry.name_words}
        return loosely | {name: entry for entry in self.entries for name in (entry.helper, entry.spec.name)}

    @cached_property
    def _headings(self) -> dict[str, str]:
        return {_key(heading): heading for heading in self.groups} | {heading: heading for heading in self.groups}

    def counted_groups(self, room: int) -> str:
        return listed([f"{heading} ({len(members)})" for heading, members in self.groups.items()], room)

    def search(self, query: str, values: str) -> str:
        if not self.entries:
            return "# There are no tools to search."
        query = query[:MAX_QUERY_CHARACTERS].replace("\ufeff", "").strip()
        if not query:
            return self._with_groups("# Search for a few words, a tool's name or a group's.")
        named, is_only_names = self._named(query)
        if heading := self._headings.get(query) or self._headings.get(_key(query)):
            return self._group(heading, named, query, values)
        matches = list(dict.fromkeys([*named, *self._ranking.matches(query)]))
        if not matches:
            near = self._spellings.nearest(query)
            return self._with_groups("# No tool matches." + f" The nearest names: {', '.join(near)}." * bool(near))
        return _best(matches, len(named) if is_only_names else max(len(named), _BEST_MATCHES), values)

    def _named(self, query: str) -> tuple[list[Entry], bool]:
        """The tools that the query names, and whether it holds nothing else."""
        if whole := self._tool_named(query):
            return [whole], True
        parts = {part: self._tool_named(part) for part in _BETWEEN_NAMES.split(query) if part}
        is_only_names = bool(parts) and all(parts.values())
        # In a sentence, `search` is a word, even if a tool has that name.
        named = [entry for part, entry in parts.items() if entry and (is_only_names or len(words(part)) > 1)]
        return list(dict.fromkeys(named)), is_only_names

    def _tool_named(self, name: str) -> Entry | None:
        return self._by_name.get(name) or self._by_name.get("".join(words(name.removeprefix("tools."))))

    def _group(self, heading: str, named: list[Entry], query: str, values: str) -> str:
        members = self.groups[heading]
        shown = dict.fromkeys([*named, *members])
        others = [entry for entry in self._ranking.matches(query) if entry not in shown]
        if stubs := stubs_within(list(shown), values, _ROOM_FOR_STUBS):
            return stubs + _more(others)
        first = f"{_stubs(named, values, _ROOM_FOR_STUBS // 2)[0]}\n\n" if named else ""
        title = f"{first}# The group {heading} has {len(members)} tools. Search for names to get their stubs.\n"
        room = _ROOM_FOR_STUBS - len(title)
        lines = signatures_within(members, values, room) or f"# {listed([item.helper for item in members], room - 2)}"
        return title + lines + _more(others)

    def _with_groups(self, text: str) -> str:
        return f"{text}\n# Groups: {self.counted_groups(1500)}"


def _key(heading: str) -> str:
    return stem("".join(words(heading)))


def _best(matches: list[Entry], most: int, values: str) -> str:
    text, count = _stubs(matches[: min(most, _MAX_NAMED)], values, _ROOM_FOR_STUBS)
    return text + _more(matches[count:])


def _stubs(entries: list[Entry], values: str, room: int) -> tuple[str, int]:
    """Of as many as fit, from the first on, and their number."""
    if text := stubs_within(entries, values, room):
        return text, len(entries)
    count = 0
    while longer := stubs_within(entries[: count + 1], values, room):
        text, count = longer, count + 1
    return text or cut_stub(entries[0], values, room), max(count, 1)


def _more(entries: list[Entry]) -> str:
    if not entries:
        return ""
    start = f"\n\n# {len(entries)} more {'matches' if len(entries) == 1 else 'match'}: "
    return cut(start + listed([entry.helper for entry in entries], 400), _ROOM_FOR_THE_REST)
