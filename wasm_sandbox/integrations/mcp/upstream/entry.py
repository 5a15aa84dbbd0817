"""Reads one server's entry in the file of servers. No message quotes a value, since any may be a secret."""

from __future__ import annotations

import io
import json
import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dotenv.parser import parse_stream
from mcp import StdioServerParameters

from wasm_sandbox import UsageError

from .endpoints import Remote
from .rules import Rules
from .secrets import Secrets

_THIS_COMMAND = re.compile(r"wasm[-_]sandbox\b.*\smcp\s.*--config[\s=](.*)", re.IGNORECASE | re.DOTALL)
_VARIABLE = re.compile(r"\$\{([^{}]*)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

_URL_KEYS = ("url", "serverUrl", "httpUrl")
# Ours, and other clients' names for the same.
LIST_KEYS = {
    "allow": ("allow", "includeTools", "tools"),
    "deny": ("deny", "excludeTools", "disabledTools"),
    "approval": ("approval",),
}
_KEYS = {"type", "transport", "transportType", "command", "args", "env", "envFile", "cwd", "headers"}
_KEYS |= {"disabled", "enabled", *_URL_KEYS, *(key for keys in LIST_KEYS.values() for key in keys)}
# Other clients' keys that guard nothing. Any key beyond these might be a misspelt guard.
_IGNORED_KEYS = {"alwaysAllow", "autoApprove", "comment", "description", "dev", "gallery", "icon", "name", "source"}
_IGNORED_KEYS |= {"timeout", "title", "trust", "version"}
_UNSUPPORTED_KEYS = {
    **dict.fromkeys(("auth", "oauth", "headersHelper"), "Give a token in headers"),
    "sandboxEnabled": "A server runs here with all of your rights. Remove the key to accept that",
}
_PROJECT_FOLDERS = (".vscode", ".cursor")


@dataclass(frozen=True)
class ServerEntry:
    target: StdioServerParameters | Remote = field(repr=False)
    rules: Rules


def is_remark(key: str) -> bool:
    return key.startswith(("//", "_comment", "$comment"))


def read_text(file: Path) -> str:
    """Windows' editors and shells add a byte-order mark, or write UTF-16."""
    raw = file.read_bytes()
    return raw.decode(json.detect_encoding(raw))


class EntryReader:
    def __init__(self, fields: Any, file: Path, secrets: Secrets) -> None:
        if not isinstance(fields, dict):
            raise UsageError("its entry must be an object")
        self._fields = {key: value for key, value in fields.items() if value is not None}
        self._file = file
        self._secrets = secrets
        self._workspace = file.parent.parent if file.parent.name in _PROJECT_FOLDERS else file.parent

    def read(self) -> ServerEntry | None:
        """None for a server that is not to be started."""
        if self._flag("disabled", False) or not self._flag("enabled", True) or self._is_this_command():
            return None
        for key, value in self._fields.items():
            if key in _UNSUPPORTED_KEYS:
                if value:
                    raise UsageError(f"its key {key!r} is not supported. {_UNSUPPORTED_KEYS[key]}")
            elif key not in _KEYS | _IGNORED_KEYS and not is_remark(key):
                nearest = get_close_matches(key.lower(), _KEYS, n=1)
                advice = f"Did you mean {nearest[0]!r}?" if nearest else "The lists are allow, deny and approval"
                raise UsageError(f"its key {key!r} is not known. {advice}")
        return ServerEntry(self._target(), self._rules())

    def _is_this_command(self) -> bool:
        arguments = self._fields.get("args")
        words = [self._fields.get("command"), *(arguments if isinstance(arguments, list) else ())]
        found = _THIS_COMMAND.search(" ".join(map(str, words)))
        return found is not None and self._file.name in re.split(r"""[/\\"']|\s+--|\s*$""", found[1].lstrip())

    def _is_for_all_projects(self) -> bool:
        """As ~/.cursor/mcp.json is, and VS Code's User/mcp.json."""
        folder = self._file.parent
        if folder.name in _PROJECT_FOLDERS:
            return os.path.realpath(folder.parent) == os.path.realpath(os.path.expanduser("~"))
        return folder.name == "User" or (len(folder.parts) > 3 and folder.parts[-3:-1] == ("User", "profiles"))

    def _rules(self) -> Rules:
        lists: dict[str, list[str]] = {}
        for name, keys in LIST_KEYS.items():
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
        command, *arguments = *self._command_line(), *self._list("args")
        self._secrets.add_arguments(arguments)
        # VS Code starts a project's servers in the project, so their paths are often relative to it.
        folder = self._workspace if self._file.parent.name == ".vscode" else None
        if "cwd" in self._fields and not os.path.isdir(folder := self._path("cwd")):
            raise UsageError("its cwd is not a folder")
        variables = self._env_file() | self._table("env")
        return StdioServerParameters(command=command, args=arguments, env=variables, cwd=folder)

    def _command_line(self) -> list[str]:
        """Cursor also takes the arguments in `command`. But a program's path may have spaces in it."""
        given = self._fields["command"]
        whole = os.path.expanduser(self._text("command", given))
        if shutil.which(whole):
            return [whole]
        try:
            # Variables are filled in after the split, so that a value stays one word.
            first, *rest = [self._text("command", word) for word in shlex.split(str(given))]
        except ValueError:
            return [whole]
        return [program, *rest] if shutil.which(program := os.path.expanduser(first)) else [whole]

    def _env_file(self) -> dict[str, str]:
        if "envFile" not in self._fields:
            return {}
        try:
            text = read_text(self._path("envFile"))
        except OSError as error:
            raise UsageError(f"its envFile cannot be read: {error.strerror}") from None
        except ValueError:
            raise UsageError("its envFile is not UTF-8 text") from None
        variables = {}
        for line in parse_stream(io.StringIO(text, newline=None)):
            if line.error:
                raise UsageError(f"line {line.original.line} of its envFile is not NAME=value")
            if line.key is not None and line.value is not None:
                variables[line.key] = line.value
                self._secrets.add(line.key, line.value.strip())
        return variables

    def _path(self, key: str) -> Path:
        return self._workspace / os.path.expanduser(self._text(key, self._fields[key]))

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
        if reference in (known := {"userHome": os.path.expanduser("~"), "pathSeparator": os.sep, "/": os.sep}):
            return known[reference]
        if reference in (
            known := {"workspaceFolder": str(self._workspace), "workspaceFolderBasename": self._workspace.name}
        ):
            if self._is_for_all_projects():
                # A server that was meant to see one project would be given the whole home folder.
                raise UsageError(f"${{{name}}} is the editor's open project, which is not known here. Give the path")
            return known[reference]
        value = os.environ.get(name)
        if has_default and not value:
            return default
        if value is None:
            raise UsageError(f"the environment variable {name} is not set")
        self._secrets.add(name, value.strip())
        return value
