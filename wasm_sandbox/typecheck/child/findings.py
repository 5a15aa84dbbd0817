"""What the check reports, and what the two sides of it agree on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# Code that uses any of these can make or change global names that its text does not show.
DYNAMIC_NAMES = frozenset({"exec", "eval", "globals", "locals", "vars", "dir", "__import__", "__builtins__"})
DYNAMIC_ATTRIBUTES = frozenset({"__globals__", "f_globals", "f_locals", "modules", "import_module", "global_enum"})
DYNAMIC_MODULES = frozenset({"builtins", "__main__", "gettext", "mock", "unittest.mock", "inspect"})


class Finding(NamedTuple):
    line: int
    message: str
    # It does not hold in a session that has one of these names,
    unless_defined: Sequence[str] = ()
    # or in which one of these is more than plain data.
    unless_code: Sequence[str] = ()

    def holds(self, session: Mapping[str, str]) -> bool:
        is_defined = any(name in session for name in self.unless_defined)
        return not is_defined and all(session.get(name) != "code" for name in self.unless_code)


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    folded = {choice.casefold(): choice for choice in choices}
    return next((folded[match] for match in get_close_matches(name[:200].casefold(), folded, 1, cutoff)), None)


def suggestion(name: str, choices: Iterable[str]) -> str:
    return f" Did you mean {match!r}?" if (match := nearest(name, choices)) else ""


def listed(items: Iterable[str], most: int = 20) -> str:
    shown = [item[:100] for item in items]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))
