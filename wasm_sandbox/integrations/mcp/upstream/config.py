"""Reads the file of servers that MCP clients use. No message quotes a value from it, since any may be a secret."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp import StdioServerParameters

from wasm_sandbox import UsageError

from .endpoints import Remote
from .rules import Rules
from .secrets import Secrets

# The files that the commands above this one have read. It stops a loop that runs through a wrapper script.
_PARENTS_VARIABLE = "WASM_SANDBOX_MCP_PARENTS"
_THIS_COMMAND = re.compile(r"wasm[-_]sandbox\b.*\smcp\s.*--config[\s=](.*)", re.IGNORECASE | re.DOTALL)
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*[\s\S]*?\*/")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")
_VARIABLE = re.compile(r"\$\{([^{}]*)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

_URL_KEYS = ("url", "serverUrl", "httpUrl")
# Ours, and other clients' names for the same.
_LIST_KEYS = {
    "allow": ("allow", "includeTools", "tools"),
    "deny": ("deny", "excludeTools", "disabledTools"),
    "approval": ("approval",),
}
_KEYS = {"type", "transport", "transportType", "command", "args", "env", "cwd", "headers", "disabled", "enabled"}
_KEYS |= {*_URL_KEYS, *(key for keys in _LIST_KEYS.values() for key in keys)}
# Other clients' keys that guard nothing. Any key beyond these might be a misspelt guard.
_IGNORED_KEYS = {"alwaysAllow", "autoApprove", "comment", "description", "dev", "gallery", "icon", "name", "source"}
_IGNORED_KEYS |= {"timeout", "title", "trust", "version"}


@dataclass(frozen=True)
class ServerEntry:
    target: StdioServerParameters | Remote = field(repr=False)
    rules: Rules


@dataclass
class Config:
    servers: dict[str, ServerEntry] = field(default_factory=dict)
    # Why each other server cannot be used.
    unusable: dict[str, str] = field(default_factory=dict)
    secrets: Secrets = field(default_factory=Secrets)


def read_config(path: str | os.PathLike[str], *, own_port: int | None = None) -> Config:
    """A fault in one server's entry costs only that server. `own_port` is where this command serves HTTP."""
    file = Path(path).expanduser().resolve()
    parents = [name for name in os.environ.get(_PARENTS_VARIABLE, "").split(os.pathsep) if name]
    if str(file) in parents:
        raise UsageError(f"{file} starts this command, which reads the same file. Mark that server as disabled")
    config = Config()
    for name, fields in _entries(file).items():
        try:
            entry = _EntryReader(fields, file, config.secrets).read()
        except UsageError as error:
            config.unusable[name] = str(error)
            continue
        if entry is None or _is_own_address(entry.target, own_port):
            continue
        if isinstance(entry.target, StdioServerParameters):
            entry.target.env = {**(entry.target.env or {}), _PARENTS_VARIABLE: os.pathsep.join([*parents, str(file)])}
        config.servers[name] = entry
    return config


