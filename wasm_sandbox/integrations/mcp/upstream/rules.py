"""A server's allow, deny and approval lists."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Rules:
    """Each list holds names or globs. A tool is given as its `names`: the server's for it, and the code's."""

    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()
    approval: Sequence[str] = ()

    def offers(self, names: Sequence[str]) -> bool:
        return (self.allow is None or _matches(self.allow, names)) and not _matches(self.deny, names)

    def needs_approval(self, names: Sequence[str]) -> bool:
        return _matches(self.approval, names)

    def unmatched(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """Each list's name and entry that matches none of the names."""
        lists = {"allow": self.allow or (), "deny": self.deny, "approval": self.approval}
        return [(key, entry) for key, entries in lists.items() for entry in entries if not _matches([entry], names)]


def _matches(entries: Iterable[str], names: Sequence[str]) -> bool:
    patterns = (entry.strip().casefold() for entry in entries)
    return any(
        name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in map(str.casefold, names)
    )
