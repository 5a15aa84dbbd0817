"""Reads one fenced block: by CommonMark where it is CommonMark, and otherwise as models write it."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from .effort import Effort
from .source import LANGUAGES, language_name

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock

FENCE = r"`{3,}|~{3,}"
# What may stand before a fence on its line: indentation, and the marks of quotes and list items.
_CONTAINERS = re.compile(r"(?:\A|\n)([ \t]*)((?:> ?|(?:[-*+]|\d{1,9}[.)]) {1,4}){0,3} *)\Z")
_TAG = re.compile(r"[ \t]*+(?:\{\.?([a-z]++)\}|([\w.+#-]++)(?::[\w./-]++)?(?![^\s`~]))?[ \t]*", re.IGNORECASE)
_ATTRIBUTES = re.compile(
    r"(?:title|filename|linenums|hl_lines)=\S.*|showLineNumbers|copy|\{[\d, -]*\}|[\w./-]+\.(?:py|js)"
)
_STARTS_LIKE_CODE = re.compile(r"[(=]|^(?:import|from) ")
_FIRST_WINDOW = 500


@dataclass(frozen=True)
class Block:
    start: int
    end: int
    # The language that follows the fence, or "".
    tag: str
    content: str
    is_closed: bool = True
    is_on_one_line: bool = False


def block_at(text: str, start: int, fence: str, effort: Effort) -> Block | None:
    """The block that the fence at `start` opens, if it opens one. One that never closes ends at its fence."""
    after = start + len(fence)
    line_end = _end_of_line(text, after)
    effort.spend(_FIRST_WINDOW + (line_end - after) // 8)
    named = _TAG.match(text, after, line_end)
    assert named
    tag = language_name(named[1] or named[2] or "")
    if (closing := text.find(fence, after, line_end)) >= 0:
        code = text[named.end() if tag in LANGUAGES else after : closing].strip()
        tag = tag if tag in LANGUAGES else ""
        return Block(start, closing + len(fence), tag, code, is_on_one_line=True) if code else None

    rest = text[named.end() : line_end].strip()
    effort.spend(len(rest))
    containers = _CONTAINERS.search(text[max(0, start - 60) : start])
    first_line = rest if tag in LANGUAGES and not _ATTRIBUTES.fullmatch(rest) else ""
    if rest and not (tag and containers) and not _STARTS_LIKE_CODE.search(first_line):
        return None  # a sentence about fences
    indent, marks = containers.groups() if containers else ("", "")
    body = _by_commonmark(text, line_end + 1, len(indent), marks, fence, effort)
    if (body := body or _loosely_closed(text, line_end + 1, fence, effort)) is None:
        return Block(start, after, tag, "", is_closed=False)
    content, end = body
    return Block(start, end, tag, f"{first_line}\n{content}" if first_line else unindented(content))


def unindented(code: str) -> str:
    return textwrap.dedent(code) if code.lstrip("\n").startswith((" ", "\t")) else code


def _by_commonmark(
    text: str, start: int, indent: int, containers: str, fence: str, effort: Effort
) -> tuple[str, int] | None:
    """The content that begins at `start`, and where its closing fence ends.

    The parser gets one block at a time, since a fence left open in reasoning would spoil the rest of the document.
    """
    parser, size = _parser(), _FIRST_WINDOW
    while True:
        window = text[start : _end_of_line(text, start + size)]
        # A line costs the parser far more than a character does.
        effort.spend(len(window) // 2 + 4 * window.count("\n"))
        outdented = re.sub(rf"(?m)^[ \t]{{1,{indent}}}", "", window) if indent else window
        tokens = parser.block.parse(f"{containers}{fence}\n{outdented}\n", parser, {}, []) or []
        token = next((token for token in tokens if token.type == "fence"), None)
        if token is None or token.map is None:
            return None
        count = token.content.count("\n")
        if token.map[1] == count + 2:
            lines = window.split("\n", count + 1)[: count + 1]
            # CommonMark takes the fence's indentation off each line, which breaks code that has less.
            content = token.content if containers else "".join(line + "\n" for line in lines[:-1])
            return content, start + sum(map(len, lines)) + count
        if count <= window.count("\n") or start + len(window) >= len(text):
            return None
        size = 4 * max(size, len(window))


def _loosely_closed(text: str, start: int, fence: str, effort: Effort) -> tuple[str, int] | None:
    """The same, where the closing fence ends the last line of code, or has prose after it."""
    effort.spend(max(0, len(text) - start))
    for found in re.compile(FENCE).finditer(text, start):
        effort.spend(20)
        after = text[found.end() : found.end() + 1]
        starts_line = text[max(0, found.start() - 60) : found.start()].rstrip(" \t").endswith("\n")
        if found[0].startswith(fence) and (after in ("", "\n") or (starts_line and not after.isalnum())):
            return text[start : found.start()], found.end()
    return None


def _end_of_line(text: str, position: int) -> int:
    return end if (end := text.find("\n", position)) >= 0 else len(text)


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero").enable(["code", "fence", "blockquote", "list"])
    parser.block.ruler.before("code", "later_blocks", _skip_later_blocks)
    return parser


def _skip_later_blocks(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Only the block on the first line is wanted, and some runs of quotes take the parser quadratic time."""
    if line > 0:
        state.line = end
    return line > 0
