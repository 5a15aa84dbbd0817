from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..engine.checkpoint import Checkpoint
from ..guests.guest import Guest
from ..run.start import Paused

if TYPE_CHECKING:
    from ..system.frozen import Frozen
    from ..system.system import Times


@dataclass(frozen=True)
class Snapshot:
    """All of a session between two runs. Before its first run, it is empty."""

    guest: Guest | None = None
    memory: Checkpoint | None = None
    system: Frozen | None = None
    times: Times | None = None
    paused: Paused | None = None
