"""Reads the model's arguments, and forgives what models often do to them."""

from __future__ import annotations

import io
import re
import textwrap
import tokenize
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from wasm_sandbox._support import language_of

_OPENING_FENCE = re.compile(r"(`{3,}|~{3,})[ \t]*([\w+#.-]*)[ \t]*\r?\n")
_ONE_LINE_FENCE = re.compile(r"```(?!`)(?:(python|py|javascript|js) )?(.+)```", re.IGNORECASE)
_SETS_RESULT = re.compile(r"^result\b", re.MULTILINE)
_MOST_TO_TOKENIZE = 50_000
_NOT_CODE = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


class Malformed(Exception):
    """The message is for the model."""


class Program(NamedTuple):
    code: str
    language: str
    resets: bool


def read_program(arguments: Mapping[str, Any], languages: Sequence[str], *, may_reset: bool) -> Program:
    resets = may_reset and _is_true(arguments.get("reset"))
    code, language = arguments.get("code"), arguments.get("language") or ""
    if code is None and resets:
        code = ""
    if not (isinstance(code, str) and isinstance(language, str)):
        raise Malformed("code, and language if it is given, must be text")
    code, tag = _unfenced(code)
    if not language:
        language = tag if tag and language_of(tag) in languages else languages[0]
    language = language_of(language) or language
    if language == "python" and _ends_by_setting_result(code):
        # A hint would make the model run the code again, and repeat its tool calls.
        code += "\nresult"
    return Program(code, language, resets)


def _is_true(value: object) -> bool:
    if (text := str(value).strip().lower()) not in ("true", "false", "none", ""):
        raise Malformed("reset must be true or false")
    return text == "true"


def _unfenced(code: str) -> tuple[str, str]:
    """What a Markdown fence around the whole text holds, and its tag. No program starts as a fence does."""
    text = code.removeprefix("\ufeff").strip()
    if opening := _OPENING_FENCE.match(text):
        fence, body = opening[1], text[opening.end() :]
        if body.endswith(fence):
            is_indented = code.lstrip("\ufeff\r\n")[:1] in (" ", "\t")
            body = body.rstrip(fence[0])
            return textwrap.dedent(body) if is_indented else body, opening[2]
    if one_line := _ONE_LINE_FENCE.fullmatch(text):
        return one_line[2].strip(), one_line[1] or ""
    return code, ""


def _ends_by_setting_result(code: str) -> bool:
    """By tokens, since the host's Python may be too old to parse the code."""
    if len(code) > _MOST_TO_TOKENIZE or not _SETS_RESULT.search(code):
        return False
    statement: list[tokenize.TokenInfo] = []
    try:
        for token in tokenize.generate_tokens(io.StringIO(code, newline=None).readline):
            if token.type not in _NOT_CODE:
                has_ended = statement and statement[-1].type == tokenize.NEWLINE
                statement = [] if has_ended else statement
                statement.append(token)
    except (tokenize.TokenError, SyntaxError, SystemError, ValueError):
        return False
    words = [token.string for token in statement]
    is_assignment = words[:2] in (["result", "="], ["result", ":"]) and "=" in words and ";" not in words
    return is_assignment and statement[0].start[1] == 0
