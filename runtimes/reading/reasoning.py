"""Parts what a model said from what it only thought."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .effort import TooTangled
from .marks import ANSWER_WRAPPING, MARK, Mark, marks_in
from .pieces import Piece, Scanner


@dataclass(frozen=True)
class Section:
    start: int
    end: int
    # False if its marks may be the answer's own text. Nothing in it runs either way.
    is_sure: bool


@dataclass(frozen=True)
class Reading:
    text: str
    sections: list[Section]
    # The programs and objects outside every section.
    pieces: list[Piece]
    ends_in_reasoning: bool

    @property
    def said(self) -> str:
        """The text outside every section."""
        return _without(self.text, self.sections)

    @property
    def answer(self) -> str:
        """The text without what is surely reasoning."""
        sure = [section for section in self.sections if section.is_sure]
        return re.sub(ANSWER_WRAPPING, "", _without(self.text, sure)).strip() if sure else self.text


def read(reply: str) -> Reading:
    """Raises TooTangled."""
    text = reply.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    sections: list[Section] = []
    pieces: list[Piece] = []
    opening, depth, last_opening_end = None, 0, 0
    # The family of a section whose close may have been only part of a draft.
    maybe_open = None
    for item in Scanner(text):
        if not isinstance(item, Mark):
            if opening is None:
                pieces.append(item)
        elif opening is None:
            if item.opens:
                opening, depth, last_opening_end = item, 1, item.end
            elif item.may_stand_alone:
                # The chat template opened this section, or an earlier close was only part of the reasoning.
                sections.append(Section(0, item.end, item.is_sure or item.family == maybe_open))
                pieces.clear()
        elif item.family == opening.family and item.opens:
            # A model may repeat the mark that its template wrote.
            depth += bool(text[last_opening_end : item.start].strip())
            last_opening_end = item.end
        elif item.family == opening.family and (depth := depth - 1) == 0:
            sections.append(Section(opening.start, item.end, opening.is_sure and not opening.may_be_shown))
            maybe_open = opening.family if opening.is_sure and not item.is_sure else None
            opening = None
    if opening is not None:
        sections.append(Section(opening.start, len(text), opening.is_sure))
    return Reading(text, sections, pieces, ends_in_reasoning=opening is not None and opening.is_sure)


def answer_in(reply: str, *, asked: str = "") -> str:
    """A reply in prose, without its reasoning. It stays whole if it has none, or if `asked` names its marks."""
    if not (families := _families(reply)) or families & _families(asked):
        return reply
    try:
        reading = read(reply)
    except TooTangled:
        return reply
    return reading.answer if reading.answer != reading.text else reply


def ends_in_reasoning(reply: str) -> bool:
    try:
        return bool(_families(reply)) and read(reply).ends_in_reasoning
    except TooTangled:
        return True


def _families(text: str) -> set[str]:
    """The families of the marks in a text, wherever they stand."""
    written = {found[0] for found in re.finditer(MARK, text.removeprefix("\ufeff").lstrip())}
    # The word after it is what tells "analysis" as a mark from the word.
    return {mark.family for item in written for mark in marks_in(item + "We")}


def _without(text: str, sections: list[Section]) -> str:
    kept, position = [], 0
    for section in sorted(sections, key=lambda section: section.start):
        kept.append(text[position : section.start])
        position = max(position, section.end)
    return "".join([*kept, text[position:]]).strip()
