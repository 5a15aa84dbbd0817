"""Tool names: which are allowed, their per-user form, and their form as Python identifiers."""

from __future__ import annotations

import keyword
import re
import unicodedata
from functools import lru_cache

from python_wasm.runner.protocol import MAX_NAME_CHARACTERS

_QUALIFIED = re.compile(r"user_.+_tool_.+", re.DOTALL)
RESERVED_IN_GUEST = frozenset({"callTool", "tools", "ToolError"})


def name_problem(name: object) -> str | None:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_CHARACTERS or not name.isprintable():
        return f"a tool's name is printable text of 1 to {MAX_NAME_CHARACTERS} characters"
    if _QUALIFIED.fullmatch(name):
        return "names of the form user_<user>_tool_<name> are kept for the user rewrite"
    return None


def qualify(user: str | None, name: str) -> str:
    """One-to-one: the escaped user holds no `_tool`, so the first `_tool_` ends it."""
    if not user:
        return name
    return f"user_{user.replace('%', '%25').replace('_tool', '%5Ftool')}_tool_{name}"


@lru_cache(maxsize=4096)
def identifier(name: str) -> str:
    # Python reads identifiers in NFKC form.
    legal = "".join(char if f"_{char}".isidentifier() else "_" for char in unicodedata.normalize("NFKC", name))
    if not legal.isidentifier():
        legal = f"_{legal}"
    return f"{legal}_" if keyword.iskeyword(legal) or legal == "__debug__" else legal


def unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
