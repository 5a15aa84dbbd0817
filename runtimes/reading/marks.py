"""The marks that models put around their reasoning."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

_TAG = (
    r"(?:\w{1,12}:)?(?:(?:inner_|internal_)?(?:thinking|thoughts?|reasoning)(?:_process)?"
    r"|(?:inner|internal)_monologue|think|chain_of_thought|reason|analysis|reflection|scratchpad)"
)
_BRACKETED = "(?:think|thinking|(?-i:THOUGHT))"
_HARMONY = r"(?:<\|start\|>assistant)?<\|channel\|>"
# Each kind's opening and closing mark. Within a kind that has a `name`, only marks of the same name pair up.
_KINDS = {
    "tag": (rf"<(?P<name>{_TAG})(?:\s[^<>]{{0,200}})?(?<!/)>", rf"</(?P<name>{_TAG})\s{{0,8}}>"),
    "mistral": (rf"\[(?P<name>{_BRACKETED})\](?!\()", rf"\[/(?P<name>{_BRACKETED})\]"),
    "piped": (r"<\|think(?:ing)?\|>", r"<\|/think(?:ing)?\|>"),
    "kimi": ("◁think▷", "◁/think▷"),
    "openthinker": (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    "cohere": (r"<\|start_thinking\|>", r"<\|end_thinking\|>"),
    "gemma": (r"<\|channel>thought", r"<channel\|>"),
    "medgemma": ("<unused94>", "<unused95>"),
    # Any model may begin with these words, so they are a mark only if the closing one follows.
    "apriel": (r"\AHere are my reasoning steps:(?=(?s:.*?)\[BEGIN FINAL RESPONSE\])", r"\[BEGIN FINAL RESPONSE\]"),
    # The second forms are what is left when a server drops the special tokens.
    "harmony": (
        rf"{_HARMONY}analysis|\A(?-i:analysis(?=(?:We|I|The|User|Let|Need|First|Okay)\b))",
        rf"(?:<\|end\|>)?{_HARMONY}final(?: ?<\|constrain\|>\w{{1,20}})?<\|message\|>"
        r"|(?-i:assistantfinal)|<\|end\|>",
    ),
    "webui": (r"""<details\s{1,8}type=["']reasoning["'][^<>]{0,200}>""", "</details>"),
}
# These close other things too, so without an opening mark they mean nothing.
_COMMON_CLOSES = ("<|end|>", "</details>")
# Ordinary XML has these as well. Nothing in them runs, but they stay in an answer.
_COMMON_TAGS = ("reason", "analysis")
# So do these, unless they begin the reply.
_COMMON_LATER_TAGS = ("reasoning", "reflection", "thoughts")
# What stands on either side of a mark that is written about, as in "(</think>)".
_SURROUNDINGS = ("()", "**", "||", "\u201c\u201d")

_PATTERNS = [(kind, pattern, pattern == pair[0]) for kind, pair in _KINDS.items() for pattern in pair]
_ANY = "|".join(pattern.replace("?P<name>", "?:") for _, pattern, _ in _PATTERNS)
# The lookahead makes a search through plain text several times faster.
MARK = rf"(?i:(?=[<\[◁ah])(?:{_ANY}))"
# What some models put around the answer that follows their reasoning.
ANSWER_WRAPPING = (
    r"\A(?:<\|(?:begin_of_solution|START_RESPONSE|START_TEXT)\|>)"
    r"|(?:<\|(?:end_of_solution|END_RESPONSE|END_TEXT|return|end)\|>|\[END FINAL RESPONSE\](?:<\|end\|>)?)\Z"
)


@dataclass(frozen=True)
class Mark:
    start: int
    end: int
    # An opening and a closing mark belong together if this is the same.
    family: str
    opens: bool
    # Whether it stands as a model's own mark does, and not as one that is being written about.
    is_sure: bool = True
    # Whether, as a close with no open, it ends a section that the chat template opened.
    may_stand_alone: bool = False
    # Whether, as an open that is closed, it may begin an example or a part of an answer in XML.
    may_be_shown: bool = False


def mark_at(text: str, start: int, end: int, *, is_after_a_mark: bool = False) -> Mark | None:
    """The mark that `MARK` found there, or None if it is only mentioned: in quotes, or as in "the <think> tag"."""
    before, after = text[max(0, start - 40) : start], text[end : end + 12]
    is_quoted = before.endswith(("'", '"', "`")) and after[:1] == before[-1] and after[1:2] != before[-1]
    # A quote that follows a word ends a quotation, unless the word is a string's prefix.
    is_quoted = is_quoted and not re.search(r"(?:\w\w|[^\Wrfb]|[.!?)]).\Z", before)
    if is_quoted or (before.endswith(" ") and re.match(r" (?:tag|token|marker)s?\b", after)):
        return None
    if before[-1:].isalnum() and re.fullmatch("<[A-Z][a-z]+>", text[start:end]):
        return None  # a type, as in List<Thought>
    kind, opens, found = next(
        (kind, opens, found) for kind, pattern, opens in _compiled() if (found := pattern.match(text, start))
    )
    name = found.groupdict().get("name", "").lower()
    if opens:
        is_sure = is_after_a_mark or before.rstrip(" \t")[-1:] in ("", "\n", ".", "!", "?", "}", "`")
        is_sure = is_sure and not after.startswith((" is a ", " is the ", " and <", " or <"))
    else:
        is_sure = not (before.endswith(" ") and re.match(r"[ ,.;:)][^\n]|\.", after))
    is_introduced = before.rstrip().endswith(":") or before.endswith("\n    ")
    return Mark(
        start,
        end,
        f"{kind} {name}",
        opens,
        is_sure=is_sure and name not in _COMMON_TAGS and before[-1:] + after[:1] not in _SURROUNDINGS,
        may_stand_alone=not opens and found[0].lower() not in _COMMON_CLOSES,
        may_be_shown=not is_after_a_mark and (is_introduced or name in _COMMON_LATER_TAGS),
    )


def marks_in(text: str) -> Iterator[Mark]:
    return filter(None, (mark_at(text, *found.span()) for found in re.finditer(MARK, text)))


@cache
def _compiled() -> list[tuple[str, re.Pattern[str], bool]]:
    return [(kind, re.compile(pattern, re.IGNORECASE), opens) for kind, pattern, opens in _PATTERNS]
