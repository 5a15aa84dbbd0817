"""Which user and conversation a request belongs to."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from ...code import Options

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


@dataclass(frozen=True)
class Caller:
    """Whom a request comes from."""

    user: str | None
    # The application's own id of the conversation, if it gave one.
    named: str | None
    connection: str | None


def caller_of(context: Context, options: Options[Context]) -> Caller:
    if options.conversation is None:
        named = _named_in_meta(context)
    else:
        named = options.conversation_in(context, None, source=META_KEY)
    return Caller(options.user_in(context) or None, named, connection_of(context))


def _named_in_meta(context: Context) -> str | None:
    meta: Mapping[str, Any] = context.meta or {}
    if (name := meta.get(META_KEY)) is None:
        return None
    if type(name) not in (str, int) or not 0 < len(str(name)) <= 200:
        raise UnknownConversation(f"{META_KEY} in _meta must be text of 1 to 200 characters, or a whole number")
    return str(name)


def apart_from_handles(named: str) -> str:
    """The name under which a conversation with the application's own id is kept."""
    return f"client:{named}"


class Handles:
    """A handle names a conversation. It has check digits, since two models could well invent the same name."""

    def __init__(self, *, outlast_the_process: bool) -> None:
        self._salt = "" if outlast_the_process else secrets.token_hex()

    def conversation_of(self, caller: Caller, arguments: Mapping[str, Any]) -> str:
        if caller.named is not None:
            return apart_from_handles(caller.named)
        if (given := arguments.get(ARGUMENT)) not in (None, ""):
            handle = str(given).strip().lower()
            if not self.is_one(handle):
                raise UnknownConversation(
                    "That conversation is not known, or has ended. The code was not run. "
                    "Pass it exactly as an earlier answer gave it, or leave it out to start anew"
                )
            return handle
        return self._with_check(_digest(caller.connection or secrets.token_hex())[:_RANDOM_DIGITS])

    def is_one(self, text: str) -> bool:
        return text == self._with_check(text[:_RANDOM_DIGITS])

    def _with_check(self, start: str) -> str:
        return start + _digest(self._salt + start)[:_CHECK_DIGITS]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
