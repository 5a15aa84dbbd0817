"""Rewrites each magic as one line of Python, which calls `magics.py` if it has anything to do."""

from __future__ import annotations

import ast
import re

from ..code.syntax import HOOKS
from .lines import SHELL, TIMERS, Magic, replace_magics
from .magics import why_refused

_MAGICS = f"{HOOKS}.magics"
# These only set up the notebook itself.
_HARMLESS = """aimport autoawait autocall automagic autoreload autosave clear colors config doctest_mode gui load_ext
matplotlib pdb pprint precision reload_ext tensorflow_version unload_ext xmode"""
_SKIPPED = frozenset(f"%{name}" for name in _HARMLESS.split())
_INSTALLERS = ("%pip", "%pip3", "%conda", "%mamba", "%micromamba", "%uv")
_COMPOUND_STATEMENT = re.compile(r"(async|class|def|for|if|try|while|with)\b")


class _Untranslatable(Exception):
    """Carries the magic and the reason."""


def to_python(source: str, filename: str) -> str:
    try:
        return replace_magics(source, _translate)
    except _Untranslatable as error:
        magic, reason = error.args
    line = source.split("\n")[magic.line_number - 1]
    raise SyntaxError(reason, (filename, magic.line_number, len(magic.indent) + 1, line))


def _translate(magic: Magic) -> str:
    if magic.name.startswith("%%"):
        return _cell_magic(magic)
    if magic.name in TIMERS:
        return _timer(magic)
    if magic.target:
        return f"{magic.target}{_MAGICS}.refuse({magic.name!r}, {magic.arguments!r})"
    if magic.name in _SKIPPED:
        # A block needs a statement, but none may come before `from __future__`.
        return "pass" if magic.indent else ""
    if magic.name == SHELL or magic.name in _INSTALLERS:
        command = f"{magic.name[1:]} {magic.arguments}".strip()
        return f"{_MAGICS}.shell({command!r})"
    # It fails only if it is reached, as `if in_colab:` may guard it.
    return f"{_MAGICS}.refuse({magic.name!r}, {magic.arguments!r})"


def _cell_magic(magic: Magic) -> str:
    """The cell is the rest of the code."""
    if magic.name in TIMERS and not magic.target:
        set_up = magic.timed_code
        return f"{_MAGICS}.time_cell(){'; ' if set_up else ''}{set_up}"
    if magic.name == "%%capture" and not magic.target and not magic.arguments:
        return f"{_MAGICS}.silence_cell()"
    # What follows may not be Python at all.
    raise _Untranslatable(magic, why_refused(magic.name, magic.arguments))


def _timer(magic: Magic) -> str:
    code = magic.timed_code
    if not code or code.startswith("#"):
        return "pass" if not magic.target else f"{magic.target}None"
    if re.match(r"-[a-z]\s+\w", code) or (magic.target and magic.name == "%timeit"):
        raise _Untranslatable(magic, f"{magic.name} gives no timing object here. Use the timeit module")
    if _COMPOUND_STATEMENT.match(code):
        raise _Untranslatable(magic, f"{magic.name} takes a simple statement here. Put %%time on the first line")
    try:
        expression = ast.unparse(ast.parse(code, mode="eval"))
    except SyntaxError:
        return f"with {_MAGICS}.Timer(): {magic.target}{code}"
    # It stays an expression, since it may be the code's last.
    return f"{magic.target}{_MAGICS}.Timer().stop_after(({expression}))"
