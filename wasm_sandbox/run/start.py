"""What an execution starts from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from ..engine.instance import Instance
from ..guests.guest import Guest
from ..guests.job import Job
from ..limits import DEFAULTS, Limits
from ..tools.approval import Decided
from ..tools.call import ToolCall
from ..tools.dispatcher import NO_DECISIONS

if TYPE_CHECKING:
    from ..system.frozen import Frozen
    from ..system.system import Times


class Paused(NamedTuple):
    """With the state that the run started from, this is all of a paused run."""

    id: str
    job: Job
    seed: int | None
    journal: bytes
    pending: tuple[ToolCall, ...]
    # How many bytes of stdout and stderr the caller has had.
    shown: tuple[int, int]
    # What the run was held to, which a loader can only narrow.
    limits: Limits = DEFAULTS
    tool_names: tuple[str, ...] | None = None
    mounts: tuple[str, ...] = ()
    # What it has done to the files in /work so far. This is only shown: resuming does it again.
    written: Mapping[str, bytes] = MappingProxyType({})
    removed: tuple[str, ...] = ()


class Start(NamedTuple):
    """All but the first two is a session's."""

    guest: Guest
    instance: Instance
    system: Frozen | None = None
    times: Times | None = None
    paused: Paused | None = None
    decided: Mapping[str, Decided] = NO_DECISIONS
    # Called when a paused run has been replayed, and is about to make the calls that it waited for.
    before_calls: Callable[[], object] = tuple
