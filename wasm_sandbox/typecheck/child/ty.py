"""Asks ty for types. It sees one file, an empty environment, and its own stubs of the standard library."""

from __future__ import annotations

import ast
import os
import re

_REVEALED = re.compile(
    r"^main\.py:\d+:\d+: info\[revealed-type\] Revealed type: `tuple\[Literal\[(\d+)\], (.*)\]`$", re.M
)
_OPTIONS = (
    "check main.py --config-file ../ty.toml --python ../python --python-version 3.14 --output-format concise"
    " --ignore all --no-respect-ignore-files --no-progress --color never --exit-zero"
)


def reveal(ty: str, source: str) -> dict[int, ast.expr]:
    """For each `reveal_type((number, value))` that ty finds reachable, the value's type, if Python can spell it."""
    folder = os.getcwd()
    os.makedirs("python/lib/python3.14/site-packages")
    os.mkdir("code")
    for path, text in (("ty.toml", ""), ("code/main.py", source)):
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    os.chdir("code")
    try:
        # Without HOME, ty would look the user up, and read their configuration.
        environment = {"HOME": folder, "TY_MAX_PARALLELISM": "1"}
        output = (os.POSIX_SPAWN_OPEN, 1, "../types.txt", os.O_WRONLY | os.O_CREAT, 0o600)
        _, status = os.waitpid(os.posix_spawn(ty, [ty, *_OPTIONS.split()], environment, file_actions=[output]), 0)
    finally:
        os.chdir(folder)
    if status:
        raise ChildProcessError(f"ty ended with status {os.waitstatus_to_exitcode(status)}")
    with open("types.txt", encoding="utf-8", errors="replace") as file:
        revealed = _REVEALED.findall(file.read())
    types: dict[int, str] = {}
    for number, text in revealed:
        types[int(number)] = text if types.get(int(number), text) == text else "Unknown"
    return {number: _parsed(text) for number, text in types.items()}


def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return ast.Name("Unknown")
