"""`Session.files`."""

from __future__ import annotations

import builtins
import inspect
import io
import posixpath
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import IO, Protocol, TypeGuard, cast

from .._util.threads import off_loop
from ..contract import ExecutorInfo
from ..errors import UsageError
from ..limits import MIB
from ..run.plan import as_bytes
from .state import State

Content = str | bytes | bytearray | memoryview | IO[bytes] | IO[str] | Iterable[bytes]


class AsyncFile(Protocol):
    """Such as a web framework's upload."""

    async def read(self, size: int, /) -> bytes | str: ...


class SessionFiles:
    """The files in a session's /work, the code's working folder. Writing or removing one is a turn."""

    def __init__(self, state: State, describe: Callable[[], ExecutorInfo]) -> None:
        self._state = state
        self._describe = describe

    def list(self) -> builtins.list[str]:
        """The names of all files, those in folders too, sorted."""
        return [*self.sizes()]

    def sizes(self) -> dict[str, int]:
        """In bytes, by name."""
        return self._state.file_sizes()

    def read(self, name: str) -> bytes:
        """Raises a UsageError that is also a FileNotFoundError, if there is none."""
        return self._state.read_file(work_path(name))

    def open(self, name: str) -> IO[bytes]:
        """For reading, as a stream. Later turns do not change it."""
        return io.BytesIO(self.read(name))

    def write(self, name: str, content: Content) -> None:
        """Takes bytes, text, an open file or an iterable of bytes. It makes the folders, and replaces a file."""
        upload = Upload(work_path(name), self._describe())
        for piece in _pieces(content):
            upload.add(piece)
        upload.finish(self._state)

    def remove(self, name: str) -> None:
        self._state.remove_file(work_path(name))

    async def alist(self) -> builtins.list[str]:
        return await off_loop(self.list)

    async def asizes(self) -> dict[str, int]:
        return await off_loop(self.sizes)

    async def aread(self, name: str) -> bytes:
        return await off_loop(self.read, name)

    async def aopen(self, name: str) -> IO[bytes]:
        return await off_loop(self.open, name)

    async def awrite(self, name: str, content: Content | AsyncIterable[bytes] | AsyncFile) -> None:
        # Reading comes first, since a stream iterates by lines and fails on a long one.
        if _is_async_file(content):
            pieces: AsyncIterable[object] = _async_pieces(content)
        elif isinstance(content, AsyncIterable):
            pieces = content
        else:
            return await off_loop(self.write, name, cast(Content, content))
        upload = Upload(work_path(name), await off_loop(self._describe))
        async for piece in pieces:
            upload.add(piece)
        await off_loop(upload.finish, self._state)

    async def aremove(self, name: str) -> None:
        await off_loop(self.remove, name)


class Upload:
    """Gathers a file's pieces, and stops as soon as they cannot fit."""

    def __init__(self, path: str, info: ExecutorInfo) -> None:
        from .work import require_outside

        require_outside(dict(info.mounts), path)
        self._path, self._limits = path, info.limits
        self._pieces: list[bytes] = []
        self._size = 0

    def add(self, piece: object) -> None:
        from .work import no_room_for

        if content := as_bytes("A file's content", piece):
            self._pieces.append(content)
            self._size += len(content)
        if self._size > self._limits.file_bytes:
            raise no_room_for(self._path, self._limits)

    def finish(self, state: State) -> None:
        content, self._pieces = b"".join(self._pieces), []
        state.write_file(self._path, content)


def _is_async_file(content: object) -> TypeGuard[AsyncFile]:
    return inspect.iscoroutinefunction(getattr(content, "read", None))


async def _async_pieces(file: AsyncFile) -> AsyncIterator[bytes | str]:
    while (piece := await file.read(MIB)) not in (b"", ""):
        yield piece


def _pieces(content: Content) -> Iterator[object]:
    if _is_async_file(content):
        raise UsageError("This file is read with await, so write it with awrite")
    if hasattr(content, "read"):
        while (piece := content.read(MIB)) not in (b"", ""):
            yield piece
    elif hasattr(content, "keys"):
        # Iterating over a mapping or a data frame would write only its keys.
        yield content
    elif isinstance(content, Iterable) and not isinstance(content, str | bytes | bytearray | memoryview):
        yield from content
    else:
        yield content


def work_path(name: str) -> str:
    """Relative to /work."""
    is_text = isinstance(name, str) and "\0" not in name and name.encode(errors="replace").decode() == name
    path = posixpath.normpath(posixpath.join("/work", name)) if is_text else ""
    if not path.startswith("/work/"):
        raise UsageError(f"A file's name is text, and a path inside /work, not {name!r:.200}")
    if name.endswith("/"):
        raise UsageError(f"{name!r:.200} names a folder. Folders are made as files are written into them")
    return path.removeprefix("/work/")
