from __future__ import annotations

import hashlib


class Entropy:
    """All of a run's random bytes, from its one seed."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed
        # The first draw is kept for `generator_seed`, whether or not the guest asks for that.
        self._draws = 1

    def generator_seed(self) -> bytes:
        """For the guest's own generators, such as that of `random`."""
        return self._draw(1, 32)

    def take(self, size: int) -> bytes:
        self._draws += 1
        return self._draw(self._draws, size)

    def _draw(self, number: int, size: int) -> bytes:
        return hashlib.shake_256(self._seed + number.to_bytes(8, "little")).digest(size)
