"""Files and directories, as plain data."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .layers import Parts, Version

# A link's data is its target, and a pipe's is what waits to be read.
FileKind = Literal["file", "link", "pipe", "null", "zero", "random", "stdin", "stdout", "stderr"]
USUAL_FILE_MODE, USUAL_FOLDER_MODE, USUAL_UMASK = 0o644, 0o755, 0o022


class Source(NamedTuple):
    """A place in a layer. Layers go by name, so that a copy of the tree holds none of them."""

    layer: str
    path: Parts


@dataclass(eq=False, slots=True)
class Node:
    inode: int
    modified_ns: int
    read_only: bool = False
    # Where its content lies, until the guest changes a file's.
    source: Source | None = None
    # Whether the guest made it, so that it counts against the number of entries.
    counted: bool = False
    is_mount: bool = False
    # A mount, or on the way to one: it cannot be moved or removed.
    pinned: bool = False
    # Only shown, never enforced or written to the host: the guest's user is root.
    mode: int | None = field(default=None, kw_only=True)
    # Only what the guest set. Reading changes nothing, and without this the time of change is shown.
    accessed_ns: int | None = field(default=None, kw_only=True)

    @property
    def times_ns(self) -> tuple[int, int, int]:
        """Of access, of change and of the status's change, as `stat` shows them."""
        modified = max(self.modified_ns, 0)
        return modified if self.accessed_ns is None else self.accessed_ns, modified, modified

    @property
    def permissions(self) -> int:
        usual = USUAL_FOLDER_MODE if isinstance(self, Directory) else USUAL_FILE_MODE
        return usual if self.mode is None else self.mode


@dataclass(eq=False, slots=True)
class File(Node):
    # Bytes are shared with copies and with the caller; the first write makes a bytearray.
    data: bytes | bytearray = b""
    source_size: int = 0
    # Of the source, when it was last looked at.
    version: Version = ()
    # The host's file whose permissions it has. Unlike the source, this outlasts a change.
    origin: Source | None = None
    # Whether `data` began as a copy of that version of the origin.
    copied: bool = False
    opens: int = 0
    # How many names it has.
    links: int = 1
    kind: FileKind = "file"
    # Of that version's content, if the file was open at the end of a session's run. A copy is recognised by it.
    digest: str = ""

    @property
    def is_sequential(self) -> bool:
        return self.kind in ("pipe", "stdin", "stdout", "stderr")

    @property
    def size(self) -> int:
        return len(self.data) if self.source is None else self.source_size


@dataclass(eq=False, slots=True)
class Directory(Node):
    entries: dict[str, File | Directory] = field(default_factory=dict)
    # Names in the source that the guest removed.
    hidden: set[str] = field(default_factory=set)
    # Where `..` leads once it is removed.
    former_parent: Directory | None = None
    # The longest chain of removed folders whose `..` may lead here.
    removed_below: int = 0

    def former_parents(self) -> Iterator[Directory]:
        above = self.former_parent
        while above is not None:
            yield above
            above = above.former_parent


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))
