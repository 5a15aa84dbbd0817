"""Orders tools by how well they match a query's words. Rare words count most, as in BM25."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict

from .entry import Entry
from .words import stem, terms

_MAX_TERMS = 40
_MAX_COMPLETIONS = 8
_LEAST_PREFIX = 4
# What a term counts for, when it only resembles the query's.
_RESEMBLING = 0.6
# A match that scores less than this share of the best one is noise.
_LEAST_SHARE = 0.3
_FILLERS = frozenset(terms("a an and are at by can do for from how i in is it me my of on or that the to tool with"))
_ALIKE = [
    {stem(word) for word in line.split()}
    for line in (
        "add create make new",
        "delete remove",
        "change edit modify set update",
        "fetch get read retrieve show",
        "find lookup query search",
    )
]


class Ranking:
    def __init__(self, entries: list[Entry]) -> None:
        self._count = len(entries)
        self._holders: dict[str, list[Entry]] = {}
        for entry in entries:
            for term in entry.weights:
                self._holders.setdefault(term, []).append(entry)
        self._terms = sorted(self._holders)

    def matches(self, query: str) -> list[Entry]:
        """The best first."""
        asked = list(dict.fromkeys(terms(query)))
        asked = ([term for term in asked if term not in _FILLERS] or asked)[:_MAX_TERMS]
        totals: dict[Entry, float] = defaultdict(float)
        hits: dict[Entry, int] = defaultdict(int)
        for term in asked:
            for entry, score in self._scores(term).items():
                totals[entry] += score
                hits[entry] += 1
        for entry in totals:
            # It is better to match all of the query, and with all of one's name.
            of_name = len(entry.name_terms.intersection(asked)) / (len(entry.name_terms) or 1)
            totals[entry] *= math.sqrt(hits[entry]) * (1 + of_name / 4)
        least = _LEAST_SHARE * max(totals.values(), default=0)
        return sorted((entry for entry in totals if totals[entry] >= least), key=lambda entry: -totals[entry])

    def _scores(self, asked: str) -> dict[Entry, float]:
        scores: dict[Entry, float] = {}
        for term in [asked, *self._resembling(asked)]:
            worth = min(self._rarity(term), self._rarity(asked)) * (1 if term == asked else _RESEMBLING)
            for entry in self._holders.get(term, ()):
                scores[entry] = max(scores.get(entry, 0), worth * entry.weights[term])
        return scores

    def _rarity(self, term: str) -> float:
        return math.log((self._count + 1) / (len(self._holders.get(term, ())) + 0.5))

    def _resembling(self, term: str) -> list[str]:
        """Its synonyms, and its longer and shorter forms: `repo` and `repository`."""
        found = [other for alike in _ALIKE if term in alike for other in sorted(alike)]
        if len(term) >= _LEAST_PREFIX and not term.isdecimal():
            at = bisect_left(self._terms, term)
            found += [other for other in self._terms[at : at + _MAX_COMPLETIONS] if other.startswith(term)]
            found += [term[:size] for size in range(_LEAST_PREFIX, min(len(term), 2 * _LEAST_PREFIX))]
        return [other for other in found if other != term]
