"""The names that are nearest to a misspelt one."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from difflib import SequenceMatcher

from python_wasm.runner.protocol import MAX_NAME_CHARACTERS

from .words import words

# Comparing two names well takes quadratic time, so only so many are, and only so much of each.
_SHORTLIST = 12
_COMPARED_CHARACTERS = 64
_LEAST_LIKENESS = 0.72
_CLOSE_TO_THE_BEST = 0.06


def _pairs(name: str) -> frozenset[str]:
    return frozenset(f" {word} "[at : at + 2] for word in words(name) for at in range(len(word) + 1))


def _likeness(one: str, other: str) -> float:
    """From 0 to 1. The style of a name and the order of its words hardly count."""
    first, second = words(one), words(other)
    return max(_ratio(first, second), 0.95 * _ratio(sorted(first), sorted(second)))


def _ratio(first: list[str], second: list[str]) -> float:
    one, other = ("".join(parts)[-_COMPARED_CHARACTERS:] for parts in (first, second))
    return SequenceMatcher(None, one, other).ratio()


class Spellings:
    def __init__(self, names: Iterable[str]) -> None:
        self._pairs = {name: _pairs(name) for name in names}

    def nearest(self, name: str, most: int = 3) -> list[str]:
        """The best first, and none that is far off."""
        name = name[:MAX_NAME_CHARACTERS]
        if not (wanted := _pairs(name)):
            return []
        shared = {known: len(pairs & wanted) / (len(pairs) + len(wanted)) for known, pairs in self._pairs.items()}
        shortlist = heapq.nlargest(_SHORTLIST, shared, key=shared.__getitem__)
        scores = {known: max(_likeness(name, known), _as_ending(name, known)) for known in shortlist if shared[known]}
        least = max(_LEAST_LIKENESS, max(scores.values(), default=0) - _CLOSE_TO_THE_BEST)
        return [known for known in heapq.nlargest(most, scores, key=scores.__getitem__) if scores[known] >= least]


def _as_ending(name: str, known: str) -> float:
    """Models leave out a server's prefix: `create_issue` for `github_create_issue`."""
    parts = words(name)
    return 0.9 if len(parts) > 1 and words(known)[-len(parts) :] == parts else 0
