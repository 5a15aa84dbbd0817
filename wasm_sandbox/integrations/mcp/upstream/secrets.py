"""Keeps a configuration's secrets out of text that a person or a model will read."""

from __future__ import annotations

import logging
import re
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd|auth|credential|cookie", re.IGNORECASE)
# Hiding "true" or "production" wherever it occurs would only spoil messages.
_SHORTEST_IF_NAMED, _SHORTEST_OTHERWISE = 4, 16
# As in AUTH_ENABLED=true, whose name alone would make it one.
_NEVER_SECRET = ("true", "false", "none", "null", "enabled", "disabled", "basic", "bearer", "oauth")
_NOTES_IN_A_SCHEMA = ("default", "description", "examples", "title")


class Secrets:
    def __init__(self) -> None:
        self._values: set[str] = set()

    def add(self, name: str, value: str) -> None:
        """Takes a value for a secret if it is long, or if its name says so."""
        shortest = _SHORTEST_IF_NAMED if _SECRET_NAME.search(name) else _SHORTEST_OTHERWISE
        # A server may echo the token of "Bearer <token>" alone.
        for part in (value, value.rpartition(" ")[2]):
            if len(part) >= shortest and part.lower() not in _NEVER_SECRET:
                self._values |= {part, quote(part, safe="", errors="replace"), repr(part)[1:-1]}

    def add_url(self, url: str) -> None:
        parts = urlsplit(url)
        steps = [("", step) for step in parts.path.split("/")]
        for name, value in [("password", parts.password or ""), *parse_qsl(parts.query), *steps]:
            self.add(name, value)

    def add_arguments(self, arguments: list[str]) -> None:
        for before, argument in zip(["", *arguments], arguments, strict=False):
            name, has_value, value = argument.partition("=")
            if has_value and _SECRET_NAME.search(name):
                self.add(name, value)
            if before.startswith("-") and _SECRET_NAME.search(before):
                self.add(before, argument)
            if password := re.search(r"://[^/:@]*:([^/@]+)@", argument):
                self.add("password", password[1])
            if header := re.fullmatch(r"([\w-]+):\s*([^/].*)", argument):
                self.add(header[1], header[2])

    def hide(self, text: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            text = text.replace(value, "***")
        return text

    def hide_in_schema(self, schema: Any, *, is_note: bool = False) -> Any:
        """Only in what is shown and not checked, such as a default that the server took from its environment."""
        if isinstance(schema, dict):
            return {key: self.hide_in_schema(item, is_note=key in _NOTES_IN_A_SCHEMA) for key, item in schema.items()}
        if isinstance(schema, list):
            return [self.hide_in_schema(item, is_note=is_note) for item in schema]
        return self.hide(schema) if is_note and isinstance(schema, str) else schema

    def log_to_stderr(self) -> None:
        """For the command, whose libraries log addresses and servers' replies."""
        handler = logging.StreamHandler()
        handler.setLevel(logging.WARNING)
        handler.setFormatter(_HidingFormatter(self))
        logging.basicConfig(handlers=[handler], force=True)


class _HidingFormatter(logging.Formatter):
    def __init__(self, secrets: Secrets) -> None:
        super().__init__("wasm-sandbox: %(message)s")
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        return self._secrets.hide(super().format(record))
