"""A turn as an object: what led to it, and the digests of its memory and its files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ...system.system import Times
from .. import checks, saved
from ..checks import require
from ..history import MAX_CODE_CHARACTERS, Event
from .objects import Batch, Digest, Reader

# JSON can take 12 bytes for a character.
_MAX_TURN_BYTES = 16 * MAX_CODE_CHARACTERS
_LATEST_SECONDS = 2**35


class _Header(NamedTuple):
    """The order of the fields is part of the format."""

    event: Event
    # The memory's size and globals, or None before the first run.
    machine: tuple[int, dict[str, int]] | None
    times: Times | None
    # Which of its two children it has.
    has_pages: bool
    has_files: bool


class StoredTurn(NamedTuple):
    event: Event
    machine: tuple[int, dict[str, int]] | None = None
    times: Times | None = None
    pages: Digest | None = None
    files: Digest | None = None

    def add_to(self, batch: Batch) -> Digest:
        header = _Header(self.event, self.machine, self.times, bool(self.pages), bool(self.files))
        return batch.add(saved.as_json(header), [child for child in (self.pages, self.files) if child])


def read_turns(digests: Iterable[Digest], reader: Reader) -> dict[Digest, StoredTurn]:
    turns = {}
    for digest, (children, text) in reader.get(digests, _MAX_TURN_BYTES, 2).items():
        event, machine, times, has_pages, has_files = saved.adapter(_Header).validate_json(text)
        require(len(children) == has_pages + has_files and 0 <= event.seconds < _LATEST_SECONDS)
        checks.check_times(times)
        pages, files = children[0] if has_pages else None, children[-1] if has_files else None
        turns[digest] = StoredTurn(event, machine, times, pages, files)
    return turns
