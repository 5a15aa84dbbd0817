"""Lets a tool or hook know which runs it is inside of."""

from __future__ import annotations

from contextvars import ContextVar

from ..errors import UsageError


class Presence:
    """Stands for a run in the context of its tools and hooks. Tasks that they start can keep that for long."""

    has_ended = False

    def __init__(self, lane: object | None) -> None:
        self.lane = lane


# The runs that the current code is a tool or hook of.
inside: ContextVar[tuple[Presence, ...]] = ContextVar("wasm_sandbox_runs", default=())


def is_in_lane(lane: object) -> bool:
    return any(presence.lane is lane and not presence.has_ended for presence in inside.get())


def outer_runs(lane: object | None) -> tuple[Presence, ...]:
    """Those around a new run in that lane. Raises UsageError if it would wait for one of them."""
    if lane is not None and is_in_lane(lane):
        raise UsageError("A session's tool or hook cannot run code in that same session. Use a fork")
    return tuple(presence for presence in inside.get() if not presence.has_ended)
