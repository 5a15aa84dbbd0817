"""Reads the file of servers that MCP clients use. No message quotes a value from it, since any may be a secret."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp import StdioServerParameters

from wasm_sandbox import UsageError

from .endpoints import Remote
from .entry import LIST_KEYS, EntryReader, ServerEntry, is_remark, read_text
from .secrets import Secrets

# The files that the commands above this one have read. It stops a loop that runs through a wrapper script.
_PARENTS_VARIABLE = "WASM_SANDBOX_MCP_PARENTS"
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*[\s\S]*?\*/")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")


@dataclass
class Config:
    servers: dict[str, ServerEntry] = field(default_factory=dict)
    # Why each other server cannot be used.
    unusable: dict[str, str] = field(default_factory=dict)
    secrets: Secrets = field(default_factory=Secrets)


def read_config(path: str | os.PathLike[str], *, own_port: int | None = None) -> Config:
    """A fault in one server's entry costs only that server. `own_port` is where this command serves HTTP."""
    # A link is not followed: the workspace is where the file was found, and not where a dotfile is kept.
    file = Path(os.path.abspath(os.path.expanduser(path)))
    real_path = os.path.realpath(file)
    parents = [name for name in os.environ.get(_PARENTS_VARIABLE, "").split(os.pathsep) if name]
    if real_path in parents:
        raise UsageError(f"{file} starts this command, which reads the same file. Mark that server as disabled")
    config = Config()
    for name, fields in _entries(file).items():
        try:
            entry = EntryReader(fields, file, config.secrets).read()
        except UsageError as error:
            config.unusable[name] = str(error)
            continue
        if entry is None or _is_own_address(entry.target, own_port):
            continue
        if isinstance(entry.target, StdioServerParameters):
            entry.target.env = {**(entry.target.env or {}), _PARENTS_VARIABLE: os.pathsep.join([*parents, real_path])}
        config.servers[name] = entry
    return config


def _entries(file: Path) -> dict[str, Any]:
    try:
        text = read_text(file)
        for extra in (_COMMENT, _TRAILING_COMMA):
            # Blanks keep the line and column of a later error right.
            text = extra.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {file} as JSON: {error}") from None
    top = document if isinstance(document, dict) else {}
    # VS Code's settings.json has them under "mcp".
    settings = top["mcp"] if isinstance(top.get("mcp"), dict) else {}
    tables = [
        table for table in (top.get("mcpServers"), top.get("servers"), settings.get("servers")) if table is not None
    ]
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f'{file} must have an object "mcpServers" or "servers", with an entry for each server')
    entries = [(name, fields) for table in tables for name, fields in table.items() if not is_remark(name)]
    for key in [*top, *(name for name, fields in entries if not isinstance(fields, dict))]:
        if key.casefold() in LIST_KEYS:
            raise UsageError(f"In {file}, {key!r} belongs inside a server's entry")
    try:
        return _without_repeats(entries)
    except ValueError as error:
        raise UsageError(f"In {file}, {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would let a second `deny` undo the first."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and not is_remark(key):
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _is_own_address(target: StdioServerParameters | Remote, own_port: int | None) -> bool:
    if own_port is None or not isinstance(target, Remote):
        return False
    parts = urlsplit(target.url)
    return parts.port == own_port and parts.hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")
