"""Finds a reply's marks, programs and JSON objects in one pass, so that none is taken from inside another."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from .effort import Effort, TooTangled
from .fences import FENCE, Block, block_at
from .marks import MARK, Mark, mark_at, marks_in
from .source import LANGUAGES, replace_literals

_START = rf"""(?P<mark>{MARK})|(?P<fence>{FENCE})|(?P<object>\{{\s*")|(?P<span>(?<!`)`[^`\n]{{1,200}}`(?!`))"""
_PROTOCOL_FIELD = r"""(?i)\b(?:type|action)["']?\s*:\s*["'](?:code|final)|"language"\s*:\s*"\w+"\s*,\s*"code"\s*:"""
_REASONING_FENCES = ("think", "thinking", "thought", "reasoning")
_decoder = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class JsonObject:
    start: int
    end: int
    # Good for its shape only: each escape in a string reads as "__".
    outline: dict[str, Any]


@dataclass(frozen=True)
class BrokenJson:
    start: int
    end: int
    problem: str


# Only blocks that hold a program are pieces.
Piece = Block | JsonObject | BrokenJson


class Scanner:
    """Yields the pieces and the marks, in order. A mark in a string or comment of a whole piece is only text."""

    def __init__(self, text: str) -> None:
        self._text = text
        # Whatever an escape means, it does not end its string.
        self._without_escapes = re.sub(r"(?s)\\.", "__", text)
        self._effort = Effort(len(text))
        self._position = 0
        self._after_last_mark = 0
        # The end of the block that is being shown, such as output or Markdown. Fences within it open nothing.
        self._shown_until = 0
        # Whether that block is an example, such as a shell command, and not just a fence around an object.
        self._shows_an_example = False
        # Up to here, a mark may be the content of something broken or shown.
        self._unsure_until = 0
        self._unsure_openings = 0

    def __iter__(self) -> Iterator[Piece | Mark]:
        starts = re.compile(_START)
        while found := starts.search(self._text, self._position):
            self._position = found.end()
            if found["mark"]:
                yield from self._mark(found)
            elif found["object"]:
                piece = self._object(found.start())
                if not (self._shows_an_example and piece.start < self._shown_until):
                    yield piece
            elif found["span"]:
                self._span(found)
            elif found.start() >= self._shown_until:
                yield from self._block(found)

    def _is_first(self, start: int) -> bool:
        """Whether nothing has been said since the start, or since the last mark."""
        return start - self._after_last_mark < 100 and not self._text[self._after_last_mark : start].strip()

    def _doubt_marks_until(self, end: int) -> None:
        self._unsure_until, self._unsure_openings = max(self._unsure_until, end), 0

    def _mark(self, found: re.Match[str]) -> Iterator[Mark]:
        self._effort.spend(200)
        mark = mark_at(self._text, *found.span(), is_after_a_mark=self._is_first(found.start()))
        if mark is None:
            return
        yield replace(mark, is_sure=False) if mark.start < self._unsure_until else mark
        self._after_last_mark = mark.end
        if mark.opens:
            self._unsure_openings += 1
        elif self._unsure_openings:
            self._unsure_openings -= 1
        else:
            # The fence or string was left open in the reasoning that ends here.
            self._shown_until = self._unsure_until = 0

    def _span(self, found: re.Match[str]) -> None:
        """Skips inline code that is about marks. Any other may hold an object, or be two stray backticks."""
        code = found[0][1:-1]
        marks = list(marks_in(code))
        self._effort.spend(200 * len(marks))
        first = marks[0] if marks else None
        is_a_section = first and first.start == 0 and first.opens and any(mark.end == len(code) for mark in marks)
        if not (is_a_section or (first and not any(marks_in(replace_literals(code, "python", " "))))):
            self._position = found.start() + 1

    def _object(self, start: int) -> JsonObject | BrokenJson:
        try:
            outline, self._position = _decoder.raw_decode(self._without_escapes, start)
        except json.JSONDecodeError as error:
            reached = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            # An error also counts the lines before it.
            self._effort.spend(200 + reached - start + start // 32)
            self._doubt_marks_until(reached)
            return BrokenJson(start, self._position, f"its JSON is broken or cut off ({error})")
        except (RecursionError, ValueError):
            raise TooTangled("its JSON is nested too deeply, or holds a huge number") from None
        return JsonObject(start, self._position, outline)

    def _block(self, found: re.Match[str]) -> Iterator[Block | Mark]:
        if (block := block_at(self._text, found.start(), found[0], self._effort)) is None:
            return
        self._effort.spend(len(block.content))
        holds_an_opening = any(
            inner[1].startswith(found[0]) for inner in re.finditer(rf"(?m)^ {{0,3}}({FENCE})\w", block.content)
        )
        if block.tag in _REASONING_FENCES:
            yield Mark(block.start, found.end(), "fence", opens=True)
            # Where a draft has a fence of the same length, the section's end is unknown.
            if block.is_closed and not holds_an_opening:
                yield Mark(block.end, block.end, "fence", opens=False)
                self._position = self._after_last_mark = block.end
        elif not self._is_program(block):
            if block.is_closed and (block.tag or not holds_an_opening):
                self._shown_until, self._shows_an_example = block.end, _is_an_example(block)
                self._doubt_marks_until(block.end)
        elif block.is_closed and not _runs_past_its_section(block, found[0]):
            self._position = block.end
            yield block
        else:
            self._doubt_marks_until(len(self._text))
            yield replace(block, end=found.end(), is_closed=False)

    def _is_program(self, block: Block) -> bool:
        content = block.content.strip() if block.is_closed else self._text[block.end : block.end + 200].strip()
        if not block.is_closed:
            content = content.removeprefix(block.tag).lstrip()
        if content.startswith("{") and re.search(_PROTOCOL_FIELD, content):
            return False
        if block.tag:
            return block.tag in LANGUAGES
        # A fence with no language, among prose, is more likely to show output than to be code.
        if not self._is_first(block.start) or re.match(MARK, content) or _is_json_object(content):
            return False
        return not block.is_on_one_line or ("(" in content and block.end == len(self._text))


def _is_an_example(block: Block) -> bool:
    if block.tag in ("markdown", "md"):
        return True
    may_hold_the_reply = not block.tag or block.tag.startswith("json")
    return not may_hold_the_reply and not block.content.lstrip().startswith(("{", "["))


def _runs_past_its_section(block: Block, fence: str) -> bool:
    """Whether a draft's fence was left open, so that the block takes in the mark that ends the reasoning."""
    if not re.search(MARK, block.content):
        return False
    if re.search(rf"{MARK}[ \t]*{fence[:3]}\w+\n", block.content):
        return True
    bare = replace_literals(block.content, block.tag, " ")
    first = next(marks_in(bare), None)
    return fence in bare or (first is not None and not first.opens)


def _is_json_object(content: str) -> bool:
    try:
        return isinstance(_decoder.decode(content), dict)
    except (RecursionError, ValueError):
        return False
