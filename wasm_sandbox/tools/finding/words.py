"""Splits names and prose into the terms that a search compares."""

from __future__ import annotations

import re
import unicodedata

_ACCENTS = re.compile("[\u0300-\u036f]")
# Thai, kana, Chinese characters and Hangul, where spaces do not set words apart.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_RUNS = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")
_HUMPS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])(?![A-Z]s(?![a-z]))")
_PLURAL = re.compile(r"(?<=..)(?<![su])s$")
_ENDING = re.compile(r"(?<=...)(?:ing|(?<!e)ed|e)$")


def _runs(text: str) -> list[tuple[str, str]]:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return _RUNS.findall(text)


def words(text: str) -> list[str]:
    """`getUser`, `get-user` and `GET_USER` are all `get` and `user`."""
    return [word.casefold() for unspaced, run in _runs(text) for word in _HUMPS.split(unspaced or run)]


def stem(word: str) -> str:
    """The same for the forms of an English word: `query`, `queries`, `queried`."""
    word = _ENDING.sub("", _PLURAL.sub("", word))
    return f"{word[:-1]}i" if word.endswith("y") else word


def terms(text: str) -> list[str]:
    found: list[str] = []
    for unspaced, run in _runs(text):
        if unspaced:
            found += [*(unspaced[at : at + 2] for at in range(len(unspaced) - 1)), *unspaced]
        else:
            # The whole too, so that `github` finds `GitHub`.
            found += [stem(word.casefold()) for word in dict.fromkeys([*_HUMPS.split(run), run])]
    return found
