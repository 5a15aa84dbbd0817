"""Keeps the time to read a reply in proportion to its length."""

from __future__ import annotations


class TooTangled(Exception):
    """The reply cannot be read within its allowance. The message is for the model."""


class Effort:
    """Counts characters looked at. A block or object that fails is read again from within, so they can add up."""

    def __init__(self, length: int) -> None:
        self._left = 2_000_000 + 4 * length

    def spend(self, characters: int) -> None:
        self._left -= characters
        if self._left < 0:
            raise TooTangled("it has too many code fences or reasoning marks, or too much broken JSON")
