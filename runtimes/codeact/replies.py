"""Decides what a reply in the CodeAct protocol asks for: code to run, a final answer, or neither."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from ..reading.effort import Effort, TooTangled
from ..reading.escapes import UnclearEscape, as_meant
from ..reading.fences import FENCE, Block, block_at, unindented
from ..reading.marks import marks_in
from ..reading.pieces import BrokenJson, JsonObject, Scanner
from ..reading.reasoning import Reading, read
from ..reading.source import LANGUAGES, language_name

_UNCLEAR_REASONING = "it is unclear which part of it is reasoning"
_MEANT_AS_PROTOCOL = re.compile(r"""["']type["']\s*:\s*["'](code|final)\b|\A(```\w*+\s*)?\{""", re.IGNORECASE)
_NAMES_A_TYPE = re.compile(r"""\btype["']?\s*:\s*["'](code|final)["']""", re.IGNORECASE)
_ANNOUNCES_AN_ANSWER = re.compile(r"^[*# ]{0,6}final answer\**:", re.IGNORECASE | re.MULTILINE)
# Before a block, these may be its heading.
_GIVES_AN_ANSWER = re.compile(
    r"^[*# ]{0,6}(?:final answer\**$|answer\**:)|\bfinal answer is(?::| [-\d$*\\])|<(?:final_)?answer>",
    re.IGNORECASE | re.MULTILINE,
)
_STARTS_AS_PYTHON = re.compile(
    r"(import [\w.]++( as \w++|(, [\w.]++)*+)|from [\w.]++ import [\w*(][\w, ()]*+"
    r"|(async )?def \w++\(.*|print\(.*\))\s*?(\n|\Z)"
)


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
    try:
        reading = read(reply)
        if reading.ends_in_reasoning:
            return Broken("its reasoning section is cut off, or never closed")
        return _from_objects(reading) or _from_blocks(reading) or _from_prose(reading)
    except (TooTangled, UnclearEscape) as error:
        return Broken(str(error))


def _from_objects(reading: Reading) -> Action | None:
    """An object of the protocol decides. Code blocks beside it are examples."""
    found = [
        (piece, action)
        for piece in reading.pieces
        if isinstance(piece, JsonObject) and (action := _object_action(reading.text, piece))
    ]
    if not found:
        return None
    first, action = found[0]
    if any(other != action for _, other in found):
        return Broken("it has several JSON objects, where only one can be followed")
    if any(isinstance(piece, Block) and not piece.is_closed and piece.start < first.start for piece in reading.pieces):
        return Broken("its code block is cut off")
    broken = [
        piece
        for piece in reading.pieces
        if isinstance(piece, BrokenJson) and _NAMES_A_TYPE.search(reading.text, piece.start, piece.start + 40)
    ]
    # A broken object that was given up is passed over. One that holds this object, or follows it, may be the real one.
    if broken:
        before = reading.text[broken[0].start : first.start]
        if broken[-1].start > first.start or before.count("{") > before.count("}"):
            return Broken(broken[-1].problem)
    return action


def _from_blocks(reading: Reading) -> Action | None:
    blocks = [piece for piece in reading.pieces if isinstance(piece, Block)]
    if not blocks:
        return None
    if len(blocks) > 1:
        return Broken("it has several code blocks, where only one can be run")
    block = blocks[0]
    if not block.is_closed:
        return Broken("its code block is cut off")
    if not block.content.strip():
        return Broken("its code block is empty")
    before, _, after = reading.said.partition(reading.text[block.start : block.end].strip())
    prose = f"{before}\n{after}"
    if _NAMES_A_TYPE.search(prose):
        return Broken(_json_problem(reading) or "it has a code block, and an object that is not valid JSON")
    if re.search(FENCE, prose) and any(not mark.opens for mark in marks_in(block.content)):
        # The block may be a draft that was left open, and was closed by the next block's fence.
        return Broken(_UNCLEAR_REASONING)
    if _ANNOUNCES_AN_ANSWER.search(prose) or _GIVES_AN_ANSWER.search(after):
        return Broken("it has both a code block and a final answer")
    return Code(block.tag or "python", block.content)


def _from_prose(reading: Reading) -> Action:
    answer, problem = reading.answer, _json_problem(reading)
    if not answer:
        return Broken("it has nothing but reasoning" if reading.text else "it is empty")
    if not reading.said and (first := next(marks_in(answer), None)) and not first.opens:
        return Broken(_UNCLEAR_REASONING)
    has_unsure_section = not all(section.is_sure for section in reading.sections)
    if has_unsure_section and (_NAMES_A_TYPE.search(answer) or any(isinstance(p, Block) for p in Scanner(answer))):
        return Broken(_UNCLEAR_REASONING)
    if (problem and _MEANT_AS_PROTOCOL.search(answer)) or _NAMES_A_TYPE.search(answer) or "<tool_call>" in answer:
        return Broken(problem or "it is not valid JSON, or its object lies inside another")
    if _STARTS_AS_PYTHON.match(answer):
        return Broken("it is code with no object or fence around it, so it may be meant to run or as the answer")
    return Broken("it is not valid JSON") if answer[0] == "{" and "}" not in answer else Final(answer)


def _json_problem(reading: Reading) -> str | None:
    return next((piece.problem for piece in reading.pieces if isinstance(piece, BrokenJson)), None)


def _object_action(text: str, found: JsonObject) -> Action | None:
    outline = _with_lower_keys(found.outline)
    if not outline.keys() & {"type", "action", "code"}:
        return None
    try:
        source = as_meant(text[found.start : found.end], str(outline.get("language")))
        return _action(_with_lower_keys(json.loads(source, strict=False)))
    except UnclearEscape:
        # Other JSON is part of an answer in prose, and stays as it was written.
        if _action(outline):
            raise
        return None
    except (RecursionError, ValueError):
        return Broken("it is not valid JSON")


def _with_lower_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): item for key, item in fields.items()}


def _action(fields: dict[str, Any]) -> Action | None:
    kind = str(fields.get("type") or fields.get("action") or "").strip().lower()
    if not kind and "code" in fields and language_name(str(fields.get("language"))) in LANGUAGES:
        kind = "code"
    if not kind and fields.keys() == {"code"} and re.search(r"[(=\n]", str(fields["code"])):
        return Broken('it has no "type"')
    if kind == "code":
        code = fields.get("code")
        if not isinstance(code, str) or not code.strip():
            return Broken('its "code" is missing, empty or not a string')
        return Code(language_name(str(fields.get("language") or "python")), _unfenced(code))
    if kind == "final":
        if (output := fields.get("output")) is None:
            return Broken('its "output" is missing')
        return Final(output if isinstance(output, str) else json.dumps(output, ensure_ascii=False))
    return (
        Broken('its "type" is neither "code" nor "final"')
        if kind.startswith("final") or (kind and fields.keys() & {"code", "output"})
        else None
    )


def _unfenced(code: str) -> str:
    """The code of an object, which some models put in a fence as well."""
    text = code.strip()
    fence = re.match(FENCE, text)
    block = fence and block_at(text, 0, fence[0], Effort(len(text)))
    is_whole = block and block.is_closed and not re.search(FENCE, text[block.end :])
    return block.content if block and is_whole else unindented(code)
