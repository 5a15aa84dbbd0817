"""The numbers by which a guest names what it has open."""

from __future__ import annotations

import errno
from dataclasses import dataclass, field
from typing import TypeVar

from .bounds import TooManyHandles
from .files import Descriptor
from .nodes import failure

# These stand for the same thing in every run and are never closed, so an image may hold on to them.
ROOT, STDIN, STDOUT, STDERR, ALWAYS_READY, PLACEHOLDER = range(1, 7)
FIRST_FREE = 16
_LAST = 2**31 - 1
_PER_OPEN_FILE, _SPARE = 4, 64


@dataclass(slots=True)
class Cursor:
    """Reads or writes at the position of a descriptor. libc expects its two streams on one file to share that."""

    descriptor: int
    appends: bool = False


@dataclass(slots=True)
class Timer:
    instant_ns: int


Resource = Descriptor | Cursor | Timer
R = TypeVar("R", bound=Resource)


def max_handles(open_files: int) -> int:
    return open_files * _PER_OPEN_FILE + _SPARE


@dataclass
class Handles:
    open_files: int
    last: int = FIRST_FREE
    resources: dict[int, Resource] = field(default_factory=dict)

    def add(self, resource: Resource) -> int:
        if len(self.resources) >= max_handles(self.open_files) or self.last >= _LAST:
            raise TooManyHandles
        self.last += 1
        self.resources[self.last] = resource
        return self.last

    def get(self, handle: int, kind: type[R]) -> R:
        resource = self.resources.get(handle)
        if not isinstance(resource, kind):
            raise failure(errno.EBADF)
        return resource
