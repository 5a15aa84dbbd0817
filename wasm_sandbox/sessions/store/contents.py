"""A session's files and its paused run, as objects. Long contents are cut up, so that a change stores only its part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...limits import Limits
from ...run.start import Paused
from ...system.frozen import Frozen, Layout
from .. import saved
from ..checks import require
from ..saved import SavedPause
from .objects import Batch, Digest, Reader

_PIECE_BYTES = 64 * 1024
# The files' contents hang below lists of this many.
_LIST_LENGTH = 64
_MAX_NUMBER_BYTES = 20


def _pieces(content: bytes) -> Iterator[bytes]:
    return (content[start : start + _PIECE_BYTES] for start in range(0, len(content), _PIECE_BYTES))


def _add_bytes(content: bytes, batch: Batch) -> Digest:
    if len(content) <= _PIECE_BYTES:
        return batch.add(content)
    return batch.add(b"", [batch.add(piece) for piece in _pieces(content)])


def _read_bytes(
    wanted: Iterable[tuple[Digest, int]], reader: Reader, earlier: Iterable[bytes] = ()
) -> dict[Digest, bytes]:
    """Each is a digest and the size that its content must have. Pieces of the `earlier` contents are not fetched."""
    sizes = dict(wanted)
    short = {digest: size for digest, size in sizes.items() if size <= _PIECE_BYTES}
    found = reader.get(short, _PIECE_BYTES, max_total=sum(short.values()))
    contents = {digest: item.data for digest, item in found.items()}
    long = sizes.keys() - short.keys()
    pieces = {reader.digest_of(piece): piece for content in earlier for piece in _pieces(content)} if long else {}
    for digest in long:
        children = reader.get([digest], 0, -(-sizes[digest] // _PIECE_BYTES))[digest].children
        found = reader.get((child for child in children if child not in pieces), _PIECE_BYTES)
        pieces |= {child: item.data for child, item in found.items()}
        contents[digest] = b"".join(pieces[child] for child in children)
    require(all(len(contents[digest]) == size for digest, size in sizes.items()))
    return contents


def _add_with_json(value: object, children: Sequence[Digest], batch: Batch) -> Digest:
    """An object whose data is the size of the JSON, and whose first child is the JSON."""
    text = saved.as_json(value)
    return batch.add(b"%d" % len(text), [_add_bytes(text, batch), *children])


def _read_with_json(digest: Digest, max_children: int, reader: Reader, limits: Limits) -> tuple[bytes, list[Digest]]:
    top = reader.get([digest], _MAX_NUMBER_BYTES, 1 + max_children)[digest]
    text, *children = top.children
    if (size := int(top.data)) > saved.max_json_bytes(limits):
        raise saved.too_large("its list of files or of calls", saved.max_json_bytes(limits))
    return _read_bytes([(text, size)], reader)[text], children


class StoredFiles(NamedTuple):
    """A frozen system, with the digests that it is stored under."""

    frozen: Frozen | None
    digest: Digest | None
    # The files that are not empty.
    contents: dict[Digest, bytes]

    def written(self, frozen: Frozen | None, batch: Batch) -> StoredFiles:
        """For a later state. This one must still be in the store when the batch is written."""
        if frozen is self.frozen or frozen == self.frozen:
            return self._replace(frozen=frozen)
        if frozen is None:
            return NO_FILES
        known = self._digests_by_identity()
        filled = [content for content in frozen.contents if content]
        digests = [known.get(id(content)) or _add_bytes(content, batch) for content in filled]
        lists = [
            batch.add(b"", digests[start : start + _LIST_LENGTH]) for start in range(0, len(digests), _LIST_LENGTH)
        ]
        return StoredFiles(frozen, _add_with_json(frozen.layout, lists, batch), dict(zip(digests, filled, strict=True)))

    def _digests_by_identity(self) -> dict[int, Digest]:
        """A file that a run did not change keeps its very bytes, and so need not be hashed again."""
        return {id(content): digest for digest, content in self.contents.items()}

    def read(self, digest: Digest | None, reader: Reader, limits: Limits) -> StoredFiles:
        """Another state of the files. Only the contents that this one lacks are fetched."""
        if digest == self.digest:
            return self
        if digest is None:
            return NO_FILES
        text, lists = _read_with_json(digest, saved.max_json_bytes(limits) // 32 // _LIST_LENGTH, reader, limits)
        layout = saved.from_json(Layout, text, limits)
        sizes = saved.content_sizes(layout, limits)
        require(len(lists) <= len(sizes) // _LIST_LENGTH + 1)
        found = reader.get(lists, 0, _LIST_LENGTH)
        digests = [child for item in lists for child in found[item].children]
        wanted = zip(digests, filter(None, sizes), strict=True)
        replaced = (self.contents[item] for item in self.contents.keys() - digests)
        known = self.contents | _read_bytes((item for item in wanted if item[0] not in self.contents), reader, replaced)
        filled = (known[item] for item in digests)
        contents = [next(filled) if size else b"" for size in sizes]
        require(list(map(len, contents)) == sizes)
        return StoredFiles(Frozen(layout, contents), digest, {item: known[item] for item in digests})


NO_FILES = StoredFiles(None, None, {})


class StoredPause(NamedTuple):
    paused: Paused | None
    digest: Digest | None

    @property
    def hex(self) -> str | None:
        return self.digest.hex() if self.digest else None

    def read(self, digest: Digest | None, reader: Reader, user: str | None, limits: Limits) -> StoredPause:
        if digest == self.digest:
            return self
        if digest is None:
            return NO_PAUSE
        text, (content,) = _read_with_json(digest, 1, reader, limits)
        pause = saved.from_json(SavedPause, text, limits)
        if (size := sum(pause.sizes)) > saved.max_pause_bytes(limits):
            raise saved.too_large("its paused run", saved.max_pause_bytes(limits))
        joined = _read_bytes([(content, size)], reader)[content]
        with saved.reading():
            return StoredPause(saved.join_pause(pause, joined, user, limits), digest)


NO_PAUSE = StoredPause(None, None)


def written_pause(paused: Paused | None, batch: Batch) -> StoredPause:
    if paused is None:
        return NO_PAUSE
    pause, contents = saved.split_pause(paused)
    return StoredPause(paused, _add_with_json(pause, [_add_bytes(b"".join(contents), batch)], batch))
