"""Finds the lines that are IPython's syntax rather than Python's. The host's precheck uses this too."""

from __future__ import annotations

import re
import tokenize
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

_MAGIC = re.compile(
    r"""(?P<indent>[ \t]*)
    (?P<target>\w[\w., ]*=[ \t]*)?
    (?: (?P<name>%%?[A-Za-z_]\w*) | !!?(?!=) | (?=pip3?[ ]+install[ ]) )
    (?P<rest>.*)""",
    re.VERBOSE,
)
_TIMING_OPTIONS = re.compile(r"(?:(?:-[nrp] *\d+|-[qtc]|--no-raise-error)(?: +|$))*")
_DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
SHELL = "!"
TIMERS = ("%time", "%timeit", "%%time", "%%timeit")


class Magic(NamedTuple):
    line_number: int
    indent: str
    # `files = ` in `files = !ls`.
    target: str
    # Such as `%time` or `%%time`, or SHELL.
    name: str
    arguments: str

    @property
    def timed_code(self) -> str:
        """The Python that follows a timer's name and options."""
        return _TIMING_OPTIONS.sub("", self.arguments, count=1) if self.name in TIMERS else ""


def replace_magics(source: str, replace: Callable[[Magic], str]) -> str:
    """Each line keeps its number. Lines must end in a bare newline.

    A magic can only start a statement. Python's tokenizer tells where one starts, so it is fed a line at a time, and
    sees each magic's replacement instead of the magic.
    """
    unread = deque(source.split("\n"))
    done: list[str] = []
    at_statement = True

    def read_line() -> str:
        nonlocal at_statement
        if not unread:
            return ""
        line, joined = unread.popleft(), 0
        if at_statement and (found := _MAGIC.match(line)):
            arguments = found["rest"]
            while arguments.endswith("\\") and unread:
                arguments, joined = f"{arguments[:-1]} {unread.popleft()}", joined + 1
            name = found["name"] or SHELL
            magic = Magic(len(done) + 1, found["indent"], found["target"] or "", name, arguments.strip())
            line = magic.indent + replace(magic)
        at_statement = False
        done.extend([line, *[""] * joined])
        return line + "\n"

    depth = 0
    # The compiler reports what the tokenizer cannot read.
    with suppress(tokenize.TokenError, IndentationError):
        for token in tokenize.generate_tokens(read_line):
            if token.type == tokenize.OP:
                depth += _DEPTH_CHANGE.get(token.string, 0)
            at_statement = token.type in (tokenize.NEWLINE, tokenize.NL) and not depth
    return "\n".join([*done, *unread])
