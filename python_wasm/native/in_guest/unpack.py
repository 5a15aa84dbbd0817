"""Unpacks an archive into /work. Its paths, links and sizes can reach no further than this guest does."""

from __future__ import annotations

import os
import posixpath
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO

_ARCHIVE = "/given/archive"
_PIECE_BYTES = 1 << 20


def _members(wanted: str) -> Iterator[tuple[str, IO[bytes]]]:
    with open(_ARCHIVE, "rb", _PIECE_BYTES) as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if is_zip:
            archive = zipfile.ZipFile(file)
            yield from ((item.filename, archive.open(item)) for item in archive.infolist() if not item.is_dir())
            return
        with tarfile.open(fileobj=file, mode="r:gz") as tar:
            for member in tar:
                try:
                    content = tar.extractfile(member) if wanted in member.name else None
                except KeyError:  # a link to something outside the archive
                    continue
                if content is not None:
                    yield member.name, content


def main(has_top_folder: bool, wanted: str) -> None:
    """Of a tar file, takes only the members with `wanted` in their paths."""
    for name, content in _members(wanted):
        parts = posixpath.normpath(name).split("/")[has_top_folder:]
        if parts and ".." not in name.split("/") and not name.startswith("/"):
            os.makedirs(posixpath.join("/work", *parts[:-1]), exist_ok=True)
            with open(posixpath.join("/work", *parts), "wb", 0) as target:
                shutil.copyfileobj(content, target, _PIECE_BYTES)
