"""As much of a catalogue as fits in a prompt, where its stubs do not."""

from __future__ import annotations

from .finder import Finder
from .fitting import cut, listed, signatures_within

# Less than this after a heading shows no name worth reading.
_LEAST_FOR_NAMES = 60


def overview(finder: Finder, values: str, room: int) -> str:
    """Signatures, or else names by group, or else only the groups."""
    return (
        signatures_within(finder.entries, values, room)
        or _names_by_group(finder, room)
        or cut(f"Groups: {finder.counted_groups(room - len('Groups: '))}", room)
    )


def _names_by_group(finder: Finder, room: int) -> str | None:
    """Each group has an equal share of the room, and what a small one leaves goes to the others."""
    starts = {heading: f"{heading} ({len(members)}): " for heading, members in finder.groups.items()}
    room -= sum(len(start) + 1 for start in starts.values()) - 1
    names = {heading: [entry.helper for entry in members] for heading, members in finder.groups.items()}
    sizes = {heading: len(", ".join(helpers)) for heading, helpers in names.items()}
    lists: dict[str, str] = {}
    for heading in sorted(names, key=sizes.__getitem__):
        share = room // (len(names) - len(lists))
        if share < min(sizes[heading], _LEAST_FOR_NAMES):
            return None
        lists[heading] = listed(names[heading], share)
        room -= len(lists[heading])
    return "\n".join(start + lists[heading] for heading, start in starts.items())
