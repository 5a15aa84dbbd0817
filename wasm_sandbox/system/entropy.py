from __future__ import annotations

import hashlib
from dataclasses import dataclass


@dataclass
class Entropy:
    """All of a run's random bytes, from its one seed."""

    seed: bytes
    draws: int = 0

    def take(self, size: int) -> bytes:
        self.draws += 1
        return hashlib.shake_256(self.seed + self.draws.to_bytes(8, "little")).digest(size)
