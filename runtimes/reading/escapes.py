r"""Reads the backslashes in a model's JSON. Models often write `\frac` where JSON needs `\\frac`."""

from __future__ import annotations

import json
import re

from .source import language_name, plain_strings, replace_outside_literals

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|.)", re.DOTALL)
# LaTeX's commands that begin like one of JSON's escapes, and whose other letters begin no line or column.
_LATEX = re.compile(
    r"""\\(?:
    b(?:ar|ackslash|egin|eta|ecause|f|inom|ig+[lrm]?|ig(?:cap|cup|oplus|otimes|vee|wedge)|m|mod|oldsymbol|ot|oxed?|reve|ullet)
    |f(?:box|lat|ootnote|orall|rac|rown)
    |n(?:abla|earrow|ewcommand|ewline|ewpage|oindent|olimits|onumber|otin|subseteq|warrow)
    |r(?:angle|brace|brack|ceil|ef|floor|ho|ight(?:arrow|harpoonup|leftharpoons)?|m|[vV]ert)
    |t(?:anh|an(?=[(^])|au|binom|ext(?:bf|color|it|rm|sc|sf|style|tt)|(?:ext[a-z]{0,20}|ag)(?=\{)|frac|herefore|heta|ilde|imes
       |riangle(?:down|left|q|right)?)
    )(?![A-Za-z])""",
    re.VERBOSE,
)
# These are also a newline or a tab, and then a short word.
_MAYBE_LATEX = re.compile(r"\\(?:n(?:e|eg|eq|exists|[gl]eq|i|mid|ot|parallel|u)|t(?:an|ext|o|op))(?![A-Za-z])")
_NOT_EQUAL = re.compile(r"\\neq(?![A-Za-z._(\[,]|\d{0,3} ?=)")
# Lines often end in spaces, and the next may begin with "i", "mid", "e.g." or "e-mail".
_ORDINARY_LINE = re.compile(r"(?<=  )\\n|\\n(?:i|mid|parallel|[a-z]++[.-][a-z])")
_INLINE_MATH = re.compile(
    r"""(?<![$\w])\$(?![\s${()'.,])[^$"]{1,200}(?<![\s(])\$(?![\w${(])|(?<!\\)\\\([^$"]{1,200}?\\\)"""
)
_WINDOWS_PATH = re.compile(r'"[C-Zc-z]:(?:\\[\w.-]++)++"')
_VALID = '"\\/bfnrt'
# Stands for a lone backslash until it is known what kind of string in the code holds it. It is no character.
_LONE = "\ufdd0"
_WHITESPACE = {_LONE + "n": "\n", _LONE + "r": "\r", _LONE + "t": "\t"}


class UnclearEscape(ValueError):
    """The message is for the model."""

    def __init__(self, written: str) -> None:
        super().__init__(
            f"{written} in its JSON can be read in two ways. Write a backslash as \\\\, "
            "and a control character by its number, such as \\u000a for a newline"
        )


def as_meant(source: str, language: str = "python") -> str:
    """The JSON, with each backslash that stands for itself escaped. A field named "code" is in `language`."""
    key, key_end = "", 0

    def rewrite(found: re.Match[str]) -> str:
        nonlocal key, key_end
        is_code = key.lower() == '"code"' and source[key_end : found.start()].strip() == ":"
        key, key_end = found[0], found.end()
        if "\\" not in found[0]:
            return found[0]
        return _code(found[0], language_name(language)) if is_code else _text(found[0])

    return _STRING.sub(rewrite, source) if "\\" in source else source


