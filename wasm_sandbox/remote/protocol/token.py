"""The bearer token, as both ends read it."""

from __future__ import annotations

import hmac
import os

from ...errors import UsageError

TOKEN_VARIABLE = "WASM_SANDBOX_TOKEN"


def clean_token(given: str | None) -> str:
    """A token that was read from a file often has a line end, or a byte-order mark."""
    token = os.environ.get(TOKEN_VARIABLE, "") if given is None else given
    if not isinstance(token, str) or not (token := token.removeprefix("\ufeff").strip()):
        raise UsageError(f"A token is needed. Set {TOKEN_VARIABLE} to a long random text, the same at both ends")
    if not (token.isascii() and token.isprintable()):
        raise UsageError("The token must be printable ASCII")
    return token


def has_token(token: str, authorization: str) -> bool:
    """Whether that value of a request's Authorization header shows the token."""
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())
