"""Which database a store's path or URL names. A URL may hold a password, so no message repeats it."""

from __future__ import annotations

import os
import re

from ...errors import UsageError
from .database import Database

_RULE = "A store is a file's path or a postgresql:// URL"
# A URL that went through Path() or lost a character, and libpq's other form. Neither is meant as a file's name.
_MEANT_FOR_A_SERVER = re.compile(r"^postgres(ql)?(\+\w+)?:|:[^/\\]*@|(^|\s)(host|dbname|password)\s*=", re.I)


def database_at(url: str | os.PathLike[str], wait: float, may_create: bool) -> Database:
    if not isinstance(url, str | os.PathLike) or not isinstance(text := os.fspath(url), str):
        raise UsageError(f"{_RULE}, not {type(url).__name__}")
    # A URL that was read from a file often has a line end, or a byte-order mark.
    scheme, has_scheme, rest = text.removeprefix("\ufeff").strip().partition("://")
    kind = scheme.lower().partition("+")[0] if has_scheme else "sqlite"
    if kind in ("postgresql", "postgres"):
        from .postgres import PostgresDatabase

        return PostgresDatabase(f"postgresql://{rest}", wait)
    if kind != "sqlite":
        raise UsageError(f"{_RULE}. It cannot be a {kind[:20]}:// one" if kind.isalnum() else _RULE)
    if _MEANT_FOR_A_SERVER.search(scheme):
        raise UsageError(f"{_RULE}. Give a server's as text, in the form postgresql://user:password@host:port/name")
    if (path := rest.removeprefix("/") if has_scheme else text).strip() in ("", ":memory:") or "\0" in path:
        raise UsageError("A store needs a file. For a session that lives in memory, leave out its id")
    from .sqlite import SQLiteDatabase

    return SQLiteDatabase(path, wait, may_create=may_create)
