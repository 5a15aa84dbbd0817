"""Holds a server to the pending calls that it has shown. It keeps a paused run, but is not trusted with approvals."""

from __future__ import annotations

import hashlib

from ..._util.forking import Lock
from ...limits import Limits
from ...sessions import saved
from ...tools.call import ToolCall

_MOST_CALLS = 50_000
_DECIDED = b""
_lock = Lock()


class Approvals:
    """One executor's memory of its latest pending calls. `session` is the name that this end gave the session."""

    def __init__(self) -> None:
        self._digests: dict[bytes, bytes] = {}

    def show(self, session: str, call: ToolCall, values: str, limits: Limits) -> bool:
        """False if the call's id has stood for something else."""
        digest = _digest(call, values, limits)
        with _lock:
            first = self._digests.setdefault(_key(session, call), digest)
            if len(self._digests) > _MOST_CALLS:
                del self._digests[next(iter(self._digests))]
        return first in (digest, _DECIDED)

    def use(self, session: str, call: ToolCall) -> bool:
        """False if a decision on that call has been used already."""
        key = _key(session, call)
        with _lock:
            before = self._digests.pop(key, None)
            self._digests[key] = _DECIDED
        return before != _DECIDED


def _key(session: str, call: ToolCall) -> bytes:
    return _hash((session, call.user, call.id))


def _digest(call: ToolCall, values: str, limits: Limits) -> bytes:
    """Of the arguments as they come back from a store."""
    arguments = saved.read_call(saved.save_call(call, values), values, call.user, limits).arguments
    return _hash((call.name, values, _text(arguments)))


def _text(value: object) -> str:
    """The same in every process, where a set's order is not."""
    if isinstance(value, set | frozenset):
        return f"{type(value).__name__}({','.join(sorted(map(_text, value)))})"
    if isinstance(value, dict | list | tuple):
        return f"{type(value).__name__}({','.join(map(_text, value.items() if isinstance(value, dict) else value))})"
    return hex(value) if type(value) is int else repr(value)


def _hash(value: object) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()
