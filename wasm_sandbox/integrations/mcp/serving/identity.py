"""Which conversation a request belongs to."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

Context = ServerRequestContext["Lifespan", Any]
META_KEY = "wasm-sandbox/conversation"
ARGUMENT = "conversation"
ARGUMENT_SCHEMA = {
    "type": "string",
    "description": "Always pass the `conversation` of your earlier answer, to keep its variables and files. "
    "Leave it out of your first call",
}
_RANDOM_DIGITS, _CHECK_DIGITS = 24, 8


class UnknownConversation(Exception):
    """The message is for the model."""


@dataclass(frozen=True)
class Lifespan:
    """The SDK makes one for each connection over streams, such as stdio, but one for all that come over HTTP."""

    id: str = field(default_factory=secrets.token_hex)


def connection_of(context: Context) -> str | None:
    """None where each HTTP request stands alone."""
    if context.request is None:
        return context.lifespan_context.id
    # The SDK has checked the header only where the session began with a handshake.
    if context.protocol_version in MODERN_PROTOCOL_VERSIONS or context.session.client_params is None:
        return None
    session_id: str | None = context.request.headers.get("mcp-session-id")
    return session_id


def named_by_client(context: Context) -> str | None:
    meta: Mapping[str, Any] = context.meta or {}
    if (name := meta.get(META_KEY)) is None:
        return None
    if not isinstance(name, str) or not 0 < len(name) <= 200:
        raise UnknownConversation(f"{META_KEY} in _meta must be text of 1 to 200 characters")
    return f"client:{name}"


class Handles:
    """A handle names a conversation. It has check digits, since two models could well invent the same name."""

    def __init__(self, *, outlast_the_process: bool) -> None:
        self._salt = "" if outlast_the_process else secrets.token_hex()

    def conversation_of(self, context: Context, arguments: Mapping[str, Any]) -> str:
        if named := named_by_client(context):
            return named
        if (given := arguments.get(ARGUMENT)) not in (None, ""):
            handle = str(given).strip().lower()
            if handle != self._with_check(handle[:_RANDOM_DIGITS]):
                raise UnknownConversation(
                    "That conversation is not known, or has ended. The code was not run. "
                    "Pass it exactly as an earlier answer gave it, or leave it out to start anew"
                )
            return handle
        source = connection_of(context) or secrets.token_hex()
        return self._with_check(_digest(source)[:_RANDOM_DIGITS])

    def _with_check(self, start: str) -> str:
        return start + _digest(self._salt + start)[:_CHECK_DIGITS]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
