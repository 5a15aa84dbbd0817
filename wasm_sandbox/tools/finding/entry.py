"""What is worked out once for each tool, so that it can be found."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ..call import ToolSpec
from ..names import identifier
from ..validation import shapes
from .words import terms, words

_NAME, _GROUP, _SUMMARY, _PARAMETER, _DETAIL = 4.0, 2.5, 2.0, 1.2, 0.8
_SUMMARY_CHARACTERS = 200
_READ_CHARACTERS = 4000


class Entry:
    def __init__(self, spec: ToolSpec, group: str | None) -> None:
        self.spec = spec
        self.group = group
        self.helper = identifier(spec.name)

    @cached_property
    def name_words(self) -> list[str]:
        return words(self.spec.name)

    @cached_property
    def name_terms(self) -> frozenset[str]:
        return frozenset(terms(self.spec.name))

    @cached_property
    def weights(self) -> dict[str, float]:
        """Each term, by the most telling place that it is in."""
        description, parameters = self.spec.description.strip(), shapes.properties(self.spec.parameters)
        places = [
            (_DETAIL, " ".join(_details(self.spec, parameters))),
            (_DETAIL, description),
            (_PARAMETER, " ".join(parameters)),
            (_SUMMARY, description[:_SUMMARY_CHARACTERS].partition("\n")[0]),
            (_GROUP, self.group or ""),
            (_NAME, self.spec.name),
        ]
        return {term: weight for weight, text in places for term in terms(text[:_READ_CHARACTERS])}


def _details(spec: ToolSpec, parameters: dict[str, Any]) -> Iterator[str]:
    for root, schema in [*((spec.parameters, item) for item in parameters.values()), (spec.returns or {},) * 2]:
        for part in shapes.parts(root, schema):
            yield str(part.get("description", ""))
            for key in ("enum", "properties"):
                if isinstance(listed := part.get(key), list | dict):
                    yield from map(str, listed)