def _entries(file: Path) -> dict[str, Any]:
    try:
        raw = file.read_bytes()
        text = raw.decode(json.detect_encoding(raw))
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
    for key in [*top, *(name for table in tables for name in table)]:
        if key.casefold() in _LIST_KEYS:
            raise UsageError(f"In {file}, {key!r} belongs inside a server's entry")
    try:
        return _without_repeats([pair for table in tables for pair in table.items()])
    except ValueError as error:
        raise UsageError(f"In {file}, {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would let a second `deny` undo the first."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and not _is_remark(key):
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _is_remark(key: str) -> bool:
    return key.startswith(("//", "_comment", "$comment"))


def _is_own_address(target: StdioServerParameters | Remote, own_port: int | None) -> bool:
    if own_port is None or not isinstance(target, Remote):
        return False
    parts = urlsplit(target.url)
    return parts.port == own_port and parts.hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class _EntryReader:
    def __init__(self, fields: Any, file: Path, secrets: Secrets) -> None:
        if not isinstance(fields, dict):
            raise UsageError("its entry must be an object")
        self._fields = {key: value for key, value in fields.items() if value is not None}
        self._file = file
        self._secrets = secrets
        self._workspace = file.parent.parent if file.parent.name in (".vscode", ".cursor") else file.parent

    def read(self) -> ServerEntry | None:
        """None for a server that is not to be started."""
        if self._flag("disabled", False) or not self._flag("enabled", True) or self._is_this_command():
            return None
        for key in self._fields:
            if key not in _KEYS | _IGNORED_KEYS and not _is_remark(key):
                nearest = get_close_matches(key.lower(), _KEYS, n=1)
                advice = f"Did you mean {nearest[0]!r}?" if nearest else "The lists are allow, deny and approval"
                raise UsageError(f"its key {key!r} is not known. {advice}")
        return ServerEntry(self._target(), self._rules())

    def _is_this_command(self) -> bool:
        arguments = self._fields.get("args")
        words = [self._fields.get("command"), *(arguments if isinstance(arguments, list) else ())]
        found = _THIS_COMMAND.search(" ".join(map(str, words)))
        return found is not None and self._file.name in found[1]

    def _rules(self) -> Rules:
        lists: dict[str, list[str]] = {}
        for name, keys in _LIST_KEYS.items():
            given = [key for key in keys if key in self._fields]
            if name == "allow" and len(given) > 1:
                raise UsageError(f"it has both {given[0]!r} and {given[1]!r}. Keep one")
            if given:
                lists[name] = [entry for key in given for entry in self._list(key)]
        return Rules(**lists)

    def _target(self) -> StdioServerParameters | Remote:
        stated = self._fields.get("type") or self._fields.get("transport") or self._fields.get("transportType") or ""
        kind = re.sub(r"[-_]", "", str(stated)).lower()
        url_key = next((key for key in _URL_KEYS if key in self._fields), None)
        if kind not in ("", "stdio", "local", "http", "streamablehttp", "sse"):
            raise UsageError("its type must be stdio, http or sse")
        if kind in ("", "stdio", "local") and "command" in self._fields:
            return self._process()
        if kind not in ("stdio", "local") and url_key:
            return self._remote(url_key, kind)
        raise UsageError("it needs a command for stdio, or a url for http and sse")

    def _process(self) -> StdioServerParameters:
        arguments = self._list("args")
        self._secrets.add_arguments(arguments)
        command = os.path.expanduser(self._text("command", self._fields["command"]))
        folder = None
        if "cwd" in self._fields:
            folder = self._workspace / os.path.expanduser(self._text("cwd", self._fields["cwd"]))
            if not os.path.isdir(folder):
                raise UsageError("its cwd is not a folder")
        return StdioServerParameters(command=command, args=arguments, env=self._table("env"), cwd=folder)

    def _remote(self, key: str, kind: str) -> Remote:
        url = self._text(key, self._fields[key]).strip()
        try:
            parts = urlsplit(url)
            is_usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable:
            raise UsageError(f"its {key} must be an http:// or https:// address")
        self._secrets.add_url(url)
        # A token that was read from a file often has a line end.
        headers = {name: value.strip() for name, value in self._table("headers").items()}
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise UsageError("its headers must be printable ASCII, with no space or colon in a name")
        return Remote(url, headers, is_sse=kind == "sse" or (not kind and parts.path.rstrip("/").endswith("/sse")))

    def _flag(self, key: str, default: bool) -> bool:
        if not isinstance(value := self._fields.get(key, default), bool):
            raise UsageError(f"its {key} must be true or false")
        return value

    def _list(self, key: str) -> list[str]:
        if not isinstance(values := self._fields.get(key, []), list):
            raise UsageError(f"its {key} must be a list")
        return [self._text(key, value) for value in values]

    def _table(self, key: str) -> dict[str, str]:
        if not isinstance(values := self._fields.get(key, {}), dict):
            raise UsageError(f"its {key} must be an object")
        table = {name: self._text(key, value) for name, value in values.items() if value is not None}
        for name, value in table.items():
            self._secrets.add(name, value.strip())
        return table

    def _text(self, key: str, value: object) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        if not isinstance(value, str):
            raise UsageError(f"its {key} must hold text")
        return _VARIABLE.sub(lambda found: self._variable(found[1]), value)

    def _variable(self, reference: str) -> str:
        name, has_default, default = reference.removeprefix("env:").partition(":-")
        if name.startswith("input:"):
            raise UsageError(f"${{{name}}} is a prompt of VS Code's. Use an environment variable, as in ${{env:NAME}}")
        if reference in (folders := {"workspaceFolder": self._workspace, "userHome": os.path.expanduser("~")}):
            return str(folders[reference])
        value = os.environ.get(name)
        if has_default and not value:
            return default
        if value is None:
            raise UsageError(f"the environment variable {name} is not set")
        self._secrets.add(name, value.strip())
        return value
