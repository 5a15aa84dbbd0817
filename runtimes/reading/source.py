"""The languages that models write, and where a program's strings and comments are."""

from __future__ import annotations

import re
from collections.abc import Iterator

# The names that executors take, each with the language that it stands for.
LANGUAGES = dict.fromkeys(("python", "python3", "py"), "python") | dict.fromkeys(
    ("javascript", "js", "ecmascript"), "javascript"
)
_OTHER_NAMES_FOR_PYTHON = re.compile(r"ipython3?|tool_code|py3|python3\.\d+")


def _string(quote: str, *, has_lines: bool) -> str:
    """A string that never ends matches too, so that no search starts again inside it."""
    return rf"{quote}(?:\\.|(?!{quote}){'.' if has_lines else _NOT_A_NEWLINE})*+({quote})?"


_NOT_A_NEWLINE = r"[^\n]"
_ONE_LINE = [_string(quote, has_lines=False) for quote in "'\""]
_LITERALS = {
    "python": "|".join([r"(#[^\n]*)", _string("'''", has_lines=True), _string('"""', has_lines=True), *_ONE_LINE]),
    "javascript": "|".join([r"(//[^\n]*)", r"/\*(?:(?!\*/).)*+(\*/)?", _string("`", has_lines=True), *_ONE_LINE]),
}


def language_name(written: str) -> str:
    """The name to give an executor, for the one that a model wrote."""
    name = written.strip().lower()
    return "python" if _OTHER_NAMES_FOR_PYTHON.fullmatch(name) else name


def replace_literals(code: str, language: str, replacement: str) -> str:
    """The code, with `replacement` for each comment and each string that ends."""
    return _literals(language).sub(lambda found: replacement if found.lastindex else found[0], code)


def replace_outside_literals(code: str, language: str, replacements: dict[str, str]) -> str:
    """The code, with each replacement made everywhere but in its strings and comments."""
    pattern = "|".join([_literals(language).pattern, *map(re.escape, replacements)])
    return re.sub(pattern, lambda found: replacements.get(found[0], found[0]), code, flags=re.DOTALL)


def plain_strings(code: str, language: str) -> Iterator[re.Match[str]]:
    """The strings in which a backslash starts an escape."""
    for found in _literals(language).finditer(code):
        before = code[max(0, found.start() - 10) : found.start()]
        if found[0][0] in "'\"`" and not re.search(r"(?i)\b(?:[bf]?r|r[bf]|String\.raw)\Z", before):
            yield found


def _literals(language: str) -> re.Pattern[str]:
    return re.compile(_LITERALS[LANGUAGES.get(language, "python")], re.DOTALL)
