"""Rejects code before it runs, to save a run or to steer a model. It is no security boundary."""

from __future__ import annotations

import io
import itertools
import re
import tokenize
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from .contract import CodeExecutionRequest
from .errors import UsageError
from .guests.job import Rejected, language_of
from .limits import require_count

# Gives the reason for a rejection, or None.
Precheck = Callable[[CodeExecutionRequest], str | None]
_IMPORT = re.compile(r"(?:from (\S+) )?import (.*)")


def require_no_reason(reason: object) -> None:
    if isinstance(reason, str) and reason:
        raise Rejected(reason)
    if reason is not None:
        raise UsageError(f"precheck must be a plain function that returns a reason or None, not {reason!r}")


class CodePolicy:
    """A precheck for the code's size and its import statements. A module's name covers its submodules."""

    def __init__(
        self,
        *,
        allowed_imports: Iterable[str] | None = None,
        denied_imports: Iterable[str] = (),
        max_characters: int = 100_000,
    ) -> None:
        if isinstance(allowed_imports, str) or isinstance(denied_imports, str):
            raise UsageError("allowed_imports and denied_imports are lists, not single names")
        require_count("max_characters", max_characters)
        self._allowed = None if allowed_imports is None else sorted({*allowed_imports})
        self._denied = list(denied_imports)
        self._max_characters = max_characters

    def __call__(self, request: CodeExecutionRequest) -> str | None:
        if len(request.code) > self._max_characters:
            return f"The code has {len(request.code):,} characters. Write at most {self._max_characters:,}"
        for name in _imports(request.code) if language_of(request.language) == "python" else ():
            if _within(name, self._denied):
                return f"Importing {name[:200]} is not allowed. Do without it"
            if self._allowed is not None and not _within(name, [*self._allowed, "__future__", "tools"]):
                allowed = ", ".join(self._allowed) or "nothing"
                return f"Importing {name[:200]} is not allowed. The code may import: {allowed}"
        return None


def _within(name: str, modules: list[str]) -> bool:
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


def _without_magics(code: str) -> str:
    """A magic is not made of Python's tokens, but `%time` runs the statement that follows it."""
    from python_wasm.runner.notebook.lines import replace_magics

    code = code.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    with suppress(SyntaxError, SystemError):
        return replace_magics(code, lambda magic: magic.timed_code or "pass")
    return code


def _imports(code: str) -> Iterator[str]:
    """By tokens, since the host's Python may be too old to parse the code. The guest reports syntax errors."""
    words: list[str] = []
    with suppress(tokenize.TokenError, SyntaxError, SystemError):
        for token in tokenize.generate_tokens(io.StringIO(_without_magics(code)).readline):
            if token.type == tokenize.NEWLINE or token.string in (";", ":"):
                words.append("\n")
            elif token.type == tokenize.NAME or token.string in (".", ",", "*"):
                words.append(unicodedata.normalize("NFKC", token.string))
    for is_break, statement in itertools.groupby(words, "\n".__eq__):
        if not is_break and (found := _IMPORT.fullmatch(" ".join(statement).replace(" . ", "."))):
            names = (item.split()[0] for item in found[2].split(",") if item.strip())
            yield from (f"{found[1]}.{name}" if found[1] else name for name in names)
