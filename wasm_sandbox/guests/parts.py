"""The files that a guest is made of, in the form in which a saved session carries them."""

from __future__ import annotations

import io
import zlib
from collections.abc import Callable, Mapping
from functools import cache as once
from pathlib import Path
from typing import NamedTuple

from ..engine import cache

MODULE, IMAGE = "module", "image"


class Part(NamedTuple):
    """The module, the image, or a layer as an uncompressed zip file."""

    # Differs whenever the content does.
    id: str
    # Compressed with zlib. None for a third party's file, which is only named.
    packed: Callable[[], bytes] | None
    # The ids of earlier parts whose sessions it serves too.
    stands_in_for: tuple[str, ...] = ()


def part_of(entry: Path | cache.InMemory) -> Part:
    """It is compressed when it is first asked for, once for the machine."""
    name = cache.fingerprint(entry)
    content = cache.mapped(entry)
    return Part(name, once(lambda: bytes(cache.mapped(cache.fetch("packed", name, lambda: zlib.compress(content))))))


def zipped(files: Mapping[str, bytes]) -> bytes:
    import zipfile

    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, so that every host makes the same bytes
            archive.writestr(entry, content)
    return buffer.getvalue()
