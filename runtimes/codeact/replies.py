"""Reads a model's reply in the CodeAct protocol, as models really write it, in linear time."""

from __future__ import annotations

import json
import re
import textwrap
from dataclasses import dataclass
from typing import Any

_OBJECT_START = re.compile(r'\{\s*"')
_CODE_FENCE = re.compile(
    r"^[ \t]*(`{3,})[ \t]*(python3?|py|javascript|js|ecmascript)?[ \t]*\n", re.IGNORECASE | re.MULTILINE
)
_MEANT_AS_PROTOCOL = re.compile(r"""["']type["']\s*:\s*["'](code|final)\b|^\s*(```\w*\s*)?\{""", re.IGNORECASE)
_END_OF_THOUGHT = re.compile(r"^</think>|</think>$", re.MULTILINE)
_LOOKS_LIKE_AN_ACTION = re.compile(r"""\btype["']?\s*:\s*["'](code|final)["']|<tool_call>""")
# The names that models give a language, each with the name that an executor has for it.
LANGUAGES = dict.fromkeys(("python", "python3", "py"), "python") | dict.fromkeys(
    ("javascript", "js", "ecmascript"), "javascript"
)
# Each failure costs time in proportion to the reply's length.
_MAX_FAILURES = 32
_decoder = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class Code:
    language: str
    code: str

    @property
    def runs_as(self) -> str:
        """An executor's name for the language, or "" if it has none."""
        return LANGUAGES.get(self.language or "python", "")


@dataclass(frozen=True)
class Final:
    output: str


@dataclass(frozen=True)
class Broken:
    problem: str


Action = Code | Final | Broken


def parse_reply(reply: str) -> Action:
    text = reply.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    # Some chat templates write the opening tag themselves.
    if text.startswith("<think>") or _END_OF_THOUGHT.search(text):
        text = (
            _END_OF_THOUGHT.split(text, 1)[1].strip() if _END_OF_THOUGHT.search(text) else text.partition("</think>")[2]
        )
    if not text:
        return Broken("it is empty")
    start, action, problem = _first_object(text)
    fence_start, fenced = _first_fence(text)
    if fenced and fence_start < start:
        if sum(bool(found[2]) for found in _CODE_FENCE.finditer(text)) > 1:
            return Broken("it has several code blocks, where only one can be run")
        return fenced
    if action:
        return action
    if (problem and _MEANT_AS_PROTOCOL.search(text)) or _LOOKS_LIKE_AN_ACTION.search(text):
        return Broken(problem or "it is not valid JSON, or its object lies inside another")
    return Broken("it is not valid JSON") if text[0] == "{" and "}" not in text else Final(text)


def _first_object(text: str) -> tuple[int, Action | None, str | None]:
    position, failures, problem = 0, 0, None
    while failures < _MAX_FAILURES and (found := _OBJECT_START.search(text, position)):
        try:
            value, position = _decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            position, failures, problem = (
                found.end(),
                failures + 1,
                problem or f"its JSON is broken or cut off ({error})",
            )
        except (RecursionError, ValueError):
            return len(text), None, "its JSON is nested too deeply, or holds a huge number"
        else:
            if action := _action({key.lower(): item for key, item in value.items()}):
                return found.start(), action, None
    return len(text), None, problem


def _action(fields: dict[str, Any]) -> Action | None:
    kind = str(fields.get("type") or fields.get("action") or "").strip().lower()
    if not kind and "code" in fields and str(fields.get("language")).lower() in LANGUAGES:
        kind = "code"
    if not kind and fields.keys() == {"code"} and re.search(r"[(=\n]", str(fields["code"])):
        return Broken('it has no "type"')
    if kind == "code":
        code = fields.get("code")
        if not isinstance(code, str) or not code.strip():
            return Broken('its "code" is missing, empty or not a string')
        start, fenced = _first_fence(code.strip())
        if isinstance(fenced, Code) and not start:
            code = fenced.code
        elif code.lstrip("\n").startswith(" "):
            code = textwrap.dedent(code)
        return Code(str(fields.get("language") or "python").strip().lower(), code)
    if kind == "final":
        if (output := fields.get("output")) is None:
            return Broken('its "output" is missing')
        return Final(output if isinstance(output, str) else json.dumps(output, ensure_ascii=False))
    return (
        Broken('its "type" is neither "code" nor "final"')
        if kind.startswith("final") or (kind and fields.keys() & {"code", "output"})
        else None
    )


def _first_fence(text: str) -> tuple[int, Action | None]:
    # A fence with no language, among prose, is more likely to show output than to be code.
    opening = next((found for found in _CODE_FENCE.finditer(text) if found[2] or not found.start()), None)
    if opening is None or text[opening.end() :].lstrip().startswith("{"):
        return 0, None
    closing = re.compile(rf"^[ \t]*{opening[1][:16]}+[ \t]*$", re.MULTILINE).search(text, opening.end())
    end = closing.start() if closing else len(text.rstrip("`"))
    if end == len(text):
        return opening.start(), Broken("its code block is cut off")
    return opening.start(), Code((opening[2] or "python").lower(), textwrap.dedent(text[opening.end() : end]))
