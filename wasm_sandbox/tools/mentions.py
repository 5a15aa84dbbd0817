"""Which global names some code can reach, as far as its text tells.

A fresh run is given helpers only for those, so it costs no more with many tools than with one. This protects nothing:
the gate decides on every call, and `callTool` needs no helper. Any doubt means all helpers, which is only slower.
"""

from __future__ import annotations

import re
import sys
import unicodedata

# Longer code takes more time to compile than all helpers take to make.
_MAX_CHARACTERS = 100_000
_WORD = re.compile(r"\w+")
# A name can hold marks that are no letters, such as Devanagari's vowels.
_WIDE_WORD = re.compile(r"[\w\x80-\U0010ffff]+")
# Through these, code can use a name that it does not spell out.
_REFLECTIVE = {
    "python": frozenset(
        """dir eval exec globals locals vars __dict__ __dir__ __getattribute__ __globals__ __import__ f_globals f_locals
        get_ipython getmodule modules""".split()  # noqa: SIM905
    ),
    "javascript": frozenset({"Function", "constructor", "eval", "global", "globalThis", "self", "this"}),
}
# The modules of the standard library that run other code, or look into `__main__`.
_RUNNERS = """__main__ bdb cProfile code doctest gc importlib pdb pkgutil profile pydoc rlcompleter runpy site trace
    unittest zipimport"""
_HARMLESS_MODULES = (sys.stdlib_module_names | {"tools"}) - set(_RUNNERS.split())
_IMPORTED = re.compile(r"\bfrom\s+([\w.]+)\s+import\b|\bimport\b([^\r\n;#]*)")
# Any use of `tools` but `tools.name`, `import tools` and `from tools import name`.
_ALL_OF_TOOLS = re.compile(r"\btools\b(?!\.\w| import [\w(])(?:(?<!import tools)|(?![\r\n;]))")
_MAIN = re.compile(r"(?<!== ['\"])__main__")
# One that has its line to itself. With a brace or a quote, it may be text in which code follows.
_COMMENT = {
    "python": re.compile(r"""^[ \t]*#(?:[^\r\n{}"']|(?<=\w)'(?=\w))*\r?$""", re.MULTILINE),
    "javascript": re.compile(r"""^[ \t]*//(?:[^\r\n\u2028\u2029{}"'`*]|(?<=\w)'(?=\w))*\r?$""", re.MULTILINE),
}
_MAGIC = re.compile(r"^[ \t]*%", re.MULTILINE)


def names_in(code: str, language: str, *, has_own_modules: bool) -> set[str] | None:
    """None if it may reach any name. The run's own modules can take the names of the standard library's."""
    if len(code) > _MAX_CHARACTERS:
        return None
    code = _COMMENT[language].sub("", code)
    if code.isascii():
        words = set(_WORD.findall(code))
    else:
        spellings = f"{code}\n{unicodedata.normalize('NFKC', code)}"
        code, words = spellings, {*_WORD.findall(spellings), *_WIDE_WORD.findall(spellings)}
    if not words.isdisjoint(_REFLECTIVE[language]) or ("tools" in words and _ALL_OF_TOOLS.search(code)):
        return None
    if language == "python":
        if ("__main__" in words and _MAIN.search(code)) or ("%" in code and _MAGIC.search(code)):
            return None
        if "import" in words and (has_own_modules or not _imports_only_harmless_modules(code)):
            return None
    return words


def _imports_only_harmless_modules(code: str) -> bool:
    for found in _IMPORTED.finditer(code):
        for item in (found[1] or found[2]).split(","):
            if item.strip().partition(" ")[0].partition(".")[0] not in _HARMLESS_MODULES:
                return False
    return True
