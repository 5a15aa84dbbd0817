"""The flags, widths and directives of glibc's `strftime`. This libc ignores some, and gives no text for others."""

from __future__ import annotations

import functools
import re
import time
from typing import Any

_native = time.strftime
_DIRECTIVE = re.compile(r"%([-_0^#]*)([0-9]*)[EO]?(.?)", re.DOTALL)
_FLAG_OR_WIDTH = re.compile(r"%[-_^#0-9]")
_BUILT_ON = {"l": "I", "k": "H", "P": "p"}
# The directives that give a number, and how many places each fills.
_PLACES = {**dict.fromkeys("CdegHIklmMSUVWy", 2), **dict.fromkeys("GsuwY", 1), "j": 3}
_PADDED_WITH_SPACES = ("e", "k", "l", "s")


@functools.wraps(_native)
def strftime(format: str, /, *when: Any) -> str:
    text = _native(format, *when)
    if text and not _FLAG_OR_WIDTH.search(format):
        return text
    moment = when[0] if when else time.localtime()
    return _DIRECTIVE.sub(lambda match: _expand(match, moment), format)


def _expand(match: re.Match[str], moment: Any) -> str:
    flags, digits, letter = match.groups()
    width, padding = int(digits or 0), flags.replace("^", "").replace("#", "")[-1:]
    text = _native(f"%{_BUILT_ON.get(letter, letter)}", moment) if letter.isascii() and letter > " " else ""
    if not text and letter not in ("z", "Z"):
        return match[0].rjust(width)
    if letter in _PLACES:
        return _pad_number(str(int(text)), letter, padding, width)
    return _in_case(text, letter, flags).rjust(width, "0" if padding == "0" else " ")


def _pad_number(number: str, letter: str, padding: str, width: int) -> str:
    if padding == "-":
        return number.rjust(width)
    width = max(width, _PLACES[letter])
    with_spaces = padding == "_" or (not padding and letter in _PADDED_WITH_SPACES)
    return number.rjust(width) if with_spaces else number.zfill(width)


def _in_case(text: str, letter: str, flags: str) -> str:
    if letter == "P" or ("#" in flags and letter in "pZ"):
        return text.lower()
    return text.upper() if "^" in flags or ("#" in flags and letter in "aAbBh") else text


def install() -> None:
    vars(time)["strftime"] = strftime
