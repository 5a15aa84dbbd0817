"""A server's allow, deny and approval lists."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple


class Names(NamedTuple):
    """Of one tool, or of many."""

    own: Sequence[str]
    # In the code, where they start with the server's name.
    functions: Sequence[str] = ()


@dataclass(frozen=True)
class Rules:
    """Each list holds names or globs."""

    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()
    approval: Sequence[str] = ()

    def offers(self, names: Names) -> bool:
        is_allowed = self.allow is None or any(_allows(entry, names) for entry in self.allow)
        return is_allowed and not any(_guards(entry, names) for entry in self.deny)

    def needs_approval(self, names: Names) -> bool:
        return any(_guards(entry, names) for entry in self.approval)

    def unmatched(self, names: Names) -> list[tuple[str, str]]:
        """Each list's name and entry that matches none of the names."""
        lists = [
            ("allow", self.allow or (), _allows),
            ("deny", self.deny, _guards),
            ("approval", self.approval, _guards),
        ]
        return [(key, entry) for key, entries, matches in lists for entry in entries if not matches(entry, names)]


def _allows(entry: str, names: Names) -> bool:
    """No glob is tried on a function's name, or `read*` would allow every tool of a server named readwise."""
    return _matches(entry, names.own) or entry.strip().casefold() in map(str.casefold, names.functions)


def _guards(entry: str, names: Names) -> bool:
    return _matches(entry, [*names.own, *names.functions])


def _matches(entry: str, names: Iterable[str]) -> bool:
    pattern = entry.strip().casefold()
    return any(name == pattern or fnmatchcase(name, pattern) for name in map(str.casefold, names))
