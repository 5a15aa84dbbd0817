"""Takes keys out of an error's text. A server may quote the one that it refused."""

from __future__ import annotations

import re
from collections.abc import Iterator

_KEY_NAME = re.compile(r"(api[-_]?key|access_key|secret_key|secret|token|authorization)$", re.IGNORECASE)
# A shorter one is a placeholder, such as "x", and hiding it would garble messages.
_SHORTEST_KEY = 7
# Enough to get from a model with fallbacks to the credentials of botocore's signer.
_DEPTH = 8


def without_keys(text: str, model: object) -> str:
    words = {word for key in _keys_in(model) for word in key.split() if len(word) >= _SHORTEST_KEY}
    for word in sorted(words, key=len, reverse=True):
        text = text.replace(word, "[key]")
    return text


def _keys_in(model: object) -> Iterator[str]:
    """SDKs share no way to ask for their credentials, so this looks through the model's attributes by name."""
    level, seen = [model], {id(model)}
    for _ in range(_DEPTH):
        members, level = [member for holder in level for member in _members(holder)], []
        for name, value in members:
            if isinstance(value, str):
                if _KEY_NAME.search(name):
                    yield value
            elif id(value) not in seen:
                seen.add(id(value))
                level.append(value)


def _members(holder: object) -> list[tuple[str, object]]:
    if isinstance(holder, dict):
        # Such as headers. A dict is not searched further: botocore's describe its whole API.
        return [(str(name), value) for name, value in list(holder.items()) if isinstance(value, str)]
    if isinstance(holder, list | tuple):
        # A named tuple, such as the bearer token of botocore, has names for its items.
        return list(zip(getattr(holder, "__match_args__", [""] * len(holder)), holder, strict=False))
    return [] if callable(holder) else list(getattr(holder, "__dict__", {}).items())