def _text(string: str) -> str:
    if _WINDOWS_PATH.fullmatch(string) and re.search(r"\\[nrt]", string):
        raise UnclearEscape(string[:40])
    math = _inline_math(string)
    has_lone = any(_is_lone(found) for found in _ESCAPE.finditer(string))
    has_latex = has_lone and any(
        _LATEX.match(string, found.start()) or re.match(r"\\[a-z]{3}|\\[(\[]", _word(found))
        for found in _ESCAPE.finditer(string)
        if _is_lone(found)
    )
    is_path = has_lone and bool(re.search(r"\b[A-Z]:\\[^\\nrt]|\A\"\.{1,2}\\", string))
    escapes_well = not has_lone and "\\\\" in string
    has_columns = any(_is_surely_whitespace(found, "t") for found in _ESCAPE.finditer(string))

    def rewrite(found: re.Match[str]) -> str:
        escape, start, word = found[0], found.start(), _word(found)
        if escape == "\\'":
            return "'"
        if word == "\\tau" and has_columns and start not in math:
            return escape
        if _is_lone(found):
            return "\\" + escape
        if _NOT_EQUAL.match(string, start) and not escapes_well:
            return "\\" + escape
        if _MAYBE_LATEX.match(string, start) and not escapes_well:
            if start in math:
                return "\\" + escape
            if has_latex or (string[start - 1] == " " and not _ORDINARY_LINE.match(string, start)):
                raise UnclearEscape(word)
        is_line_break = escape == "\\\\" and has_latex and not string[found.end() : found.end() + 1].isalpha()
        may_be_a_command = escape == "\\f" and word[2:3].islower()
        if is_line_break or may_be_a_command or (is_path and len(word) > 2 and escape[1] in "fnrt"):
            raise UnclearEscape(word)
        return escape

    return _ESCAPE.sub(rewrite, string)


def _code(string: str, language: str) -> str:
    math = _inline_math(string)

    def rewrite(found: re.Match[str]) -> str:
        escape, start = found[0], found.start()
        if _LATEX.match(string, start) or (start in math and _MAYBE_LATEX.match(string, start)) or escape == "\\b":
            if _LONE in string:
                raise UnclearEscape(_word(found))
            return _LONE + escape[1]
        return "\\" + escape if _is_lone(found) or escape == "\\f" else escape

    rewritten = _ESCAPE.sub(rewrite, string)
    if _LONE in string or _LONE not in rewritten:
        return rewritten
    try:
        code = json.loads(rewritten, strict=False)
    except ValueError:
        return string  # it is cut off, which its reader will say
    # Only a string or a comment can hold LaTeX. Elsewhere, `\tau = 1` is an indented line.
    code = replace_outside_literals(code, language, _WHITESPACE)
    # In a string that is not raw, the language itself would make the control character.
    parts, position = [], 0
    for found in plain_strings(code, language):
        for lone in re.finditer(f"{_LONE}(b[A-Za-z]*)", found[0]):
            if not _LATEX.match("\\" + lone[1]):
                raise UnclearEscape("\\" + lone[1][:20])
        parts += [code[position : found.start()], found[0].replace(_LONE, "\\\\")]
        position = found.end()
    return json.dumps("".join([*parts, code[position:]]).replace(_LONE, "\\"))


def _is_lone(escape: re.Match[str]) -> bool:
    """Whether the backslash surely stands for itself. No model means a backspace."""
    letter = escape[0][1]
    is_invalid = len(escape[0]) == 2 and letter not in _VALID
    return is_invalid or letter == "b" or bool(_LATEX.match(escape.string, escape.start()))


def _is_surely_whitespace(escape: re.Match[str], letter: str) -> bool:
    """Whether the escape has that letter, and begins no LaTeX command."""
    string, start = escape.string, escape.start()
    return escape[0][1] == letter and not (_LATEX.match(string, start) or _MAYBE_LATEX.match(string, start))


def _word(escape: re.Match[str]) -> str:
    """The escape, and the letters that follow it."""
    return escape[0] + re.split("[^A-Za-z]", escape.string[escape.end() : escape.end() + 20], maxsplit=1)[0]


def _inline_math(string: str) -> set[int]:
    """Where the backslashes within `$...$` and `\\(...\\)` are. A formula stays on one line."""
    spans = (
        range(*found.span())
        for found in _INLINE_MATH.finditer(string)
        if not any(_is_surely_whitespace(escape, "n") for escape in _ESCAPE.finditer(found[0]))
    )
    return {position for span in spans for position in span if string[position] == "\\"}
