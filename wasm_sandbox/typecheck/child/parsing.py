"""Parses the code with the host's Python, which may be older than the guest's."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from python_wasm.runner.notebook.lines import Magic

_CELLS_OF_PYTHON = ("%%time", "%%timeit", "%%capture")


def parse(code: str) -> ast.Module | None:
    """None if it does not parse. The guest reports that, or knows newer syntax. Each line keeps its number."""
    code = code.replace("\r\n", "\n").replace("\r", "\n")
    for repair in (str, _with_other_quotes_for_keys, _without_magics):
        with suppress(SyntaxError, ValueError):
            return ast.parse(code := repair(code))
    return None


def _with_other_quotes_for_keys(code: str) -> str:
    """Models often write f"{row["key"]}", which Python 3.11 cannot read."""
    lines = []
    for line in code.split("\n"):
        if start := re.search(r"""\bf(["'])""", line):
            own, other = start[1], "'" if start[1] == '"' else '"'
            line = re.sub(rf"\[{own}(\w+){own}\]", rf"[{other}\1{other}]", line)
        lines.append(line)
    return "\n".join(lines)


def _without_magics(code: str) -> str:
    from python_wasm.runner.notebook.lines import replace_magics

    return replace_magics(code, _as_python)


def _as_python(magic: Magic) -> str:
    if magic.name.startswith("%%") and magic.name not in _CELLS_OF_PYTHON:
        raise SyntaxError("the rest is not Python")
    return f"{magic.target}{magic.timed_code or '__magic__'}"
